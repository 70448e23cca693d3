#include "lib/emu/port.hpp"

#include <rte_ether.h>

#include <climits>
#include <random>

#include "lib/base/mac_key.hpp"
#include "lib/common/quantity.hpp"
#include "lib/emu/fabric/member_file.hpp"
#include "lib/emu/link/tx_queue.hpp"
#include "lib/wire/headers.hpp"

namespace rdmadev::emu {
namespace {

// The link to the outside, if any, and the addresses that suit it.
struct Attachment {
  Links links;
  std::optional<wire::Mac> mac;
  uint16_t lid = 1;
  uint32_t mtu = Port::max_mtu;
};

Links only(std::unique_ptr<Link> link) {
  Links links;
  links.push_back(std::move(link));
  return links;
}

Result<Attachment> attach_to_fabric(DeviceArgs& args, const std::string& folder,
                                    LinkLayer link_layer) {
  const std::string end = RDMADEV_TRY(args.take("end")).value_or("any");
  const auto wanted = parse_number<unsigned>(end);
  if (end != "any" && (!wanted || *wanted >= fabric::most_members)) {
    return fail(EINVAL, "{}: end={} must be any, or a number below {}", args.name(), end,
                fabric::most_members);
  }
  CableEnd joined = RDMADEV_TRY(join_fabric(folder, link_layer == LinkLayer::infiniband, wanted));
  const auto number = static_cast<uint8_t>(joined.side + 1);
  // A device that takes another's place has its MAC and GUID too, which the others have learnt.
  return Attachment{only(std::move(joined.link)), wire::Mac{0x02, 0, 192, 0, 2, number}, number};
}

Result<Attachment> attach(DeviceArgs& args, LinkLayer link_layer, unsigned engines) {
  constexpr uint64_t no_descriptor = UINT64_MAX;
  const auto port = RDMADEV_TRY(args.take("port"));
  const auto cable = RDMADEV_TRY(args.take("cable"));
  const uint64_t descriptor = RDMADEV_TRY(args.take_number("fd", no_descriptor, INT_MAX));
  const auto fabric = RDMADEV_TRY(args.take("fabric"));
  if (port.has_value() + cable.has_value() + fabric.has_value() + (descriptor != no_descriptor) >
      1) {
    return fail(EINVAL, "{}: give only one of port=, cable=, fabric= and fd=", args.name());
  }
  if (port) {
    EthdevLinks ethdev = RDMADEV_TRY(open_ethdev_links(*port, engines));
    return Attachment{.links = std::move(ethdev.queues), .mac = ethdev.mac, .mtu = ethdev.mtu};
  }
  if (engines > 1 && (cable || fabric || descriptor != no_descriptor)) {
    return fail(EINVAL, "{}: engines= needs a link with queues, which only port= gives",
                args.name());
  }
  if (fabric) {
    return attach_to_fabric(args, *fabric, link_layer);
  }
  if (cable) {
    CableEnd end = RDMADEV_TRY(plug_cable(*cable));
    return Attachment{.links = only(std::move(end.link)),
                      .lid = static_cast<uint16_t>(1 + end.side)};
  }
  if (descriptor != no_descriptor) {
    return Attachment{.links = only(RDMADEV_TRY(open_socket_link(static_cast<int>(descriptor))))};
  }
  return Attachment{};
}

wire::Mac random_mac() {
  std::random_device random;
  wire::Mac mac;
  std::ranges::generate(mac, std::ref(random));
  mac[0] = 0x02;  // unicast, locally administered
  return mac;
}

Result<Faults> take_faults(DeviceArgs& args, Faults faults) {
  faults.drop = RDMADEV_TRY(args.take_probability("drop", faults.drop));
  faults.duplicate = RDMADEV_TRY(args.take_probability("dup", faults.duplicate));
  faults.reorder = RDMADEV_TRY(args.take_probability("reorder", faults.reorder));
  faults.corrupt = RDMADEV_TRY(args.take_probability("corrupt", faults.corrupt));
  faults.seed = RDMADEV_TRY(args.take_number("seed", faults.seed, UINT64_MAX));
  return faults;
}

Result<bool> take_offloads(DeviceArgs& args, bool is_on) {
  // The first choice is the default.
  return RDMADEV_TRY(is_on ? args.take_choice("offloads", {"on", "off"})
                           : args.take_choice("offloads", {"off", "on"})) == "on";
}

Result<std::shared_ptr<CaptureFile>> start_capture(DeviceArgs& args, const std::string& path,
                                                   LinkLayer link_layer) {
  if (path == "off") {
    return nullptr;
  }
  return create_capture_file(
      args, path,
      link_layer == LinkLayer::infiniband ? CaptureFormat::infiniband : CaptureFormat::ethernet);
}

void apply_conditions(TxQueues& tx_queues, const LinkConditions& conditions) {
  // The capture sits nearer the wire, so it shows what the faults did.
  const auto equip = [&](std::unique_ptr<Link> link, Captured captured) {
    link->allow_offloads(conditions.offloads && !conditions.capture && !conditions.faults.any());
    if (conditions.capture) {
      link = add_capture(std::move(link), conditions.capture, captured);
    }
    return conditions.faults.any() ? add_faults(std::move(link), conditions.faults)
                                   : std::move(link);
  };
  tx_queues.external.replace_filters([&](std::unique_ptr<Link> link) {
    link->set_signal(!conditions.unplugged);
    return conditions.unplugged ? unplug(std::move(link))
                                : equip(std::move(link), Captured::sent_and_received);
  });
  tx_queues.loopback.replace_filters(
      [&](std::unique_ptr<Link> link) { return equip(std::move(link), Captured::sent); });
  tx_queues.conditions = conditions;
}

}  // namespace

Result<std::unique_ptr<Port>> Port::open(DeviceArgs& args, Engines engines) {
  const LinkLayer link_layer = RDMADEV_TRY(args.take_choice("link", {"eth", "ib"})) == "ib"
                                   ? LinkLayer::infiniband
                                   : LinkLayer::ethernet;
  // A subnet manager changes an InfiniBand port from within a step.
  if (engines.count > 1 && link_layer != LinkLayer::ethernet) {
    return fail(EINVAL, "{}: engines= needs link=eth", args.name());
  }
  const auto mac = RDMADEV_TRY(take_mac(args));
  const Faults faults = RDMADEV_TRY(take_faults(args, {}));
  const bool offloads = RDMADEV_TRY(take_offloads(args, true));
  const std::string capture = RDMADEV_TRY(args.take("capture")).value_or("off");
  Attachment attachment = RDMADEV_TRY(attach(args, link_layer, engines.count));
  const uint64_t lid = RDMADEV_TRY(args.take_number("lid", attachment.lid, wire::max_unicast_lid));

  const LinkConditions conditions{.faults = faults,
                                  .capture = RDMADEV_TRY(start_capture(args, capture, link_layer)),
                                  .offloads = offloads};
  Links externals = steer(std::move(attachment.links), engines);
  externals.resize(engines.count);
  Links loopbacks(engines.count);
  std::ranges::generate(loopbacks, make_loopback_link);
  loopbacks = steer(std::move(loopbacks), engines);
  std::vector<TxQueues> tx_queues;
  for (unsigned engine = 0; engine < engines.count; ++engine) {
    tx_queues.push_back(
        {TxQueue{std::move(externals[engine])}, TxQueue{std::move(loopbacks[engine])}});
    apply_conditions(tx_queues.back(), conditions);
  }
  auto port = std::make_unique<Port>(std::move(tx_queues), engines, link_layer,
                                     mac.value_or(attachment.mac.value_or(random_mac())), lid);
  port->largest_mtu_ = std::min(attachment.mtu, max_mtu);
  return port;
}

Result<> Port::adjust(DeviceArgs& settings) {
  LinkConditions conditions = tx_queues_.front().conditions;
  conditions.faults = RDMADEV_TRY(take_faults(settings, conditions.faults));
  conditions.offloads = RDMADEV_TRY(take_offloads(settings, conditions.offloads));
  const auto capture = RDMADEV_TRY(settings.take("capture"));
  // The first choice is the default.
  conditions.unplugged =
      RDMADEV_TRY(conditions.unplugged ? settings.take_choice("carrier", {"down", "up"})
                                       : settings.take_choice("carrier", {"up", "down"})) == "down";
  RDMADEV_TRY(settings.check_all_taken());
  if (conditions.unplugged && tx_queues_.front().external.link() == nullptr) {
    return fail(EINVAL,
                "{} has no cable to pull: open it with cable=, port= or fd=", settings.name());
  }
  if (capture) {
    conditions.capture = RDMADEV_TRY(start_capture(settings, *capture, link_layer_));
  }
  for (TxQueues& tx_queues : tx_queues_) {
    apply_conditions(tx_queues, conditions);
  }
  settings.accept();
  poll_carrier();
  return {};
}

Port::Port(std::vector<TxQueues> tx_queues, Engines engines, LinkLayer link_layer,
           const wire::Mac& mac, uint16_t lid)
    : tx_queues_(std::move(tx_queues)),
      engines_(engines),
      link_layer_(link_layer),
      mac_(mac),
      first_lid_(lid) {
  addresses_.reserve(address_table_size);  // so that setting an address cannot fail
  reset();
}

Port::~Port() = default;

void Port::reset() {
  const bool infiniband = link_layer_ == LinkLayer::infiniband;
  mtu_ = infiniband ? wire::max_payload : RTE_ETHER_MTU;
  for (TxQueues& tx_queues : tx_queues_) {
    tx_queues.counters = {};
  }
  addresses_.clear();
  macs_.clear();
  set_lid(first_lid_);
  if (infiniband) {
    set_address(0, LocalAddress{.gid = wire::link_local_gid(guid())});
  }
  set_enabled(true);
}

void Port::set_lid(uint16_t lid) {
  lid_ = lid;
  note_new_address();
}

void Port::set_address(unsigned index, const std::optional<LocalAddress>& address) {
  if (index < address_table_size) {
    addresses_.resize(std::max<size_t>(addresses_.size(), index + 1));
    addresses_[index] = address;
    note_new_address();
  }
}

void Port::set_macs(std::vector<wire::Mac> macs) {
  macs_ = std::move(macs);
  note_new_address();
}

void Port::note_new_address() {
  ++address_epoch_;
  tell_link();
}

void Port::tell_link() const {
  Link* const link = tx_queues_.front().external.link();
  if (link == nullptr) {
    return;
  }
  const PortCounters& counts = tx_queues_.front().counters;
  PortStatus status{.addresses = {.macs = {wire::number_of(mac_)}, .lid = lid_, .lmc = subnet.lmc},
                    .retries = counts.retries,
                    .errors = counts.errors};
  const auto add = []<class T>(std::array<T, 4>& list, const T& value) {
    const auto place =
        std::ranges::find_if(list, [&](const T& entry) { return entry == value || entry == T{}; });
    if (place != list.end()) {
      *place = value;
    }
  };
  for (const wire::Mac& mac : macs_) {
    add(status.addresses.macs, wire::number_of(mac));
  }
  for (const std::optional<LocalAddress>& address : addresses_) {
    if (address) {
      add(status.addresses.macs, wire::number_of(address->mac));
      add(status.addresses.gids, address->gid);
    }
  }
  link->follow_port(status);
}

bool Port::has_mac(const wire::Mac& mac) const { return std::ranges::count(macs_, mac) != 0; }

void Port::set_enabled(bool enabled) {
  const bool was_up = link_up();
  enabled_ = enabled;
  for (TxQueues& tx_queues : tx_queues_) {
    tx_queues.external.set_open(enabled);
  }
  note_carrier(was_up);
}

void Port::note_carrier(bool was_up) {
  Link* const link = tx_queues_.front().external.link();
  carrier_ = link == nullptr || link->carrier();
  tell_link();
  if (link_up() != was_up && link_handler_) {
    link_handler_(link_up());
  }
}

bool Port::send_raw(std::span<const std::byte> frame, bool loop_back) {
  return send(frame, loop_back, tx_queues_.front().counters.raw_sent);
}

bool Port::send_packet(std::span<const std::byte> frame, bool loop_back) {
  return send(frame, loop_back, tx_queues_.front().counters.rdma_sent);
}

bool Port::send(std::span<const std::byte> frame, bool loop_back, TrafficCount& count) {
  if (frame.size() < sizeof(wire::EthernetHeader) || frame.size() > max_frame_size ||
      (!loop_back && !admit(frame.size(), tx_queues_.front().counters))) {
    return true;
  }
  TxQueue& tx_queue = loop_back ? tx_queues_.front().loopback : tx_queues_.front().external;
  std::byte* const room =
      tx_queue.claim({link_layer_ == LinkLayer::infiniband
                          ? load<wire::Lrh>(frame.data()).destination.value()
                          : wire::number_of(load<wire::EthernetHeader>(frame.data()).destination),
                      true});
  if (room == nullptr) {
    return false;
  }
  std::ranges::copy(frame, room);
  tx_queue.commit(frame.size());
  count.add(frame.size());
  return true;
}

const PortCounters& Port::counters() const {
  PortCounters& all = tx_queues_.front().counters;
  for (TxQueues& other : std::span{tx_queues_}.subspan(1)) {
    all = combine_counters(all, std::exchange(other.counters, {}), std::plus{});
  }
  return all;
}

bool Port::set_wakeups(bool on) {
  Link* const link = tx_queues_.front().external.link();
  return link == nullptr || link->set_wakeups(on);
}

int Port::wake_descriptor() const {
  const Link* link = tx_queues_.front().external.link();
  return link != nullptr ? link->descriptor() : -1;
}

}  // namespace rdmadev::emu
