// The life of a connection.
#include "lib/nvmf/poller.hpp"

#include "lib/nvmf/failure.hpp"

namespace nvmf {
namespace {

using Stage = Connection::Stage;

constexpr std::chrono::milliseconds check_interval{10};
constexpr std::chrono::seconds stage_timeout{5};
constexpr uint8_t retry_for_ever = 7;
// Beside the commands' requests: one for an event, and the marker.
constexpr unsigned own_sends = 2;
// Beside the orders that events cause: close_all and device_failed.
constexpr unsigned orders_to_all = 2;

// Inline data need no key.
rdmadev_sge inline_element(const Completion& completion) {
  return {reinterpret_cast<uintptr_t>(&completion), sizeof completion, 0};
}

}  // namespace

Poller::Poller(rdmadev_device* device, rdmadev_event_channel* events, rdmadev_pd* pd,
               Subsystems& subsystems, const Sizes& sizes, unsigned number)
    : device_(device),
      events_(events),
      pd_(pd),
      subsystems_(subsystems),
      sizes_(sizes),
      number_(number),
      receives_(pd, sizes.receives * sizeof(Receive)),
      buffers_(pd, sizes.buffers) {
  orders_.reserve(max_orders + orders_to_all);
  taken_orders_.reserve(max_orders + orders_to_all);
  arrived_with_data_.reserve(max_completions);
  make_queues();
  counters_.receive_bytes = receives_.bytes().size();
  rdmadev::check(rdmadev_add_counters(device, counter_names, &counters_.usage.reads,
                                      std::size(counter_names)));
}

Poller::~Poller() {
  count(counters_.receive_bytes, -static_cast<int64_t>(counters_.receive_bytes));
  rdmadev_remove_counters(device_, &counters_.usage.reads);
}

void Poller::make_queues() {
  // Only a command that holds a buffer posts sends, and at most two at a time.
  const size_t completions = sizes_.receives + 2 * BufferPools::most_leases(sizes_.buffers) +
                             size_t{own_sends} * max_connections;
  cq_ = rdmadev::create_cq(
      device_, {.cqe = static_cast<uint32_t>(completions), .context = this, .channel = events_});
  srq_ = rdmadev::create_srq(
      pd_, {.max_wr = sizes_.receives, .max_sge = 1, .context = this, .channel = events_});
  for (size_t index = 0; index < sizes_.receives; ++index) {
    Receive& receive = *new (&receives_.bytes()[index * sizeof(Receive)]) Receive{};
    receive.element = receives_.element(&receive, offsetof(Receive, element));
    queue_receive(receive);
  }
  post_receives();
}

// The receives that the old SRQ gave out are lost with their completions, so both queues go.
void Poller::replace_failed_queues() {
  try {
    make_queues();
    have_queues_failed_ = false;
  } catch (const std::exception& error) {
    unposted_receives_.clear();
    subsystems_.log().write(Topic::devices, "cannot replace a failed queue: {}", error.what());
  }
}

void Poller::refuse(const Order& accept, Refusal reason, std::string_view cause) {
  const QueueRefusal refusal{.reason = reason};
  rdmadev_cm_reject(accept.id.get(), &refusal, sizeof refusal);
  count(counters_.refused_connections);
  subsystems_.log().write(Topic::refusals, "refused queue {} of the host at {}: {}",
                          accept.queue_id, accept.peer, cause);
}

Activity Poller::poll(Time now) {
  now_ = now;
  if (order_count_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    take_orders();
  }
  rdmadev_wc completions[max_completions];
  const uint16_t completed =
      have_queues_failed_ ? 0 : rdmadev_poll(cq_.get(), completions, std::size(completions));
  for (const rdmadev_wc& completion : std::span(completions, completed)) {
    take_completion(completion);
  }
  bool worked = completed != 0;
  if (!disks_.is_idle()) {
    for (List<DiskJob> finished = disks_.poll(); !finished.empty();) {
      take_disk_job(finished.pop());
      worked = true;
    }
  }
  serve_waiting_flows();
  save_waiting_data();
  serve_busy_connections();
  if (now >= next_check_) [[unlikely]] {
    check_connections();
  }
  post_receives();
  if (worked) {
    return Activity::busy;
  }
  return counters_.commands_in_flight != 0 ? Activity::waiting : Activity::idle;
}

void Poller::order(Order order) {
  const std::lock_guard lock{orders_mutex_};
  load_ += order.kind == Order::Kind::accept ? 1 : 0;
  orders_.push_back(std::move(order));
  ++order_count_;
}

void Poller::take_orders() {
  {
    const std::lock_guard lock{orders_mutex_};
    taken_orders_.swap(orders_);
    order_count_ = 0;
  }
  using Kind = Order::Kind;
  for (Order& order : taken_orders_) {
    if (order.kind == Kind::accept) {
      accept(order);
    } else if (order.kind == Kind::close_all) {
      close_all("the target is stopping");
    } else if (order.kind == Kind::device_failed) {
      has_device_failed_ = true;
      close_all("the target's device has failed");
    } else if (order.kind == Kind::queues_failed) {
      have_queues_failed_ = true;
      unposted_receives_.clear();
      close_all("a queue of the target's device has failed");
    } else if (const auto found = connections_.find(order.serial); found != connections_.end()) {
      Connection& connection = *found->second;
      if (order.kind == Kind::fail) {
        fail_connection(connection, "the host sent an invalid request, or asked for our memory");
      }
      close(connection, "it disconnected");
      if (order.kind == Kind::last_receive_taken) {
        post_marker(connection);
      }
    }
  }
  taken_orders_.clear();
}

void Poller::close_all(std::string_view reason) {
  for (const auto& [serial, connection] : connections_) {
    close(*connection, reason);
  }
}

void Poller::accept(Order& order) {
  const QueueReply reply{.receive_size = order.depth};
  const rdmadev_cm_param parameters{.size = sizeof parameters,
                                    .private_data_len = sizeof reply,
                                    .private_data = &reply,
                                    .initiator_depth = RDMADEV_CM_MAX_DEPTH,
                                    .rnr_retry_count = retry_for_ever};
  std::unique_ptr<Connection> connection;
  try {
    if (have_queues_failed_) {
      fail("a failed queue of the device is being replaced");
    }
    // NOLINTNEXTLINE(modernize-make-unique): it would have to move the queue
    connection.reset(new Connection{.queue = {subsystems_, counters_, std::move(order.port),
                                              order.queue_id, order.depth, now_, order.peer},
                                    .depth = order.depth,
                                    .serial = order.serial});
    prepare(*connection, order.id.get());
    by_qp_number_[connection->qp_number] = connection.get();
    std::unique_ptr<Connection>& entry = connections_[order.serial];
    rdmadev::check(rdmadev_cm_accept(order.id.get(), &parameters));
    connection->id = std::move(order.id);
    entry = std::move(connection);
  } catch (const std::exception& error) {
    refuse(order, Refusal::no_resources, error.what());
    connections_.erase(order.serial);
    if (connection && connection->qp) {
      by_qp_number_.erase(connection->qp_number);
    }
    connection.reset();
    order.id.reset();
    --load_;
    return;
  }
  count(counters_.accepted_connections);
  count(counters_.connections);
}

// Gives a new connection its QP, and all the memory that its commands need.
void Poller::prepare(Connection& connection, rdmadev_cm_id* id) {
  // A queue's depth may be admitted, and as many may wait: see take_capsule().
  connection.slots.resize(2 * size_t{connection.depth});
  connection.free_slots.reserve(connection.slots.size());
  for (Slot& slot : connection.slots) {
    slot.connection = &connection;
    slot.request.may_pin = true;
    slot.completion_element = inline_element(slot.completion);
    connection.free_slots.push_back(&slot);
  }
  const uint32_t sends = 2 * connection.depth + own_sends;
  connection.unposted.reserve(sends);
  connection.qp = rdmadev::create_qp(
      pd_, {.qp_type = RDMADEV_QPT_RC,
            .send_cq = cq_.get(),
            .recv_cq = cq_.get(),
            .srq = srq_.get(),
            .context = reinterpret_cast<void*>(connection.serial),
            .cap = {.max_send_wr = sends, .max_send_sge = 1, .max_inline_data = sizeof(Completion)},
            .channel = events_});
  connection.qp_number = rdmadev_qp_num(connection.qp.get());
  constexpr uint32_t no_remote_access = 0;
  rdmadev::check(rdmadev_cm_attach_qp(id, connection.qp.get(), no_remote_access));
}

void Poller::fail_connection(Connection& connection, std::string_view reason) {
  if (!connection.is_closed) {
    count(counters_.transport_errors);
    subsystems_.log().write(Topic::connections, "closing QP {} of the host at {}: {}",
                            connection.qp_number, connection.queue.peer(), reason);
    close(connection, reason);
  }
}

void Poller::close(Connection& connection, std::string_view reason) {
  if (connection.is_closed.exchange(true)) {
    return;
  }
  connection.queue.end(reason);
  connection.stage = Stage::awaiting_last_receive;
  connection.deadline = now_ + stage_timeout;
  connection.unposted.clear();
  const auto drop_waiting = [&](Flow& flow) {
    for (; !flow.waiting.empty(); --connection.waiting) {
      recycle(flow.waiting.pop());
    }
  };
  drop_waiting(connection.general_flow);
  for (auto& [space, flow] : connection.flows) {
    drop_waiting(flow);
  }
  if (rdmadev_cm_disconnect(connection.id.get()) != 0) {
    const rdmadev_qp_attr error{.size = sizeof error, .qp_state = RDMADEV_QPS_ERR};
    rdmadev_modify_qp(connection.qp.get(), &error, RDMADEV_QP_STATE);
  }
}

// Destroying a QP drops its completions, and with them the shared receives that it took. Once it
// takes no more, a send that is flushed behind them shows that all have been seen.
void Poller::post_marker(Connection& connection) {
  if (connection.stage != Stage::awaiting_last_receive || have_queues_failed_) {
    return;
  }
  const rdmadev_send_wr marker{.wr_id = tagged(&connection, marker_of_connection),
                               .opcode = RDMADEV_WR_SEND,
                               .send_flags = RDMADEV_SEND_SIGNALED};
  rdmadev_post_send(connection.qp.get(), &marker, 1);
  connection.stage = Stage::awaiting_marker;
  connection.deadline = now_ + stage_timeout;
}

void Poller::check_connections() {
  next_check_ = now_ + check_interval;
  for (const auto& [serial, connection] : connections_) {
    if (connection->is_closed) {
      check_closed(*connection);
    } else {
      check_open(*connection);
    }
    if (subsystems_.has_removed_namespaces()) {
      drop_removed_flows(*connection);
    }
  }
  if (have_queues_failed_ && by_qp_number_.empty() && !has_device_failed_) {
    replace_failed_queues();
  }
}

void Poller::drop_removed_flows(Connection& connection) {
  connection.last_flow = &connection.general_flow;
  std::erase_if(connection.flows, [](const auto& entry) {
    const Flow& flow = entry.second;
    return flow.space->is_removed && flow.commands == 0 && !flow.is_listed;
  });
}

void Poller::check_open(Connection& connection) {
  if (const auto reason = connection.queue.check(now_)) {
    close(connection, *reason);
  } else if (!connection.posted.empty() && now_ > connection.deadline) {
    fail_connection(connection, "the host takes no answers");
  } else if (!connection.is_sending_event) {
    send_event(connection);
  }
}

void Poller::send_event(Connection& connection) {
  const std::optional<Completion> event = connection.queue.take_event();
  if (!event) {
    return;
  }
  const rdmadev_sge element = inline_element(*event);
  const rdmadev_send_wr send{.wr_id = tagged(&connection, event_of_connection),
                             .sg_list = &element,
                             .num_sge = 1,
                             .opcode = RDMADEV_WR_SEND,
                             .send_flags = RDMADEV_SEND_SIGNALED | RDMADEV_SEND_INLINE};
  connection.is_sending_event = true;
  if (rdmadev_post_send(connection.qp.get(), &send, 1) != 1) {
    fail_connection(connection, rdmadev_error());
  }
}

// Moves a connection on if the event that it awaits does not come.
void Poller::check_closed(Connection& connection) {
  if (connection.stage != Stage::awaiting_disks && !has_device_failed_ && !have_queues_failed_) {
    if (now_ < connection.deadline) {
      return;
    }
    if (connection.stage == Stage::awaiting_last_receive) {
      return post_marker(connection);
    }
  }
  connection.stage = Stage::awaiting_disks;
  list_as_busy(connection);
}

// The last stage begins in a later step than close(), so serve_waiting_flows() has run since, and
// has dropped the connection's flows from its list.
void Poller::try_destroy(Connection& connection) {
  if (connection.stage != Stage::awaiting_disks) {
    return;
  }
  // Its buffers are free only when the device has let go of the QP.
  if (connection.qp) {
    if (rdmadev_destroy_qp(connection.qp.get()) != 0 && !has_device_failed_) {
      return;
    }
    std::ignore = connection.qp.release();
    while (!connection.posted.empty()) {
      retire(connection.posted.pop());
    }
    by_qp_number_.erase(connection.qp_number);
    last_heard_ = nullptr;
  }
  if (connection.on_disk == 0) {
    connections_.erase(uintptr_t{connection.serial});
    count(counters_.connections, -1);
    --load_;
  }
}

}  // namespace nvmf
