#include "pmd/qedr/driver/port.hpp"

namespace rdmadev::qedr {

// The card has no table of addresses: each QP and each datagram carries its own.
Result<> Port::configure(const Settings& settings) {
  constexpr size_t most_gids = 128;
  constexpr uint32_t largest_mtu = 9600;
  own_ = RDMADEV_TRY(PortAddresses::for_roce(settings, settings.roce_version == 1 ? 1 : 2,
                                             card_.board.mac, most_gids));
  ethernet_mtu_ = std::min(settings.ethernet_mtu, largest_mtu);
  path_mtu_ = RDMADEV_TRY(roce_path_mtu(ethernet_mtu_));
  return {};
}

// The port hands a function the frames that match the filters in its own set of them. See Linux's
// qed_llh_hw_init_pf(), qed_hw_start_fastpath() and qed_mcp_set_link().
Result<> Port::open() {
  namespace reg = hw::reg;
  Registers& registers = card_.registers;
  const Board& board = card_.board;
  opened_ = true;
  registers.write(reg::nig_llh_ppfid2pfid_tbl_0 + board.pf / board.ports * sizeof(uint32_t),
                  board.pf);
  RDMADEV_TRY(card_.dma.write(reg::nig_llh_func_filter_value, wire::number_of(board.mac)));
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

uint32_t Port::speed_mbps() {
  // By hw::LinkSpeed. 1 is 1 Gb/s at half duplex.
  constexpr std::array<uint32_t, 16> gigabits{0, 1, 1, 10, 20, 40, 50, 100, 25};
  return 1000 * gigabits[card_.registers.read(
                    card_.mailbox.section(hw::PublicSection::port, card_.board.mailbox_port),
                    hw::PublicPort::link_speed)];
}

void Port::look_at_link() {
  if (const bool up = link_is_up(); std::exchange(reported_up_, up) != up) {
    card_.device.report(up ? RDMADEV_EVENT_PORT_ACTIVE : RDMADEV_EVENT_PORT_ERR);
  }
}

rdmadev_port_info Port::query() {
  look_at_link();
  return own_.describe_roce(reported_up_, path_mtu_);
}

}  // namespace rdmadev::qedr
