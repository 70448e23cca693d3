#include "pmd/qedr/driver/port.hpp"

#include "lib/rdmadev/path_rules.hpp"

namespace rdmadev::qedr {

// The card has no table of addresses: each QP and each datagram carries its own.
Result<> Port::configure(const Settings& settings) {
  constexpr size_t most_gids = 128;
  constexpr uint32_t largest_mtu = 9600;
  if (settings.addresses.size() > most_gids) {
    return fail(EINVAL, "it has room for {} addresses, not {}", most_gids,
                settings.addresses.size());
  }
  for (const rdmadev_gid& address : settings.addresses) {
    gids_.push_back(std::to_array(address.raw));
  }
  roce_version_ = settings.roce_version == 1 ? 1 : 2;
  vlan_ = settings.vlan != 0 ? std::optional{settings.vlan} : std::nullopt;
  ethernet_mtu_ = std::min(settings.ethernet_mtu, largest_mtu);
  path_mtu_ = RDMADEV_TRY(roce_path_mtu(ethernet_mtu_));
  return {};
}

// The port hands a function the frames that match the filters in its own set of them.
Result<> Port::open() {
  namespace reg = hw::reg;
  Registers& registers = card_.registers;
  const Board& board = card_.board;
  if (gids_.empty()) {
    gids_.push_back(wire::link_local_gid(wire::guid_of(board.mac)));
  }
  opened_ = true;
  registers.write(reg::nig_llh_ppfid2pfid_tbl_0 + board.pf / board.ports * sizeof(uint32_t),
                  board.pf);
  RDMADEV_TRY(
      card_.dma.write(reg::nig_llh_func_filter_value,
                      uint64_t{load<Be16>(board.mac.data())} << 32 | load<Be32>(&board.mac[2])));
  registers.write(reg::nig_llh_func_filter_mode, 0);
  registers.write(reg::nig_llh_func_filter_protocol_type, 0);
  registers.write(reg::nig_llh_func_filter_hdr_sel, 0);
  registers.write(reg::nig_llh_func_filter_en, 1);
  registers.write(reg::nig_rx_llh_brb_gate_dntfwd_perpf, 0);
  RDMADEV_TRY(card_.mailbox.tell(hw::MfwCommand::init_phy, 0, board.phy.view().bytes()));
  reported_up_ = link_is_up();
  return {};
}

Result<> Port::close() {
  if (!std::exchange(opened_, false)) {
    return {};
  }
  card_.registers.write(hw::reg::nig_llh_func_filter_en, 0);
  return card_.mailbox.tell(hw::MfwCommand::link_reset, 0, card_.board.phy.view().bytes());
}

bool Port::link_is_up() {
  return !card_.device.has_failed() &&
         card_.registers.read(
             card_.mailbox.section(hw::PublicSection::port, card_.board.mailbox_port),
             hw::PublicPort::link_up) != 0;
}

void Port::look_at_link() {
  if (const bool up = link_is_up(); std::exchange(reported_up_, up) != up) {
    card_.device.report(up ? RDMADEV_EVENT_PORT_ACTIVE : RDMADEV_EVENT_PORT_ERR);
  }
}

rdmadev_port_info Port::query() {
  look_at_link();
  rdmadev_port_info info{.state = reported_up_ ? RDMADEV_PORT_ACTIVE : RDMADEV_PORT_DOWN,
                         .link_layer = RDMADEV_LINK_LAYER_ETHERNET,
                         .active_mtu = path_mtu_,
                         .gid_count = static_cast<uint32_t>(gids_.size()),
                         .roce_version = roce_version_};
  store(info.mac, card_.board.mac);
  return info;
}

Result<> Port::check_family(const rdmadev_path& path) const {
  return roce_version_ == 2 ? check_ip_family(path, gids_[path.sgid_index]) : Result<>{};
}

wire::Addressing Port::addressing(const rdmadev_path& path) const {
  using enum wire::Network;
  const wire::Gid& own = gids_[path.sgid_index];
  return {.network = roce_version_ == 1   ? roce_v1
                     : wire::is_ipv4(own) ? ipv4
                                          : ipv6,
          .source = {own, card_.board.mac},
          .destination = {std::to_array(path.dgid.raw), std::to_array(path.dmac)},
          .vlan = vlan_,
          .service_level = path.sl,
          .traffic_class = path.traffic_class,
          .hop_limit = hop_limit_of(path),
          .flow_label = path.flow_label,
          .udp_source_port = udp_port_of(path.flow_label)};
}

}  // namespace rdmadev::qedr
