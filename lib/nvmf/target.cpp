#include "lib/nvmf/target.hpp"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>

#include "lib/nvmf/failure.hpp"

namespace nvmf {
namespace {

constexpr std::chrono::microseconds control_interval{50};

Poller::Sizes poller_sizes(Subsystems& subsystems, bool for_io) {
  Poller::Sizes sizes = for_io ? Poller::Sizes{1024, {.pooled = {1024, 128, 16}}}
                               : Poller::Sizes{256, {.pooled = {256, 8, 1}}};
  std::vector<uint32_t>& reserved = sizes.buffers.reserved;
  for (const Subsystem& subsystem : subsystems.all()) {
    // Of the commands that name no namespace, only flushes wait for a disk, and they have no data.
    reserved.push_back(page_size);
    for (const auto& space : subsystem.namespaces) {
      // A file may grow, but RAM cannot, and Deallocate's ranges take up to a page.
      const uint64_t most = space->is_ram() ? space->ram().bytes().size() : max_transfer;
      reserved.push_back(for_io ? std::bit_ceil(std::clamp<uint64_t>(most, page_size, max_transfer))
                                : 0);
    }
  }
  return sizes;
}

// The address that this host has called is the one to tell it.
PortAddress address_of(rdmadev_cm_id* id, bool is_infiniband) {
  rdmadev_cm_info info{.size = sizeof info};
  rdmadev_cm_query(id, &info);
  const auto ipv4 = load<sockaddr_in>(&info.local);
  const auto ipv6 = load<sockaddr_in6>(&info.local);
  const bool is_mapped = ipv6.sin6_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&ipv6.sin6_addr);
  const bool is_ipv4 = is_mapped || ipv4.sin_family == AF_INET;
  char text[INET6_ADDRSTRLEN] = "";
  if (is_ipv4) {
    inet_ntop(AF_INET, is_mapped ? &ipv6.sin6_addr.s6_addr32[3] : &ipv4.sin_addr.s_addr, text,
              sizeof text);
  } else {
    inet_ntop(AF_INET6, &ipv6.sin6_addr, text, sizeof text);
  }
  if (is_infiniband) {
    return {NVMF_ADDR_FAMILY_IB, NVMF_RDMA_PRTYPE_IB, text, ntohs(ipv6.sin6_port)};
  }
  // Which version of RoCE it is depends on the card.
  return {is_ipv4 ? NVMF_ADDR_FAMILY_IP4 : NVMF_ADDR_FAMILY_IP6, NVMF_RDMA_PRTYPE_NOT_SPECIFIED,
          text, ntohs(ipv6.sin6_port)};
}

std::optional<Refusal> fault_of(const rdmadev_cm_event& event, const QueueRequest& request) {
  if (event.private_data_len < sizeof request) {
    return Refusal::length;
  }
  if (request.format != 0) {
    return Refusal::format;
  }
  if (request.queue_id > max_io_queues) {
    return Refusal::queue_id;
  }
  if (request.host_send_size == 0 || request.host_send_size >= max_queue_depth) {
    return Refusal::send_size;
  }
  if (request.host_receive_size == 0) {
    return Refusal::receive_size;
  }
  if (event.initiator_depth == 0) {
    return Refusal::responder_resources;  // its data could not be read
  }
  return std::nullopt;
}

}  // namespace

Target::Target(rdmadev_device* device, TargetConfig config)
    : device_(device),
      subsystems_(config.subsystems, std::move(config.log)),
      pd_(rdmadev::alloc_pd(device)),
      channel_(rdmadev::cm_create_channel(device)),
      listener_(rdmadev::cm_create_id(channel_.get())) {
  rdmadev_port_info port{.size = sizeof port};
  rdmadev::check(rdmadev_query(device, &info_));
  rdmadev::check(rdmadev_query_port(device, &port));
  is_infiniband_ = port.link_layer == RDMADEV_LINK_LAYER_INFINIBAND;

  make_pollers(config.threads);
  const sockaddr_in6 any{.sin6_family = AF_INET6, .sin6_port = htons(config.port)};
  rdmadev::check(rdmadev_cm_bind(listener_.get(), reinterpret_cast<const sockaddr*>(&any)));
  rdmadev::check(rdmadev_cm_listen(listener_.get(), 0));
}

void Target::make_pollers(unsigned threads) {
  const Poller::Sizes admin = poller_sizes(subsystems_, false);
  const Poller::Sizes io = poller_sizes(subsystems_, true);
  const std::string buffers =
      fmt::format("the buffers of {} lcore{}", threads, threads == 1 ? "" : "s");
  require_memory(subsystems_.ram_bytes() + admin.bytes() + threads * io.bytes(),
                 subsystems_.ram_bytes() != 0 ? "the RAM namespaces and " + buffers : buffers);
  try {
    for (unsigned index = 0; index <= threads; ++index) {
      pollers_.push_back(
          std::make_unique<Poller>(device_, pd_.get(), subsystems_, index == 0 ? admin : io));
    }
  } catch (const EalMemoryError&) {
    fail(
        "{} need {} MiB in all, which the EAL does not have: give it more hugepages or a larger "
        "-m, or name fewer lcores",
        buffers, ((admin.eal_bytes() + threads * io.eal_bytes()) >> 20) + 1);
  }
}

void Target::resize_namespaces() {
  subsystems_.start_resizes();
  is_resizing_ = true;
}

bool Target::has_room_for_orders() const {
  return std::ranges::all_of(pollers_, &Poller::has_room_for_orders);
}

Activity Target::poll(unsigned thread, Time now) {
  Activity activity = pollers_[thread + 1]->poll(now);
  if (thread == 0 && now >= next_control_) {
    next_control_ = now + control_interval;
    is_resizing_ = is_resizing_ && subsystems_.announce_resizes();
    take_device_events();
    if (take_cm_events()) {
      activity = Activity::busy;
    }
    activity = std::max(activity, pollers_[0]->poll(now));
  }
  return activity;
}

void Target::take_device_events() {
  for (rdmadev_event event; has_room_for_orders() && rdmadev_get_event(device_, &event) == 0;) {
    switch (event.type) {
      case RDMADEV_EVENT_QP_LAST_WQE_REACHED:
        order(event.context, Order::Kind::last_receive_taken);
        break;
      case RDMADEV_EVENT_QP_FATAL:
      case RDMADEV_EVENT_QP_REQ_ERR:
      case RDMADEV_EVENT_QP_ACCESS_ERR:
        order(event.context, Order::Kind::fail);
        break;
      case RDMADEV_EVENT_PORT_ACTIVE:
      case RDMADEV_EVENT_PORT_ERR:
        subsystems_.log("the link is {}", event.type == RDMADEV_EVENT_PORT_ERR ? "down" : "up");
        break;
      case RDMADEV_EVENT_DEVICE_FATAL:
        order_all(Order::Kind::device_failed);
        [[fallthrough]];
      case RDMADEV_EVENT_CQ_ERR:
      case RDMADEV_EVENT_SRQ_ERR:
        fatal_event_ = event.type;
        stop();
        break;
      default:
        break;
    }
  }
}

bool Target::take_cm_events() {
  bool any = false;
  for (rdmadev_cm_event event;
       has_room_for_orders() && rdmadev_cm_get_event(channel_.get(), &event) == 0; any = true) {
    if (event.type == RDMADEV_CM_EVENT_CONNECT_REQUEST) {
      take_request(event);
    } else if (event.type != RDMADEV_CM_EVENT_ESTABLISHED) {
      order(event.context, Order::Kind::close);
    }
  }
  return any;
}

void Target::take_request(const rdmadev_cm_event& event) {
  rdmadev::CmId id(event.id);
  const auto request = load<QueueRequest>(event.private_data);
  const auto poller =
      request.queue_id == 0
          ? pollers_.begin()
          : std::ranges::min_element(pollers_.begin() + 1, pollers_.end(), {}, &Poller::load);
  std::optional<Refusal> fault = fault_of(event, request);
  if (!fault && (*poller)->load() == Poller::max_connections) {
    fault = Refusal::no_resources;
    subsystems_.log("refusing a queue: {}",
                    request.queue_id == 0 ? "the target has all the controllers that it can serve"
                                          : "every lcore is full; give the target more with -l");
  }
  PortAddress port{};
  try {
    port = address_of(id.get(), is_infiniband_);
  } catch (const std::bad_alloc&) {
    fault = Refusal::no_resources;
  }
  if (fault) {
    return refuse(id.get(), *fault, pollers_[0]->counters());
  }
  // Events carry a number and no pointer, since the poller may have ended the connection by then.
  const uintptr_t serial = ++requests_ * pollers_.size() + (poller - pollers_.begin());
  rdmadev_cm_set_context(id.get(), reinterpret_cast<void*>(serial));
  (*poller)->order({.kind = Order::Kind::accept,
                    .serial = serial,
                    .id = std::move(id),
                    .port = std::move(port),
                    .queue_id = request.queue_id,
                    .depth = static_cast<uint16_t>(request.host_send_size + 1)});
}

void Target::order(void* context, Order::Kind kind) {
  const auto serial = reinterpret_cast<uintptr_t>(context);
  pollers_[serial % pollers_.size()]->order({kind, serial});
}

void Target::order_all(Order::Kind kind) {
  for (const auto& poller : pollers_) {
    poller->order({kind});
  }
}

void Target::stop() {
  if (listener_) {
    listener_.reset();
    order_all(Order::Kind::close_all);
  }
}

bool Target::has_stopped() const {
  return !listener_ && std::ranges::none_of(pollers_, &Poller::load);
}

void Target::finish() {
  std::string failure =
      fatal_event_ ? fmt::format("{} has failed, with event {}", info_.name, *fatal_event_) : "";
  for (const Subsystem& subsystem : subsystems_.all()) {
    for (const auto& space : subsystem.namespaces) {
      if (space->is_ram() || space->read_only()) {
        continue;
      }
      const int error = fdatasync(space->descriptor()) != 0 ? errno : 0;
      if (error != 0 || space->has_lost_data) {
        failure =
            fmt::format("{} namespace {}: not all writes have reached the disk: {}", subsystem.nqn,
                        space->nsid(), std::strerror(error != 0 ? error : EIO));
      }
    }
  }
  if (!failure.empty()) {
    fail("{}", failure);
  }
}

}  // namespace nvmf
