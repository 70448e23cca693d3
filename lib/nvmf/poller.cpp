// The life of a connection.
#include "lib/nvmf/poller.hpp"

#include <fmt/core.h>

namespace nvmf {
namespace {

using Stage = Connection::Stage;

constexpr std::chrono::milliseconds check_interval{10};
constexpr std::chrono::seconds stage_timeout{5};
constexpr uint8_t retry_for_ever = 7;
// Beside the commands' requests: one for an event, and the marker.
constexpr unsigned own_sends = 2;

size_t receive_bytes(const Poller::Sizes& sizes) {
  return sizes.slots * (page_size + sizeof(Slot));
}

}  // namespace

void refuse(rdmadev_cm_id* id, Refusal reason, Counters& counters) {
  const QueueRefusal refusal{.reason = reason};
  rdmadev_cm_reject(id, &refusal, sizeof refusal);
  count(counters.refused_connections);
}

Poller::Poller(rdmadev_device* device, rdmadev_pd* pd, Subsystems& subsystems, Sizes sizes)
    : device_(device),
      pd_(pd),
      subsystems_(subsystems),
      memory_(pd, receive_bytes(sizes) + sizes.small_buffers * small_buffer_size +
                      size_t{sizes.large_buffers} * max_transfer),
      // A slot has either its receive or two sends to complete.
      cq_(rdmadev::create_cq(device, {.cqe = 2 * sizes.slots + own_sends * max_connections})),
      srq_(rdmadev::create_srq(pd, {.max_wr = sizes.slots, .max_sge = 2})),
      disks_(subsystems.has_files() ? sizes.slots : 0) {
  std::byte* next = memory_.bytes().data();
  const auto take = [&](size_t size) { return std::exchange(next, next + size); };
  while (small_buffers_.free.size() < sizes.small_buffers) {
    small_buffers_.free.push_back(take(small_buffer_size));
  }
  while (large_buffers_.free.size() < sizes.large_buffers) {
    large_buffers_.free.push_back(take(max_transfer));
  }
  std::byte* pages = take(size_t{sizes.slots} * page_size);
  for (size_t index = 0; index < sizes.slots; ++index) {
    Slot& slot = *new (take(sizeof(Slot))) Slot{.page = pages + index * page_size};
    slot.completion_element = memory_.element(&slot.completion, sizeof slot.completion);
    slot.receive_elements[0] = memory_.element(&slot.request.command, sizeof(Command));
    slot.receive_elements[1] = memory_.element(slot.page, max_in_capsule);
    unposted_receives_.push_back({tagged(&slot, receive_of_slot), slot.receive_elements, 2});
  }
  post_receives();
  counters_.receive_bytes = receive_bytes(sizes);
  rdmadev::check(rdmadev_add_counters(device, counter_names, &counters_.usage.reads,
                                      std::size(counter_names)));
}

Poller::~Poller() {
  count(counters_.receive_bytes, -static_cast<int64_t>(counters_.receive_bytes));
  rdmadev_remove_counters(device_, &counters_.usage.reads);
}

Activity Poller::poll(Time now) {
  now_ = now;
  if (has_orders_.load(std::memory_order_relaxed)) [[unlikely]] {
    take_orders();
  }
  rdmadev_wc completions[64];
  const uint16_t completed = rdmadev_poll(cq_.get(), completions, std::size(completions));
  for (const rdmadev_wc& completion : std::span(completions, completed)) {
    take_completion(completion);
  }
  bool worked = completed != 0;
  if (!disks_.is_idle()) {
    for (const DiskJob* job : disks_.poll()) {
      take_disk_job(*job);
      worked = true;
    }
  }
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
  has_orders_ = true;
}

void Poller::take_orders() {
  std::vector<Order> orders;
  {
    const std::lock_guard lock{orders_mutex_};
    orders.swap(orders_);
    has_orders_ = false;
  }
  using Kind = Order::Kind;
  for (Order& order : orders) {
    if (order.kind == Kind::accept) {
      accept(order);
    } else if (order.kind == Kind::close_all || order.kind == Kind::device_failed) {
      has_device_failed_ |= order.kind == Kind::device_failed;
      for (const auto& [serial, connection] : connections_) {
        close(*connection, "the target is stopping");
      }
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
}

void Poller::accept(Order& order) {
  std::unique_ptr<Connection> connection(new Connection{
      .queue = {subsystems_, counters_, std::move(order.port), order.queue_id, order.depth, now_},
      .depth = order.depth,
      .serial = order.serial,
      .id = std::move(order.id)});
  const QueueReply reply{.receive_size = order.depth};
  const rdmadev_cm_param parameters{.size = sizeof parameters,
                                    .private_data_len = sizeof reply,
                                    .private_data = &reply,
                                    .initiator_depth = RDMADEV_CM_MAX_DEPTH,
                                    .rnr_retry_count = retry_for_ever};
  const uint32_t sends = 2 * order.depth + own_sends;
  try {
    connection->qp = rdmadev::create_qp(
        pd_,
        {.qp_type = RDMADEV_QPT_RC,
         .send_cq = cq_.get(),
         .recv_cq = cq_.get(),
         .srq = srq_.get(),
         .context = reinterpret_cast<void*>(order.serial),
         .cap = {.max_send_wr = sends, .max_send_sge = 1, .max_inline_data = sizeof(Completion)}});
    constexpr uint32_t no_remote_access = 0;
    rdmadev::check(
        rdmadev_cm_attach_qp(connection->id.get(), connection->qp.get(), no_remote_access));
    rdmadev::check(rdmadev_cm_accept(connection->id.get(), &parameters));
  } catch (const rdmadev::Exception& error) {
    subsystems_.log(fmt::format("cannot accept a connection: {}", error.what()));
    refuse(connection->id.get(), Refusal::no_resources, counters_);
    connection.reset();
    --load_;
    return;
  }
  count(counters_.accepted_connections);
  count(counters_.connections);
  connection->unposted.reserve(sends);
  connection->qp_number = rdmadev_qp_num(connection->qp.get());
  by_qp_number_[connection->qp_number] = connection.get();
  connections_[order.serial] = std::move(connection);
}

void Poller::fail_connection(Connection& connection, std::string_view reason) {
  if (!connection.is_closed) {
    count(counters_.transport_errors);
    subsystems_.log(fmt::format("closing QP {}: {}", connection.qp_number, reason));
    close(connection, reason);
  }
}

void Poller::close(Connection& connection, std::string_view reason) {
  if (std::exchange(connection.is_closed, true)) {
    return;
  }
  connection.queue.end(reason);
  connection.stage = Stage::awaiting_last_receive;
  connection.deadline = now_ + stage_timeout;
  connection.unposted.clear();
  while (connection.waiting.size() != 0) {
    recycle(connection.waiting.pop());
  }
  if (rdmadev_cm_disconnect(connection.id.get()) != 0) {
    const rdmadev_qp_attr error{.size = sizeof error, .qp_state = RDMADEV_QPS_ERR};
    rdmadev_modify_qp(connection.qp.get(), &error, RDMADEV_QP_STATE);
  }
  next_check_ = now_;
}

// Destroying a QP drops its completions, and with them the shared receives that it took. Once it
// takes no more, a send that is flushed behind them shows that all have been seen.
void Poller::post_marker(Connection& connection) {
  if (connection.stage != Stage::awaiting_last_receive) {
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
  std::erase_if(connections_, [this](const auto& entry) {
    Connection& connection = *entry.second;
    if (connection.is_closed) {
      return try_destroy(connection);
    }
    check_open(connection);
    return false;
  });
  // Only now have the queues gone.
  if (const uint64_t gone = counters_.connections - connections_.size(); gone != 0) {
    count(counters_.connections, -static_cast<int64_t>(gone));
    load_ -= gone;
  }
}

void Poller::check_open(Connection& connection) {
  if (const auto reason = connection.queue.check(now_)) {
    close(connection, *reason);
  } else if (connection.posted.size() != 0 && now_ > connection.deadline) {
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
  const rdmadev_sge element = memory_.element(&*event, sizeof *event);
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

bool Poller::try_destroy(Connection& connection) {
  if (connection.stage != Stage::awaiting_disks && !has_device_failed_) {
    if (now_ < connection.deadline) {
      return false;
    }
    if (connection.stage == Stage::awaiting_last_receive) {
      post_marker(connection);
      return false;
    }
  }
  connection.stage = Stage::awaiting_disks;
  if (connection.on_disk != 0) {
    return false;
  }
  // Its buffers are free only when the device has let go of the QP.
  if (rdmadev_destroy_qp(connection.qp.get()) != 0 && !has_device_failed_) {
    return false;
  }
  std::ignore = connection.qp.release();
  while (connection.posted.size() != 0) {
    retire(connection.posted.pop());
  }
  by_qp_number_.erase(connection.qp_number);
  last_heard_ = nullptr;
  std::erase(busy_, &connection);
  return true;
}

}  // namespace nvmf
