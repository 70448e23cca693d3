#include "lib/mad/manager.hpp"

#include <rdmadev_counters.h>

#include <cstdlib>
#include <thread>

#include "lib/mad/dispatcher.hpp"
#include "lib/mad/sa.hpp"
#include "lib/net/net.hpp"
#include "lib/rdmadev/path_rules.hpp"
#include "lib/rdmadev/special_queue.hpp"

namespace rdmadev::mad {
namespace {

constexpr uint32_t path_retries = 2;
// A link that takes nothing for so long is paused or down.
constexpr std::chrono::milliseconds flush_patience{50};

// In the order of Counters.
constexpr auto counter_names = std::to_array<const char*>(
    {"mad_sent", "mad_received", "mad_relayed", "mad_unserved", "mad_unmatched", "mad_malformed",
     "mad_dropped", "mad_retries", "mad_timeouts", "rmpp_sent", "rmpp_received",
     "rmpp_resent_segments", "rmpp_duplicate_segments", "rmpp_stops", "rmpp_aborts",
     "rmpp_reassembly_bytes", "mad_buffer_bytes"});
static_assert(counter_names.size() * sizeof(uint64_t) == sizeof(Counters));

struct AgentSubscription final : Subscription, reserve::Allocated {
  AgentSubscription(Dispatcher& owner, AgentId id) : dispatcher(owner), agent(id) {}
  ~AgentSubscription() override { dispatcher.remove_agent(agent, Clock::now()); }

  Dispatcher& dispatcher;
  AgentId agent;
};

}  // namespace

Result<Manager*> Manager::start(Device& device) {
  if (auto* running = device.management().find<Manager>()) {
    return running;
  }
  MadPort* const port = device.hca().mad_port();
  if (port == nullptr) {
    return fail(EOPNOTSUPP, "{} carries no management datagrams", device.info().name);
  }
  Resolver resolver;
  if (device.port().link_layer == RDMADEV_LINK_LAYER_ETHERNET) {
    resolver = [net = RDMADEV_TRY(net::start(device))](rdmadev_path& path, Time now) {
      return net->resolve(path, now);
    };
  }
  // Peers remember transaction IDs for a while, so a restarted process must not repeat them.
  auto dispatcher = std::make_unique<Dispatcher>(RDMADEV_TRY(port->open_channel()),
                                                 std::move(resolver), arc4random());
  RDMADEV_TRY(dispatcher->fill_receive_queue());
  auto manager = std::make_unique<Manager>(device, std::move(dispatcher));
  manager->publish_counters();
  RDMADEV_TRY(
      result_of(rdmadev_add_counters(static_cast<rdmadev_device*>(&device), counter_names.data(),
                                     manager->published_.data(), counter_names.size())));
  return device.management().add(std::move(manager));
}

Manager::Manager(Device& device, std::unique_ptr<Dispatcher> dispatcher)
    : device_(device), dispatcher_(std::move(dispatcher)) {}

Manager::~Manager() {
  flush(flush_patience);
  rdmadev_remove_counters(static_cast<rdmadev_device*>(&device_), published_.data());
}

bool Manager::flush(Duration patience) {
  Deadline deadline{patience};
  for (uint64_t sent = 0; !device_.has_failed() && dispatcher_->flush(Clock::now());) {
    device_.progress();
    if (std::exchange(sent, counters().sent) != counters().sent) {
      deadline = Deadline{patience};
    } else if (deadline.has_passed()) {
      return false;
    } else {
      std::this_thread::yield();
    }
  }
  // An emulated card may put a frame on its link one step after it has completed the send.
  device_.progress();
  return true;
}

bool Manager::step(Time now) {
  if (device_.has_failed() && !dispatcher_->failed()) [[unlikely]] {
    const auto lock = device_.lock();
    dispatcher_->fail(device_.failure().value_or(Error{EIO}));
  }
  const bool worked = dispatcher_->step(now);
  publish_counters();
  return worked;
}

void Manager::publish_counters() {
  if (std::memcmp(&counters(), published_.data(), sizeof published_) == 0) {
    return;
  }
  const auto values = std::bit_cast<decltype(published_)>(counters());
  for (size_t index = 0; index < values.size(); ++index) {
    if (values[index] != published_[index]) {
      rdmadev_count(&published_[index], values[index] - published_[index]);
    }
  }
}

const Counters& Manager::counters() const { return dispatcher_->counters(); }

Result<std::unique_ptr<Subscription>> Manager::serve(const rdmadev_mad_agent_attr& attr,
                                                     MadHandler handler) {
  const AgentId agent = RDMADEV_TRY(
      dispatcher_->add_agent(attr, [handler = std::move(handler)](const Event& event, Time now) {
        handler(event.message->head, event.message->source, now);
        return true;
      }));
  return std::make_unique<AgentSubscription>(*dispatcher_, agent);
}

void Manager::post(const MadBytes& mad, const rdmadev_mad_address& to) {
  dispatcher_->post(mad, to, Clock::now());
}

Result<rdmadev_mad_address> Manager::sa_address() {
  if (device_.port().link_layer != RDMADEV_LINK_LAYER_INFINIBAND) {
    return fail(EOPNOTSUPP, "an Ethernet port has no subnet administrator");
  }
  const auto lock = device_.lock();
  MadPort& port = *device_.hca().mad_port();
  const rdmadev_subnet_info subnet = RDMADEV_TRY(port.query_subnet());
  if (subnet.state != RDMADEV_PORT_ACTIVE || subnet.sm_lid == 0) {
    return fail(ENETDOWN, "no subnet manager has set the port up: start one, such as opensm");
  }
  // The SA listens in the default partition.
  const std::vector<uint16_t> pkeys = RDMADEV_TRY(port.query_pkeys());
  const auto pkey =
      std::ranges::find_if(pkeys, [](uint16_t key) { return (key & 0x7fff) == 0x7fff; });
  if (pkey == pkeys.end()) {
    return fail(ENETDOWN, "the subnet manager has left the port out of the default partition");
  }
  rdmadev_path path{.dlid = subnet.sm_lid, .sl = subnet.sm_sl};
  if (subnet.grh_required != 0) {
    path.dgid = RDMADEV_TRY(device_.hca().query_gid(0));
    store(&path.dgid.raw[sizeof(uint64_t)], Be64{sa_well_known_guid});
  }
  return rdmadev_mad_address{
      .path = path, .qp_num = 1, .pkey_index = static_cast<uint16_t>(pkey - pkeys.begin())};
}

Result<std::unique_ptr<Subscription>> Manager::query_path(const rdmadev_gid& dgid, Duration timeout,
                                                          PathHandler handler) {
  const rdmadev_mad_address sa = RDMADEV_TRY(sa_address());
  rdmadev_gid own{};
  RDMADEV_TRY(result_of(rdmadev_query_gid(static_cast<rdmadev_device*>(&device_), 0, &own)));
  const AgentId agent = RDMADEV_TRY(dispatcher_->add_agent(
      {.flags = RDMADEV_MAD_AGENT_RMPP},
      [handler = std::move(handler), needs_grh = is_global(sa.path)](const Event& event, Time now) {
        handler(catch_bad_alloc([&] { return read_path(event, needs_grh); }), now);
        return true;
      }));
  auto subscription = std::make_unique<AgentSubscription>(*dispatcher_, agent);
  const Ticket ticket{.agent = agent,
                      .timeout = std::max(timeout / (path_retries + 1), Duration{1}),
                      .retries = path_retries};
  RDMADEV_TRY(dispatcher_->send({path_request(own, dgid, 0), sa, ticket}, Clock::now()));
  return subscription;
}

}  // namespace rdmadev::mad
