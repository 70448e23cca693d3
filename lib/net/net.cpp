#include "lib/net/net.hpp"

#include <rdmadev_net.h>

#include "lib/base/endian.hpp"
#include "lib/rdmadev/api.hpp"

namespace rdmadev::net {
namespace {

// It needs the device's lock.
Result<Interface> describe_interface(Device& device) {
  constexpr unsigned link_local_prefix_length = 64;
  const Settings& settings = device.settings();
  Interface interface{.mac = std::to_array(device.port().mac), .vlan = settings.vlan};
  for (uint32_t index = 0; index < device.port().gid_count; ++index) {
    const bool given = index < settings.prefix_lengths.size();
    interface.addresses.push_back(
        {std::bit_cast<Gid>(RDMADEV_TRY(device.hca().query_gid(index))),
         given ? settings.prefix_lengths[index] : link_local_prefix_length});
  }
  for (const rdmadev_gid& gateway : settings.gateways) {
    interface.gateways.push_back(std::bit_cast<Gid>(gateway));
  }
  return interface;
}

bool is_ethernet(const Device& device) {
  return device.port().link_layer == RDMADEV_LINK_LAYER_ETHERNET;
}

}  // namespace

Net::Net(FrameQueue& frames, Interface interface)
    : frames_(frames),
      host_(std::move(interface), [&frames](Host::Bytes frame) { return frames.send(frame); }) {}

Net::~Net() {
  const auto lock = frames_.device.lock();
  // If this fails, the device keeps the queue, and reports the failure when it closes.
  (void)frames_.device.destroy(frames_);
}

Result<> Net::route(rdmadev_path& path) const {
  const Interface& interface = host_.interface();
  const auto peer = std::bit_cast<Gid>(path.dgid);
  const std::optional<uint8_t> source = interface.source_for(peer);
  if (!source) {
    return fail(ENETUNREACH,
                "no route leads to {}: it is no host of a subnet of ip=, and there is "
                "no gateway= for it",
                to_text(peer));
  }
  if (path.sgid_index == RDMADEV_NET_ANY_GID) {
    path.sgid_index = *source;
  }
  RDMADEV_TRY(check_range("sgid_index", path.sgid_index, 0, interface.addresses.size() - 1));
  if (interface.addresses[path.sgid_index].is_removed) {
    return fail(EADDRNOTAVAIL, "the address of GID {} has been removed", path.sgid_index);
  }
  if (const Gid& own = interface.addresses[path.sgid_index].ip;
      wire::is_ipv4(own) != wire::is_ipv4(peer)) {
    return fail(EINVAL, "of {} and {}, one is IPv4 and the other IPv6", to_text(own),
                to_text(peer));
  }
  return {};
}

Resolution Net::resolve(rdmadev_path& path, Time now) {
  Mac mac{};
  // If memory is short, the caller's next poll tries again.
  const Resolution resolution = catch_bad_alloc([&]() -> Result<Resolution> {
                                  return host_.resolve(std::bit_cast<Gid>(path.dgid), mac, now);
                                }).value_or(Resolution::pending);
  if (resolution == Resolution::done) {
    store(path.dmac, mac);
  }
  return resolution;
}

// An address that comes back gets its old index, so that what still names it works again. Others
// get a removed address's only when the table has no other room.
Result<uint32_t> Net::choose_index(const Gid& ip) const {
  Device& device = frames_.device;
  const std::vector<Address>& addresses = host_.interface().addresses;
  const size_t own = std::ranges::find(addresses, ip, &Address::ip) - addresses.begin();
  if (own < device.info().max_gids) {
    return own;
  }
  for (uint32_t index = 0; index < addresses.size(); ++index) {
    if (addresses[index].is_removed && !device.is_gid_in_use(index)) {
      return index;
    }
  }
  return fail(ENOSPC,
              "the port has room for {} addresses: remove one, and destroy the QPs and address "
              "handles that use it",
              device.info().max_gids);
}

Result<uint32_t> Net::add_address(const Address& address) {
  Interface next = host_.interface();
  if (next.index_of(address.ip)) {
    return fail(EEXIST, "the port has {} already", to_text(address.ip));
  }
  if (std::ranges::count(next.gateways, address.ip) != 0) {
    return fail(EINVAL, "{} is the port's gateway", to_text(address.ip));
  }
  Device& device = frames_.device;
  const auto lock = device.lock();
  RDMADEV_TRY(device.check_running());
  const uint32_t index = RDMADEV_TRY(choose_index(address.ip));
  // Solicitations for an IPv6 address come to its solicited-node multicast group.
  if (!wire::is_ipv4(address.ip)) {
    next.addresses.push_back(address);
    RDMADEV_TRY(frames_.set_groups(Host::groups(next)));
  }
  RDMADEV_TRY(device.set_gid(index, std::bit_cast<rdmadev_gid>(address.ip)));
  host_.set_address(index, address);
  return index;
}

// The port stays in the address's multicast group until the next add, and ignores its traffic.
Result<> Net::remove_address(const Gid& ip) {
  const std::optional<uint8_t> index = index_of(ip);
  if (!index) {
    return fail(EADDRNOTAVAIL, "{} is not an address of the port", to_text(ip));
  }
  if (*index == 0) {
    return fail(EPERM, "{} is GID 0, which the driver uses: give another address as the first ip=",
                to_text(ip));
  }
  Device& device = frames_.device;
  const auto lock = device.lock();
  RDMADEV_TRY(device.check_running());
  RDMADEV_TRY(device.set_gid(*index, {}));
  host_.set_address(*index, {.ip = ip, .is_removed = true});
  return {};
}

bool Net::step(Time now) {
  constexpr unsigned most_per_step = 16;
  if (frames_.device.has_failed()) {
    return false;
  }
  if (const uint32_t count = frames_.device.activations();
      std::exchange(activations_seen_, count) != count) {
    host_.report_groups();
  }
  unsigned received = 0;
  for (Host::Bytes frame; received < most_per_step && !(frame = frames_.receive()).empty();
       ++received) {
    host_.receive(frame, now);
  }
  return host_.step(now) || received != 0;
}

Result<Net*> start(Device& device) {
  if (Net* running = device.management().find<Net>()) {
    return running;
  }
  if (!is_ethernet(device)) {
    return fail(EOPNOTSUPP, "{} has an InfiniBand port, which has no MACs", device.info().name);
  }
  auto lock = device.lock();
  Interface interface = RDMADEV_TRY(describe_interface(device));
  FrameQueue* frames = device.adopt(RDMADEV_TRY(device.hca().open_frames(Host::groups(interface))));
  lock.unlock();
  auto net = catch_bad_alloc([&]() -> Result<std::unique_ptr<Net>> {
    return std::make_unique<Net>(*frames, std::move(interface));
  });
  if (!net) {
    lock.lock();
    (void)device.destroy(*frames);
    return tl::unexpected(net.error());
  }
  return device.management().add(*std::move(net));
}

}  // namespace rdmadev::net

using namespace rdmadev;

int rdmadev_net_start(rdmadev_device* dev) {
  return api_call(__func__, {dev}, [&]() -> Result<> {
    const auto lock = dev->management().lock();
    if (net::is_ethernet(*dev)) {
      RDMADEV_TRY(net::start(*dev));
    }
    return {};
  });
}

int rdmadev_net_add_address(rdmadev_device* dev, const char* address, uint32_t* gid_index) {
  return api_call(__func__, {dev, address}, [&]() -> Result<> {
    const PortAddress parsed = RDMADEV_TRY(parse_port_address(address));
    const auto lock = dev->management().lock();
    net::Net* const task = RDMADEV_TRY(net::start(*dev));
    const uint32_t index =
        RDMADEV_TRY(task->add_address({std::bit_cast<net::Gid>(parsed.gid), parsed.prefix_length}));
    if (gid_index != nullptr) {
      *gid_index = index;
    }
    return {};
  });
}

int rdmadev_net_remove_address(rdmadev_device* dev, const char* address) {
  return api_call(__func__, {dev, address}, [&]() -> Result<> {
    const PortAddress parsed = RDMADEV_TRY(parse_port_address(address));
    const auto lock = dev->management().lock();
    return RDMADEV_TRY(net::start(*dev))->remove_address(std::bit_cast<net::Gid>(parsed.gid));
  });
}

int rdmadev_net_resolve(rdmadev_device* dev, rdmadev_path* path) {
  return api_call(__func__, {dev, path}, [&]() -> Result<> {
    dev->progress();
    const auto lock = dev->management().lock();
    if (dev->has_failed()) {
      return fail(EIO, "{} has failed: reopen it", dev->info().name);
    }
    net::Net* task = RDMADEV_TRY(net::start(*dev));
    RDMADEV_TRY(task->route(*path));
    const net::Resolution resolution = task->resolve(*path, Clock::now());
    if (resolution == net::Resolution::pending) {
      return fail(EINPROGRESS, "the neighbour has not answered yet");
    }
    if (resolution == net::Resolution::unreachable) {
      const auto peer = std::bit_cast<net::Gid>(path->dgid);
      return fail(EHOSTUNREACH, "{} does not answer: check the address, the link and vlan=",
                  net::to_text(task->host().interface().next_hop(peer).value_or(peer)));
    }
    return {};
  });
}
