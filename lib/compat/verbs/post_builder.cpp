// The extended way to post. The calls build requests, and ibv_wr_complete() posts all or none.
#include <endian.h>

#include <span>

#include "lib/compat/verbs/objects.hpp"
#include "lib/compat/verbs/shift.hpp"

namespace compat {
namespace {

// A ConnectX-4's limit, which rdmadev does not report.
constexpr uint64_t longest_window_in_batch = uint64_t{1} << 31;

// Inline data takes an element too.
size_t elements_per_request(const Qp& qp) { return std::max(qp.cap.max_send_sge, 1U); }

Call completing(const Qp& qp) { return call_on(&qp.qp_base, "ibv_wr_complete"); }

void spoil(Qp& qp, int error, const char* reason) {
  if (qp.batch->error == 0) {
    completing(qp).say(reason);
    qp.batch->error = error;
  }
}

// A spoilt batch goes on taking calls, which write to the spare request at its end.
rdmadev_send_wr& newest(Qp& qp) {
  Batch& batch = *qp.batch;
  return batch
      .requests[batch.error == 0 && batch.count != 0 ? batch.count - 1 : qp.cap.max_send_wr];
}

rdmadev_send_wr& begin_request(ibv_qp_ex* handle, rdmadev_wr_opcode opcode) {
  Qp& qp = self(handle);
  Batch& batch = *qp.batch;
  // Each operation's flag is 1 << its opcode.
  if ((qp.operations >> opcode & 1) == 0) [[unlikely]] {
    spoil(qp, EINVAL, "the QP cannot do that operation, or it is not among its send_ops_flags");
  } else if (batch.count == qp.cap.max_send_wr) [[unlikely]] {
    spoil(qp, ENOMEM, "the batch is longer than the send queue");
  } else {
    ++batch.count;
  }
  return newest(qp) = {.wr_id = qp.wr_id,
                       .opcode = static_cast<uint8_t>(opcode),
                       .send_flags = static_cast<uint8_t>(qp.wr_flags % IBV_SEND_INLINE)};
}

rdmadev_send_wr& begin_remote(ibv_qp_ex* qp, rdmadev_wr_opcode opcode, uint32_t rkey,
                              uint64_t address) {
  rdmadev_send_wr& request = begin_request(qp, opcode);
  request.wr.rdma = {address, rkey};
  return request;
}

rdmadev_sge* give_elements(Qp& qp, rdmadev_send_wr& request, size_t count) {
  const size_t index = &request - qp.batch->requests.get();
  rdmadev_sge* const elements = &qp.batch->elements[index * elements_per_request(qp)];
  request.sg_list = elements;
  request.num_sge = count;
  return elements;
}

void set_elements(ibv_qp_ex* handle, size_t count, const ibv_sge* list) {
  Qp& qp = self(handle);
  if (count > qp.cap.max_send_sge) [[unlikely]] {
    return spoil(qp, ENOMEM, "more elements than the QP was created for");
  }
  rdmadev_send_wr& request = newest(qp);
  const std::span given{reinterpret_cast<const rdmadev_sge*>(list), count};
  if (is_atomic(request)) {
    *give_elements(qp, request, 1) = atomic_element(given);
  } else {
    std::ranges::copy(given, give_elements(qp, request, count));
  }
}

// The program may reuse its buffers as soon as this returns.
void set_inline(ibv_qp_ex* handle, size_t count, const ibv_data_buf* list) {
  Qp& qp = self(handle);
  rdmadev_send_wr& request = newest(qp);
  if (request.opcode >= RDMADEV_WR_RDMA_READ && request.opcode != RDMADEV_WR_SEND_WITH_INV)
      [[unlikely]] {
    return spoil(qp, EINVAL, "only a SEND or a WRITE can be inline");
  }
  const size_t index = &request - qp.batch->requests.get();
  std::byte* const copy = qp.batch->inline_data.get() + index * qp.cap.max_inline_data;
  uint32_t length = 0;
  for (const ibv_data_buf& piece : std::span{list, count}) {
    if (piece.length > qp.cap.max_inline_data - length) [[unlikely]] {
      return spoil(qp, ENOMEM, "more inline data than the QP was created for");
    }
    std::copy_n(static_cast<const std::byte*>(piece.addr), piece.length, copy + length);
    length += piece.length;
  }
  request.send_flags |= RDMADEV_SEND_INLINE;
  *give_elements(qp, request, 1) = {.addr = reinterpret_cast<uintptr_t>(copy), .length = length};
}

void start_batch(ibv_qp_ex* qp) {
  Batch& batch = *self(qp).batch;
  if (!self(qp).gate.is_inherited()) {
    batch.writer.lock();
  }
  batch.count = 0;
  batch.error = 0;
}

void end_batch(ibv_qp_ex* qp) {
  if (!self(qp).gate.is_inherited()) {
    self(qp).batch->writer.unlock();
  }
}

// What a driver could still refuse of a request, after it has posted those before it.
void vet(Qp& qp, const rdmadev_send_wr& request) {
  uint64_t length = request.opcode == RDMADEV_WR_BIND_MW ? request.wr.bind.length : 0;
  for (const rdmadev_sge& element : std::span{request.sg_list, request.num_sge}) {
    length += element.length;
  }
  if (request.opcode == RDMADEV_WR_BIND_MW) [[unlikely]] {
    if (length > longest_window_in_batch) {
      spoil(qp, EOPNOTSUPP, "a window of more than 2 GiB must be bound in a batch of its own");
    } else if (length != 0 && request.wr.bind.mr == nullptr) {
      spoil(qp, EINVAL, "a bind has no region");
    }
  } else if (length > qp.batch->longest_message) [[unlikely]] {
    spoil(qp, EINVAL, "a message is longer than the port's max_msg_sz");
  } else if (qp.qp_base.qp_type == IBV_QPT_UD && request.wr.ud.ah == nullptr) [[unlikely]] {
    spoil(qp, EINVAL, "a datagram has no address");
  } else if (is_atomic(request) && request.num_sge == 0) [[unlikely]] {
    spoil(qp, EINVAL, "an atomic has no place for its result");
  }
}

int complete_batch(ibv_qp_ex* handle) {
  Qp& qp = self(handle);
  const Batch& batch = *qp.batch;
  const std::span requests{batch.requests.get(), batch.count};
  if (requests.size() > 1 && batch.error == 0) {
    std::ranges::for_each(requests, [&](const rdmadev_send_wr& request) { vet(qp, request); });
  }
  const int result = batch.error != 0 ? batch.error : through(qp.gate, [&] {
    // A program that tries again after ENOMEM must not send anything twice.
    if (batch.count > 1 && batch.count > rdmadev_send_room(qp.native)) {
      completing(qp).say("the send queue has no room for the whole batch");
      return ENOMEM;
    }
    const uint16_t posted = post_burst(qp, requests.data(), batch.count);
    return posted == batch.count ? 0 : refusal(completing(qp));
  });
  end_batch(handle);
  return result;
}

void add_operations(ibv_qp_ex& calls) {
  calls.wr_send = [](ibv_qp_ex* qp) { begin_request(qp, RDMADEV_WR_SEND); };
  calls.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
    begin_request(qp, RDMADEV_WR_SEND_WITH_IMM).imm_data = be32toh(immediate);
  };
  calls.wr_send_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
    begin_request(qp, RDMADEV_WR_SEND_WITH_INV).invalidate_rkey = rkey;
  };
  calls.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    begin_remote(qp, RDMADEV_WR_RDMA_READ, rkey, address);
  };
  calls.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    begin_remote(qp, RDMADEV_WR_RDMA_WRITE, rkey, address);
  };
  calls.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, __be32 immediate) {
    begin_remote(qp, RDMADEV_WR_RDMA_WRITE_WITH_IMM, rkey, address).imm_data = be32toh(immediate);
  };
  calls.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t compare,
                               uint64_t swap) {
    begin_request(qp, RDMADEV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, rkey, compare, swap};
  };
  calls.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t add) {
    begin_request(qp, RDMADEV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, rkey, add, 0};
  };
  calls.wr_local_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
    begin_request(qp, RDMADEV_WR_LOCAL_INV).invalidate_rkey = rkey;
  };
  calls.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* mw, uint32_t rkey, const ibv_mw_bind_info* info) {
    fill_bind(begin_request(qp, RDMADEV_WR_BIND_MW), mw, rkey, *info);
  };
}

void add_setters(ibv_qp_ex& calls) {
  calls.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
    newest(self(qp)).wr.ud = {native_of(ah), qpn & qp_number_mask, qkey};
  };
  calls.wr_set_xrc_srqn = [](ibv_qp_ex* qp, uint32_t srqn) { newest(self(qp)).remote_srqn = srqn; };
  calls.wr_set_sge_list = set_elements;
  calls.wr_set_sge = [](ibv_qp_ex* qp, uint32_t lkey, uint64_t address, uint32_t length) {
    const ibv_sge element{address, length, lkey};
    set_elements(qp, 1, &element);
  };
  calls.wr_set_inline_data_list = set_inline;
  calls.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
    const ibv_data_buf piece{address, length};
    set_inline(qp, 1, &piece);
  };
}

}  // namespace

void add_builder_calls(Qp& qp) {
  const size_t slots = qp.cap.max_send_wr + 1;
  Batch& batch = qp.batch.emplace();
  batch.longest_message = device_info().max_msg_sz;
  batch.requests = std::make_unique_for_overwrite<rdmadev_send_wr[]>(slots);
  batch.elements = std::make_unique_for_overwrite<rdmadev_sge[]>(slots * elements_per_request(qp));
  batch.inline_data = std::make_unique_for_overwrite<std::byte[]>(slots * qp.cap.max_inline_data);
  qp.wr_start = start_batch;
  qp.wr_complete = with_shift<Verb::send, complete_batch>();
  qp.wr_abort = end_batch;
  add_operations(qp);
  add_setters(qp);
}

}  // namespace compat
