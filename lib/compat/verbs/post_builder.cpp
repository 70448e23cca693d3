#include "lib/compat/verbs/post_builder.hpp"

namespace compat {
namespace {

Call completing(const Qp& qp) { return call_on(&qp.qp_base, "ibv_wr_complete"); }

}  // namespace

void fail_batch(ibv_qp_ex& handle, int error, const char* reason) {
  Qp& qp = self(&handle);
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

void fail_batch_as_refused(Qp& qp) { fail_batch(qp, -rdmadev_errno(), rdmadev_error()); }

void refuse_inline_data(ibv_qp_ex& qp) {
  fail_batch(qp, ENOMEM, "more inline data than the QP was created for");
}

void refuse_data(ibv_qp_ex& qp) {
  fail_batch(qp, EINVAL, "only a transfer takes data, and only once");
}

bool find_room(Qp& qp, uint32_t (*room_of)(const Qp&)) {
  qp.batch.room = 0;
  through(qp.gate, [&] {
    qp.batch.room = static_cast<int32_t>(room_of(qp));
    return 0;
  });
  if (qp.batch.room == 0) {
    fail_batch(qp, ENOMEM, "the send queue has no room for the whole batch");
  }
  return qp.batch.room != 0;
}

void start_guarded(ibv_qp_ex* handle, void (*start)(Qp&)) {
  Qp& qp = self(handle);
  // A forked child must not write to its parent's queue.
  if (const int error = through(qp.gate, qp.batch.section, [&] { return start(qp), 0; })) {
    fail_batch(qp, error, nullptr);
  }
}

int complete_guarded(ibv_qp_ex* handle, int (*complete)(Qp&)) {
  Qp& qp = self(handle);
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
  const size_t elements_each = std::max(qp.cap.max_send_sge, 1U);  // inline data takes one too
  batch.requests = std::make_unique<rdmadev_send_wr[]>(slots);
  batch.element_copies = std::make_unique_for_overwrite<rdmadev_sge[]>(slots * elements_each);
  batch.inline_data = std::make_unique_for_overwrite<std::byte[]>(slots * qp.cap.max_inline_data);
  for (size_t index = 0; index < slots; ++index) {
    batch.requests[index].sg_list = &batch.element_copies[index * elements_each];
  }
  discard(qp);
}

void CopyingBuilder::vet(Qp& qp) {
  const std::span requests{&qp.batch.requests[1], qp.batch.newest + 1};
  for (const rdmadev_send_wr& request : requests) {
    if (request.opcode == RDMADEV_WR_BIND_MW) {
      if (request.wr.bind.length > longest_window) {
        fail_batch(qp, EOPNOTSUPP,
                   "a window of more than 2 GiB must be bound in a batch of its own");
      } else if (request.wr.bind.length != 0 && request.wr.bind.mr == nullptr) {
        fail_batch(qp, EINVAL, "a bind has no region");
      }
    } else if (rdmadev::total_length(rdmadev::elements_of(request)) > qp.batch.longest_message) {
      fail_batch(qp, EINVAL, "a message is longer than the port's max_msg_sz");
    } else if (is_datagram(qp) && request.wr.ud.ah == nullptr) {
      fail_batch(qp, EINVAL, "a datagram has no address");
    }
  }
  if (requests.size() > qp.native->send_room()) {
    fail_batch(qp, ENOMEM, "the send queue has no room for the whole batch");
  }
}

}  // namespace compat
