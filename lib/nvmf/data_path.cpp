// The life of a command.

#include "lib/nvmf/poller.hpp"

namespace nvmf {
namespace {

// So that a slow host leaves some of its namespace's buffers for the others.
constexpr size_t max_buffer_bytes_of_flow = 4 << 20;
// Longer than the transport's own retries.
constexpr std::chrono::seconds send_timeout{30};

bool is_write_to_ram(const Request& request) {
  return request.space != nullptr && request.space->is_ram() &&
         request.command.opcode == nvme_cmd_write;
}

}  // namespace

void Poller::take_completion(const rdmadev_wc& completion) {
  void* const object = reinterpret_cast<void*>(completion.wr_id & ~tag_mask);
  const uint64_t tag = completion.wr_id & tag_mask;
  if (tag == shared_receive) {
    return take_capsule(*static_cast<Receive*>(object), completion);
  }
  Connection& connection = tag == send_of_slot ? *static_cast<Slot*>(object)->connection
                                               : *static_cast<Connection*>(object);
  if (tag == marker_of_connection) {
    connection.stage = Connection::Stage::awaiting_disks;
    list_as_busy(connection);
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

void Poller::take_capsule(Receive& receive, const rdmadev_wc& completion) {
  queue_receive(receive);  // its contents last until the end of this poll
  if (last_heard_ == nullptr || last_heard_->qp_number != completion.qp_num) {
    const auto found = by_qp_number_.find(completion.qp_num);
    last_heard_ = found != by_qp_number_.end() ? found->second : nullptr;
  }
  if (last_heard_ == nullptr) {
    return;
  }
  Connection& connection = *last_heard_;
  if (completion.status == RDMADEV_WC_WR_FLUSH_ERR) {
    close(connection, "it disconnected");
  } else if (completion.status != RDMADEV_WC_SUCCESS) {
    fail_connection(connection, rdmadev_wc_status_str(completion.status));
  } else if (completion.opcode != RDMADEV_WC_RECV ||
             completion.byte_len < offsetof(Command, nsid)) {
    fail_connection(connection, "a message is too short to name a command");
  } else if (connection.waiting >= connection.depth) {
    // Those admitted do not count: the host may have their answers, while we lack its ACKs.
    fail_connection(connection, "the host has overrun its queue");
  }
  if (connection.is_closed) [[unlikely]] {
    return;
  }
  if (!connection.is_established) [[unlikely]] {
    rdmadev_cm_establish(connection.id.get());  // the capsule may have overtaken the CM's message
    connection.is_established = true;
  }
  count(counters_.commands_in_flight);
  Slot& slot = *connection.free_slots.back();
  connection.free_slots.pop_back();
  Request& request = slot.request;
  request.command = receive.command;
  connection.queue.decode(request, completion.byte_len, receive.data);
  if (request.in_capsule) {
    arrived_with_data_.push_back(&slot);
  }
  Flow& flow = flow_for(connection, request);
  ++flow.commands;
  slot.flow = &flow;
  slot.arrival = now_;
  flow.waiting.push(slot);
  ++connection.waiting;
  if (!std::exchange(flow.is_listed, true)) {
    waiting_flows_.push(flow);
  }
}

Flow& Poller::flow_for(Connection& connection, Request& request) {
  if (request.status != success || request.space == nullptr) {
    return connection.general_flow;
  }
  if (connection.last_flow->space.get() == request.space) [[likely]] {
    return *connection.last_flow;
  }
  try {
    Flow& flow = connection.flows[request.space];
    if (!flow.space) {
      flow.space = request.space->shared_from_this();
      flow.share = &Shares::of(*flow.space)[number_];
    }
    connection.last_flow = &flow;
    return flow;
  } catch (const std::bad_alloc&) {
    request.status = out_of_memory;
    return connection.general_flow;
  }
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
  if (job.failed_space != nullptr) [[unlikely]] {
    slot.connection->queue.log_disk_failure(job);
  }
  if (slot.connection->is_closed) {
    list_as_busy(*slot.connection);
    return retire(slot);
  }
  slot.request.status = job.status;
  respond(slot);
}

void Poller::list_as_busy(Connection& connection) {
  if (!std::exchange(connection.is_listed, true)) {
    busy_.push(connection);
  }
}

// One doorbell for all that a connection has to send.
void Poller::serve_busy_connections() {
  while (!busy_.empty()) {
    Connection& connection = busy_.pop();
    connection.is_listed = false;
    if (connection.is_closed) [[unlikely]] {
      try_destroy(connection);
    } else if (auto& sends = connection.unposted; !sends.empty()) {
      sends.back().send_flags |= RDMADEV_SEND_SIGNALED;
      if (rdmadev_post_send(connection.qp.get(), sends.data(), sends.size()) != sends.size()) {
        fail_connection(connection, rdmadev_error());
      }
      sends.clear();
    }
  }
}

void Poller::serve_waiting_flows() {
  for (size_t turns = waiting_flows_.size(); turns != 0; --turns) {
    Flow& flow = waiting_flows_.pop();
    if (!flow.waiting.empty() && (flow.is_open || try_open(flow))) {
      admit(flow);
    }
    flow.is_listed = !flow.waiting.empty();
    if (flow.is_listed) {
      waiting_flows_.push(flow);
    }
  }
  // Those left wait for buffers, and take turns at being the first to ask.
  if (waiting_flows_.size() > 1) {
    waiting_flows_.push(waiting_flows_.pop());
  }
}

// The receives are about to be posted again, so a command that must wait takes a copy of its data.
void Poller::save_waiting_data() {
  for (Slot* slot : arrived_with_data_) {
    Request& request = slot->request;
    if (slot->flow == nullptr || slot->buffer.data != nullptr) {
      continue;  // it has ended, or started
    }
    try {
      slot->saved_data.assign(request.data, request.data + request.length);
      request.data = slot->saved_data.data();
    } catch (const std::bad_alloc&) {
      request.status = out_of_memory;
    }
  }
  arrived_with_data_.clear();
}

bool Poller::try_open(Flow& flow) {
  Connection& connection = *flow.waiting.front()->connection;
  using enum Queue::HostCheck;
  const Queue::HostCheck check =
      flow.space ? connection.queue.host_check(*flow.space, now_) : confirmed;
  if (check == pending) {
    flow.was_held = true;
    return false;
  }
  if (check == removed || (check == unconfirmed && flow.was_held)) {
    for (Slot* slot = flow.waiting.front(); slot != nullptr; slot = slot->next) {
      slot->request.status = check == removed ? invalid_namespace : path_error;
    }
  }
  flow.is_open = true;
  return true;
}

void Poller::admit(Flow& flow) {
  Connection& connection = *flow.waiting.front()->connection;
  while (!flow.waiting.empty() && connection.admitted < connection.depth &&
         find_buffer(*flow.waiting.front())) {
    Slot& slot = flow.waiting.pop();
    const Request& request = slot.request;
    --connection.waiting;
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

bool Poller::find_buffer(Slot& slot) {
  Request& request = slot.request;
  Flow& flow = *slot.flow;
  const uint32_t length = request.status == success ? request.length : 0;
  const uint32_t size = BufferPools::size_for(length);
  if (flow.buffer_bytes + size > max_buffer_bytes_of_flow) {
    return false;
  }
  Shares::OfPoller* share = flow.share;
  if (share == nullptr) {
    // A queue that has yet to connect uses the discovery subsystem's share.
    const Controller* controller = slot.connection->queue.controller();
    share = &Shares::of(controller != nullptr ? controller->subsystem
                                              : subsystems_.discovery())[number_];
  }
  slot.buffer = buffers_.take(share->buffers, length);
  if (slot.buffer.data == nullptr) {
    return false;
  }
  flow.buffer_bytes += size;
  count(counters_.buffer_bytes_in_use, size);
  slot.data_element = {reinterpret_cast<uintptr_t>(slot.buffer.data), length, slot.buffer.key};
  if (request.in_capsule) {
    if (slot.saved_data.empty() && is_write_to_ram(request)) {
      return true;  // it executes at once, from the capsule
    }
    std::memcpy(slot.buffer.data, request.data, length);
    slot.saved_data = std::vector<std::byte>();
  }
  request.data = slot.buffer.data;
  return true;
}

// Requests are filled in where they lie. Copying one that has just been built would stall store
// forwarding, with wide loads after narrow stores.
rdmadev_send_wr& Poller::add_send(Slot& slot, rdmadev_wr_opcode opcode, uint8_t flags,
                                  const rdmadev_sge& element) {
  rdmadev_send_wr& request = slot.connection->unposted.emplace_back();
  request.wr_id = tagged(&slot, send_of_slot);
  request.sg_list = &element;
  request.num_sge = 1;
  request.opcode = opcode;
  request.send_flags = flags;
  return request;
}

void Poller::transfer(Slot& slot, rdmadev_wr_opcode opcode, uint8_t flags) {
  const Sgl& sgl = slot.request.command.sgl;
  rdmadev_send_wr& request = add_send(slot, opcode, flags, slot.data_element);
  request.wr.rdma.remote_addr = sgl.address;
  request.wr.rdma.rkey = sgl.key;
}

void Poller::post(Slot& slot) {
  Connection& connection = *slot.connection;
  if (connection.posted.empty()) {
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
  if (request.is_pinned) {
    slot.data_element.addr = reinterpret_cast<uintptr_t>(request.data);
    slot.data_element.lkey = slot.flow->share->ram_key;
  }
  if (request.status == success && request.length != 0 && sends_to_host(request.command)) {
    transfer(slot, RDMADEV_WR_RDMA_WRITE, 0);
  }
  slot.completion = connection.queue.complete(request);
  slot.is_answered = true;
  const bool invalidates = sgl.type == SglType::keyed_invalidate;
  add_send(slot, invalidates ? RDMADEV_WR_SEND_WITH_INV : RDMADEV_WR_SEND, RDMADEV_SEND_INLINE,
           slot.completion_element)
      .invalidate_rkey = sgl.key;
  post(slot);
}

// Ends a command that was admitted. Neither the device nor the kernel may still use its memory.
void Poller::retire(Slot& slot) {
  --slot.connection->admitted;
  slot.is_fetching = false;
  Request& request = slot.request;
  if (std::exchange(request.is_pinned, false)) {
    request.space->ram().unpin(request.data, request.length);
  }
  if (std::exchange(slot.is_answered, false) && slot.flow->share != nullptr) {
    slot.flow->share->statistics.of(request.command.opcode)
        .record(request.status, request.length,
                std::chrono::nanoseconds(now_ - slot.arrival).count());
  }
  const uint32_t size = BufferPools::size_for(slot.data_element.length);
  buffers_.give_back(std::exchange(slot.buffer, {}));
  slot.flow->buffer_bytes -= size;
  count(counters_.buffer_bytes_in_use, -int64_t{size});
  recycle(slot);
}

void Poller::recycle(Slot& slot) {
  count(counters_.commands_in_flight, -1);
  --slot.flow->commands;
  slot.flow = nullptr;
  slot.request.flushed_spaces.reset();
  slot.connection->free_slots.push_back(&slot);
}

void Poller::queue_receive(Receive& receive) {
  rdmadev_recv_wr& request = unposted_receives_.emplace_back();
  request.wr_id = tagged(&receive, shared_receive);
  request.sg_list = &receive.element;
  request.num_sge = 1;
}

void Poller::post_receives() {
  auto& receives = unposted_receives_;
  if (!receives.empty()) {
    const uint16_t taken = rdmadev_post_srq_recv(srq_.get(), receives.data(), receives.size());
    receives.erase(receives.begin(), receives.begin() + taken);
  }
}

}  // namespace nvmf
