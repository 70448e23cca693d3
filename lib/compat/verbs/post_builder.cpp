#include "lib/compat/verbs/post_builder.hpp"

namespace compat {
namespace {

// A ConnectX-4's limit, which rdmadev does not report.
constexpr uint64_t longest_window_in_batch = uint64_t{1} << 31;

// Inline data takes an element too.
size_t elements_per_request(const Qp& qp) { return std::max(qp.cap.max_send_sge, 1U); }

Call completing(const Qp& qp) { return call_on(&qp.qp_base, "ibv_wr_complete"); }

size_t newest_index(const Batch& batch) { return batch.newest - batch.requests.get(); }

rdmadev_sge* give_elements(Qp& qp, size_t count) {
  Batch& batch = qp.batch;
  rdmadev_sge* const elements =
      &batch.element_copies[newest_index(batch) * elements_per_request(qp)];
  batch.newest->sg_list = elements;
  batch.newest->num_sge = count;
  return elements;
}

// What a driver could still refuse of a request, after it has posted those before it.
void vet(Qp& qp, const rdmadev_send_wr& request) {
  if (request.opcode == RDMADEV_WR_BIND_MW) [[unlikely]] {
    if (request.wr.bind.length > longest_window_in_batch) {
      spoil(qp, EOPNOTSUPP, "a window of more than 2 GiB must be bound in a batch of its own");
    } else if (request.wr.bind.length != 0 && request.wr.bind.mr == nullptr) {
      spoil(qp, EINVAL, "a bind has no region");
    }
  } else if (rdmadev::total_length(rdmadev::elements_of(request)) > qp.batch.longest_message)
      [[unlikely]] {
    spoil(qp, EINVAL, "a message is longer than the port's max_msg_sz");
  } else if (qp.qp_base.qp_type == IBV_QPT_UD && request.wr.ud.ah == nullptr) [[unlikely]] {
    spoil(qp, EINVAL, "a datagram has no address");
  }
}

}  // namespace

void spoil(Qp& qp, int error, const char* reason) {
  Batch& batch = qp.batch;
  if (batch.error == 0) {
    if (reason != nullptr && is_verbose()) {
      const Uncancellable scope;
      completing(qp).say(reason);
    }
    batch.error = error;
  }
  batch.room = 0;
  batch.wants = Batch::nothing;
  batch.lacks_address = false;
}

void spoil_by_refusal(Qp& qp) { spoil(qp, -rdmadev_errno(), rdmadev_error()); }

void refuse_data(Qp& qp) { spoil(qp, EINVAL, "only a transfer takes data, and only once"); }

bool find_room(Qp& qp, uint32_t (*room_of)(const Qp&)) {
  through(qp.gate, [&] { return qp.batch.room = room_of(qp), 0; });
  if (qp.batch.room == 0) {
    spoil(qp, ENOMEM, "the send queue has no room for the whole batch");
  }
  return qp.batch.room != 0;
}

void start_guarded(Qp& qp, void (*start)(Qp&)) {
  // A forked child must not write to its parent's queue.
  if (const int error = through(qp.gate, qp.batch.is_open, [&] { return start(qp), 0; })) {
    spoil(qp, error, nullptr);
  }
}

int complete_guarded(Qp& qp, int (*complete)(Qp&)) {
  return through(qp.gate, [&] {
    const unsigned flags = qp.wr_flags;
    const int error = complete(qp);
    if (qp.is_watched && error == 0) {
      note_post(qp, flags);
    }
    return error;
  });
}

// The first request is never posted. `newest` points at it while the batch is empty.
void CopyingBuilder::allocate(Qp& qp) {
  const size_t slots = qp.cap.max_send_wr + 1;
  Batch& batch = qp.batch;
  batch.longest_message = device_info().max_msg_sz;
  batch.requests = std::make_unique_for_overwrite<rdmadev_send_wr[]>(slots);
  batch.element_copies =
      std::make_unique_for_overwrite<rdmadev_sge[]>(slots * elements_per_request(qp));
  batch.inline_data = std::make_unique_for_overwrite<std::byte[]>(slots * qp.cap.max_inline_data);
  discard(qp);
}

void CopyingBuilder::set_elements(Qp& qp, std::span<const ibv_sge> elements) {
  std::ranges::transform(elements, give_elements(qp, elements.size()),
                         [](const ibv_sge& one) { return std::bit_cast<rdmadev_sge>(one); });
}

void CopyingBuilder::set_inline(Qp& qp, std::span<const ibv_data_buf> pieces) {
  std::byte* const copy = &qp.batch.inline_data[newest_index(qp.batch) * qp.cap.max_inline_data];
  uint32_t length = 0;
  for (const ibv_data_buf& piece : pieces) {
    if (piece.length > qp.cap.max_inline_data - length) [[unlikely]] {
      return spoil(qp, ENOMEM, "more inline data than the QP was created for");
    }
    std::copy_n(static_cast<const std::byte*>(piece.addr), piece.length, copy + length);
    length += piece.length;
  }
  qp.batch.newest->send_flags |= RDMADEV_SEND_INLINE;
  *give_elements(qp, 1) = {.addr = reinterpret_cast<uintptr_t>(copy), .length = length};
}

int CopyingBuilder::post(Qp& qp) {
  const std::span requests{&qp.batch.requests[1], newest_index(qp.batch)};
  if (requests.size() > 1) {
    std::ranges::for_each(requests, [&](const rdmadev_send_wr& request) { vet(qp, request); });
    // A program that tries again after ENOMEM must not send anything twice.
    if (requests.size() > qp.native->send_room()) {
      spoil(qp, ENOMEM, "the send queue has no room for the whole batch");
    }
  }
  if (qp.batch.error == 0 &&
      qp.native->post_send(qp.native, requests.data(), requests.size()) != requests.size()) {
    spoil_by_refusal(qp);
  }
  return qp.batch.error;
}

}  // namespace compat
