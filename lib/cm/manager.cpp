#include "lib/cm/manager.hpp"

#include <rdmadev_mad.h>

#include "lib/rdmadev/special_queue.hpp"

namespace rdmadev::cm {
namespace {

// How many ids or requests that wait for a MAC, or for the firmware, one step polls.
constexpr size_t looks_per_step = 16;
constexpr uint32_t port_supports_cm = 1 << 16;
constexpr uint16_t pkey_partition = 0x7fff;

}  // namespace

Result<Manager*> Manager::start(rdmadev_device& device) {
  if (Manager* running = device.management().find<Manager>()) {
    return running;
  }
  const bool ethernet = device.port().link_layer == RDMADEV_LINK_LAYER_ETHERNET;
  net::Net* const net = ethernet ? RDMADEV_TRY(net::start(device)) : nullptr;
  mad::Manager& mads = *RDMADEV_TRY(mad::Manager::start(device));
  auto manager = std::make_unique<Manager>(device, mads, net);
  manager->subscription_ = RDMADEV_TRY(
      mads.serve({.size = sizeof(rdmadev_mad_agent_attr),
                  .method_mask = {1U << wire::mad_method::send},
                  .mgmt_class = wire::mad_class::connection,
                  .class_version = wire::cm_class_version},
                 [self = manager.get()](const MadBytes& mad, const rdmadev_mad_address& source,
                                        Time now) { self->receive({mad, source}, now); }));
  if (!ethernet) {
    RDMADEV_TRY(result_of(rdmadev_modify_port(&device, port_supports_cm, 0)));
    RDMADEV_TRY(manager->read_subnet());
  }
  return device.management().add(std::move(manager));
}

Manager::Manager(rdmadev_device& device, mad::Manager& mads, net::Net* net)
    : device_(device), mads_(mads), net_(net), protocol_(*this, device.info().node_guid) {}

Manager::~Manager() {
  // The MAD agent holds only so many messages.
  constexpr size_t ids_per_flush = 1024;
  for (bool link_works = true; !ids_.empty(); link_works = link_works && flush()) {
    const Time now = Clock::now();
    for (size_t count = 0; count < ids_per_flush && !ids_.empty(); ++count) {
      destroy(*ids_.begin()->first, now);
    }
  }
}

// A peer on an emulated cable holds the link up for as long as its process does not get a CPU.
bool Manager::flush() { return mads_.flush(std::chrono::seconds{1}); }

rdmadev_cm_channel& Manager::create_channel() {
  const auto place = channels_.emplace(channels_.end(), *this);
  place->place = place;
  return *place;
}

Result<> Manager::destroy(rdmadev_cm_channel& channel) {
  if (channel.ids != 0) {
    return fail(EBUSY, "the channel still has {} ids: destroy those first", channel.ids);
  }
  channels_.erase(channel.place);
  return {};
}

rdmadev_cm_id& Manager::create_id(Channel& channel, uint32_t port_space, void* context) {
  auto id = std::make_unique<rdmadev_cm_id>(channel, port_space, context);
  rdmadev_cm_id& handle = *id;
  ids_.emplace(&handle, std::move(id));
  return handle;
}

void Manager::destroy(rdmadev_cm_id& id, Time now) {
  id.retire(now);
  resolving_.erase(&id);
  ids_.erase(&id);
}

bool Manager::step(Time now) {
  bool worked = protocol_.step(now);
  worked |= look_at_qps(now);
  look_at_resolutions(now);
  for (size_t left = std::min(deferred_.size(), looks_per_step); left != 0; --left) {
    const Received oldest = deferred_.front();
    deferred_.pop_front();
    receive(oldest, now);
  }
  return flush_channels() || worked;
}

bool Manager::flush_channels() {
  bool moved = false;
  for (auto next = channels_.begin(); next != channels_.end() && next->is_overflowing();) {
    Channel& channel = *next++;
    moved |= channel.flush();
    if (!channel.is_overflowing()) {
      channels_.splice(channels_.end(), channels_, channel.place);
    }
  }
  return moved;
}

// Polls each id once, and moves it to the back if its QP is not ready yet.
bool Manager::look_at_qps(Time now) {
  const bool any_moves = !moving_qps_.empty();
  const rdmadev_cm_id* first_to_wait = nullptr;
  for (size_t left = looks_per_step;
       left != 0 && !moving_qps_.empty() && &moving_qps_.front() != first_to_wait; --left) {
    rdmadev_cm_id& id = moving_qps_.front();
    if (id.go_on_moving_qp(now)) {
      moving_qps_.push_back(id);
      first_to_wait = first_to_wait != nullptr ? first_to_wait : &id;
    }
  }
  return any_moves;
}

void Manager::look_at_resolutions(Time now) {
  for (size_t left = std::min(resolving_.size(), looks_per_step); left != 0; --left) {
    const auto next = resolving_.upper_bound(last_looked_at_);
    last_looked_at_ = next != resolving_.end() ? *next : *resolving_.begin();
    if (!last_looked_at_->go_on_resolving(now)) {
      resolving_.erase(last_looked_at_);
    }
  }
}

// Defers a REQ until the client's MAC is known (its completion lacks that, and the QP needs it), a
// DREQ until its QP has reached RTS, and any message while memory is short.
void Manager::receive(Received received, Time now) {
  const wire::CmAttribute attribute = attribute_of(received.mad);
  const bool request =
      attribute == wire::CmAttribute::req || attribute == wire::CmAttribute::sidr_req;
  const auto handle = [&]() -> Result<net::Resolution> {
    if (protocol_.is_early(received.mad, received.source)) {
      return net::Resolution::pending;
    }
    const net::Resolution resolution = net_ != nullptr && request
                                           ? net_->resolve(received.source.path, now)
                                           : net::Resolution::done;
    if (resolution == net::Resolution::done) {
      protocol_.receive(received.mad, received.source, now);
    }
    return resolution;
  };
  const net::Resolution outcome = catch_bad_alloc(handle).value_or(net::Resolution::pending);
  if (outcome == net::Resolution::pending && deferred_.size() < max_deferred &&
      !reserve::is_low()) {
    deferred_.push_back(received);
  } else if (outcome != net::Resolution::done) {
    net::count(protocol_.counters().requests_dropped);
  }
}

Admission Manager::admit(Connection& request, Bytes private_data) {
  using wire::CmIpHeader;
  Route& route = request.route;
  const Result<wire::Gid> own = address(route.peer.path.sgid_index);
  if (!own) {
    return {Admission::no_room};
  }
  route.local_gid = *own;
  SocketAddress client{route.remote_gid};
  if (net_ != nullptr) {
    const ConstView<CmIpHeader> header{private_data.data()};
    if (header.get(CmIpHeader::version) != 0 ||
        header.get(CmIpHeader::ip_version) != (wire::is_ipv4(*own) ? 4 : 6)) {
      return {Admission::no_listener};
    }
    client.port = header.get(CmIpHeader::source_port);
    private_data = private_data.subspan(CmIpHeader::size_bytes);
  }
  rdmadev_cm_id* const listener =
      ports_.listener_for(request.service_id, net_ != nullptr ? &*own : nullptr);
  return listener != nullptr ? listener->admit(request, client, private_data)
                             : Admission{Admission::no_listener};
}

Result<> Manager::read_subnet() {
  Hca& hca = device_.hca();
  const auto lock = device_.lock();
  const uint32_t changes = hca.mad_port()->changes;
  const rdmadev_gid gid = RDMADEV_TRY(hca.query_gid(0));
  const uint16_t lid = RDMADEV_TRY(hca.query_port()).lid;
  std::vector<uint16_t> pkeys = RDMADEV_TRY(hca.mad_port()->query_pkeys());
  subnet_ = {changes, std::bit_cast<wire::Gid>(gid), lid, std::move(pkeys)};
  return {};
}

Result<const Manager::Subnet*> Manager::subnet() {
  if (subnet_.changes != device_.hca().mad_port()->changes) {
    RDMADEV_TRY(read_subnet());
  }
  return &subnet_;
}

Result<wire::Gid> Manager::address(uint8_t index) {
  if (net_ != nullptr) {
    return net_->host().interface().addresses.at(index).ip;
  }
  return RDMADEV_TRY(subnet())->gid;
}

Result<std::optional<uint8_t>> Manager::index_of(const wire::Gid& ip) {
  if (net_ != nullptr) {
    return net_->index_of(ip);
  }
  return RDMADEV_TRY(address(0)) == ip ? std::optional<uint8_t>{0} : std::nullopt;
}

Result<uint16_t> Manager::lid() { return RDMADEV_TRY(subnet())->lid; }

Result<uint16_t> Manager::pkey_index_of(uint16_t pkey) {
  const std::vector<uint16_t>& pkeys = RDMADEV_TRY(subnet())->pkeys;
  for (size_t index = 0; index < pkeys.size(); ++index) {
    if ((pkeys[index] & pkey_partition) == (pkey & pkey_partition)) {
      return index;
    }
  }
  return fail(EHOSTUNREACH, "the port is not in the path's partition, {:#x}", pkey);
}

}  // namespace rdmadev::cm
