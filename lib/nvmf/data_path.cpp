// The life of a command.
#include <algorithm>

#include "lib/nvmf/poller.hpp"

namespace nvmf {
namespace {

// So that a slow host leaves buffers for the others.
constexpr size_t max_buffer_bytes_of_connection = 8 << 20;
// Longer than the transport's own retries.
constexpr std::chrono::seconds send_timeout{30};

}  // namespace

void Poller::take_completion(const rdmadev_wc& completion) {
  void* const object = reinterpret_cast<void*>(completion.wr_id & ~tag_mask);
  const uint64_t tag = completion.wr_id & tag_mask;
  if (tag == receive_of_slot) {
    return take_capsule(*static_cast<Slot*>(object), completion);
  }
  Connection& connection = tag == send_of_slot ? *static_cast<Slot*>(object)->connection
                                               : *static_cast<Connection*>(object);
  if (tag == marker_of_connection) {
    connection.stage = Connection::Stage::awaiting_disks;
    next_check_ = now_;
  } else if (completion.status == RDMADEV_WC_WR_FLUSH_ERR) {
    close(connection, "it disconnected");
  } else if (completion.status != RDMADEV_WC_SUCCESS) {
    fail_connection(connection, rdmadev_wc_status_str(completion.status));
  } else if (tag == event_of_connection) {
    connection.is_sending_event = false;
  } else if (!connection.is_closed) {
    take_sends_until(*static_cast<Slot*>(object));
  }
}

void Poller::take_capsule(Slot& slot, const rdmadev_wc& completion) {
  count(counters_.commands_in_flight);
  if (last_heard_ == nullptr || last_heard_->qp_number != completion.qp_num) {
    const auto found = by_qp_number_.find(completion.qp_num);
    last_heard_ = found != by_qp_number_.end() ? found->second : nullptr;
  }
  if (last_heard_ == nullptr) {
    return recycle(slot);
  }
  Connection& connection = *last_heard_;
  if (completion.status == RDMADEV_WC_WR_FLUSH_ERR) {
    close(connection, "it disconnected");
  } else if (completion.status != RDMADEV_WC_SUCCESS) {
    fail_connection(connection, rdmadev_wc_status_str(completion.status));
  } else if (completion.opcode != RDMADEV_WC_RECV ||
             completion.byte_len < offsetof(Command, nsid)) {
    fail_connection(connection, "a message is too short to name a command");
  } else if (connection.waiting.size() >= connection.depth) {
    // Those admitted do not count: the host may have their answers, while we lack its ACKs.
    fail_connection(connection, "the host has overrun its queue");
  }
  if (connection.is_closed) [[unlikely]] {
    return recycle(slot);
  }
  if (!connection.is_established) [[unlikely]] {
    rdmadev_cm_establish(connection.id.get());  // the capsule may have overtaken the CM's message
    connection.is_established = true;
  }
  slot.connection = &connection;
  connection.queue.decode(slot.request, completion.byte_len, slot.page);
  connection.waiting.push(slot);
  list_as_busy(connection);
}

// Requests complete in order, so one completion stands for all before it.
void Poller::take_sends_until(Slot& last) {
  Connection& connection = *last.connection;
  connection.deadline = now_ + send_timeout;
  for (Slot* slot = nullptr; slot != &last;) {
    slot = &connection.posted.pop();
    if (std::exchange(slot->is_fetching, false)) {
      execute(*slot);
    } else {
      retire(*slot);
    }
  }
}

void Poller::take_disk_job(const DiskJob& job) {
  Slot& slot = *static_cast<Slot*>(job.owner);
  --slot.connection->on_disk;
  if (slot.connection->is_closed) {
    return retire(slot);
  }
  slot.request.status = job.status;
  respond(slot);
}

void Poller::list_as_busy(Connection& connection) {
  if (!std::exchange(connection.is_listed, true)) {
    busy_.push_back(&connection);
  }
}

// One doorbell for all that a connection has to send.
void Poller::serve_busy_connections() {
  std::erase_if(busy_, [this](Connection* connection) {
    admit(*connection);
    if (auto& sends = connection->unposted; !sends.empty()) {
      sends.back().send_flags |= RDMADEV_SEND_SIGNALED;
      if (rdmadev_post_send(connection->qp.get(), sends.data(), sends.size()) != sends.size()) {
        fail_connection(*connection, rdmadev_error());
      }
      sends.clear();
    }
    connection->is_listed = connection->waiting.size() != 0;
    return !connection->is_listed;
  });
  // Those left wait for buffers, and take turns at being the first to ask.
  if (busy_.size() > 1) {
    std::ranges::rotate(busy_, busy_.begin() + 1);
  }
}

void Poller::admit(Connection& connection) {
  while (connection.waiting.size() != 0 && connection.admitted < connection.depth &&
         find_memory(*connection.waiting.front())) {
    Slot& slot = connection.waiting.pop();
    const Request& request = slot.request;
    ++connection.admitted;
    if (request.status != success) {
      respond(slot);
    } else if (request.length == 0 || request.in_capsule || sends_to_host(request.command)) {
      execute(slot);
    } else {
      slot.is_fetching = true;
      transfer(slot, RDMADEV_WR_RDMA_READ, RDMADEV_SEND_SIGNALED);
      post(slot);
    }
  }
}

Poller::Pool& Poller::pool_for(uint32_t length) {
  return length <= small_buffer_size ? small_buffers_ : large_buffers_;
}

bool Poller::find_memory(Slot& slot) {
  Request& request = slot.request;
  if (request.status != success || request.in_capsule) {
    return true;
  }
  if (request.data != nullptr) {
    slot.data_element = {reinterpret_cast<uintptr_t>(request.data), request.length,
                         request.space->ram_key};
    return true;
  }
  if (request.length > page_size) {
    Pool& pool = pool_for(request.length);
    size_t& held = slot.connection->buffer_bytes;
    if (pool.free.empty() || held + pool.buffer_size > max_buffer_bytes_of_connection) {
      return false;
    }
    slot.buffer = pool.free.back();
    pool.free.pop_back();
    held += pool.buffer_size;
    count(counters_.buffer_bytes_in_use, static_cast<int64_t>(pool.buffer_size));
  }
  request.data = slot.buffer != nullptr ? slot.buffer : slot.page;
  slot.data_element = memory_.element(request.data, request.length);
  return true;
}

void Poller::transfer(Slot& slot, rdmadev_wr_opcode opcode, uint8_t flags) {
  const Sgl& sgl = slot.request.command.sgl;
  slot.connection->unposted.push_back(
      {.wr_id = tagged(&slot, send_of_slot),
       .sg_list = &slot.data_element,
       .num_sge = 1,
       .opcode = static_cast<uint8_t>(opcode),
       .send_flags = flags,
       .wr = {.rdma = {sgl.address, static_cast<uint32_t>(sgl.key)}}});
}

void Poller::post(Slot& slot) {
  Connection& connection = *slot.connection;
  if (connection.posted.size() == 0) {
    connection.deadline = now_ + send_timeout;
  }
  connection.posted.push(slot);
  list_as_busy(connection);
}

void Poller::execute(Slot& slot) {
  Connection& connection = *slot.connection;
  switch (connection.queue.execute(slot.request, now_)) {
    case Queue::Next::complete:
      return respond(slot);
    case Queue::Next::disk_job:
      slot.request.job.abandoned = &connection.is_closed;
      slot.request.job.owner = &slot;
      ++connection.on_disk;
      return disks_.submit(slot.request.job);
    case Queue::Next::forget:
      return retire(slot);
  }
}

void Poller::respond(Slot& slot) {
  Connection& connection = *slot.connection;
  const Request& request = slot.request;
  const Sgl& sgl = request.command.sgl;
  if (request.status == success && request.length != 0 && sends_to_host(request.command)) {
    transfer(slot, RDMADEV_WR_RDMA_WRITE, 0);
  }
  slot.completion = connection.queue.complete(request);
  const bool invalidates = sgl.type == SglType::keyed_invalidate;
  connection.unposted.push_back(
      {.wr_id = tagged(&slot, send_of_slot),
       .sg_list = &slot.completion_element,
       .num_sge = 1,
       .opcode = static_cast<uint8_t>(invalidates ? RDMADEV_WR_SEND_WITH_INV : RDMADEV_WR_SEND),
       .send_flags = RDMADEV_SEND_INLINE,
       .invalidate_rkey = static_cast<uint32_t>(sgl.key)});
  post(slot);
}

// Ends a command that was admitted. Neither the device nor the kernel may still use its memory.
void Poller::retire(Slot& slot) {
  --slot.connection->admitted;
  slot.is_fetching = false;
  if (slot.buffer != nullptr) {
    Pool& pool = pool_for(slot.request.length);
    pool.free.push_back(std::exchange(slot.buffer, nullptr));
    slot.connection->buffer_bytes -= pool.buffer_size;
    count(counters_.buffer_bytes_in_use, -static_cast<int64_t>(pool.buffer_size));
  }
  recycle(slot);
}

void Poller::recycle(Slot& slot) {
  count(counters_.commands_in_flight, -1);
  unposted_receives_.push_back({tagged(&slot, receive_of_slot), slot.receive_elements, 2});
}

void Poller::post_receives() {
  auto& receives = unposted_receives_;
  if (!receives.empty()) {
    const uint16_t taken = rdmadev_post_srq_recv(srq_.get(), receives.data(), receives.size());
    receives.erase(receives.begin(), receives.begin() + taken);
  }
}

}  // namespace nvmf
