#include "pmd/qedr/driver/vport.hpp"

namespace rdmadev::qedr {
namespace {

using hw::EthRamrod;

// A longer frame takes several buffers.
constexpr uint32_t frame_buffer_size = 2048;
constexpr uint32_t frame_receive_buffers = 256;
constexpr uint32_t frame_send_buffers = 128;
constexpr uint16_t drop_everything = hw::rx_mode::ucast_drop_all | hw::rx_mode::mcast_drop_all;

}  // namespace

class Vport::Frames final : public FrameQueue {
 public:
  explicit Frames(Vport& vport) : FrameQueue(vport.card_.device), vport_(vport) {}

  // The vport receives every group.
  Result<> set_groups(std::span<const MacAddress> /*groups*/) override { return {}; }

  Result<> destroy() override {
    return unless_stopped(device, vport_.card_.slow_path.execute(vport_.set_listening(false)));
  }

  bool send(std::span<const uint8_t> frame) override {
    using hw::EthTxBd;
    PacketSendRing& ring = vport_.sends_;
    const uint32_t pieces = divide_up(frame.size(), frame_buffer_size);
    if (pieces > ring.room()) {
      return false;
    }
    for (size_t offset = 0; offset < frame.size(); offset += frame_buffer_size) {
      const size_t bytes = std::min<size_t>(frame_buffer_size, frame.size() - offset);
      std::memcpy(ring.next_buffer(), &frame[offset], bytes);
      const auto descriptor = ring.add<EthTxBd>(bytes);
      if (offset == 0) {
        descriptor.set(EthTxBd::start_bd, true)
            .set(EthTxBd::nbds, pieces)
            .set(EthTxBd::pkt_len, frame.size());
      }
    }
    ring.ring();
    return true;
  }

  std::span<const uint8_t> receive() override {
    using hw::EthRxCqe;
    PacketReceiveRing& ring = vport_.receives_;
    frame_.clear();
    const std::byte* const entry = ring.take_completion();
    if (entry == nullptr) {
      return {};
    }
    const ConstView<EthRxCqe> cqe{entry};
    const bool regular = cqe.get<hw::EthCqeType>(EthRxCqe::type) == hw::EthCqeType::regular;
    const size_t length = cqe.get(EthRxCqe::pkt_len);
    size_t start = cqe.get(EthRxCqe::placement_offset);
    size_t size = std::min<size_t>(cqe.get(EthRxCqe::len_on_first_bd), frame_buffer_size - start);
    for (uint32_t pieces = regular ? cqe.get(EthRxCqe::bd_num) : 0; pieces != 0; --pieces) {
      const auto* const piece = reinterpret_cast<const uint8_t*>(ring.take_buffer()) + start;
      frame_.insert(frame_.end(), piece, piece + std::min(size, length - frame_.size()));
      start = 0;
      size = frame_buffer_size;
    }
    ring.give_back();
    return frame_;
  }

 private:
  Vport& vport_;
  reserve::Vector<uint8_t> frame_;
};

Ramrod Vport::vport_start() const {
  using hw::VportStart;
  Record<VportStart> start;
  start.view()
      .set(VportStart::vport_id, card_.board.vports.first)
      .set(VportStart::sw_fid, card_.board.pf)
      .set(VportStart::mtu, port_.ethernet_mtu())
      .set(VportStart::drop_ttl0_en, true)
      .set(VportStart::rx_mode, drop_everything)
      .set(VportStart::untagged, true);
  return {EthRamrod::vport_start, connection::slow_path, start};
}

Ramrod Vport::receive_start() const {
  using hw::EthRxStart;
  const StatusIndex status = card_.status_blocks.ethernet_receives();
  Record<EthRxStart> start;
  start.view()
      .set(EthRxStart::rx_queue_id, card_.board.ethernet_queues.first)
      .set(EthRxStart::vport_id, card_.board.vports.first)
      .set(EthRxStart::stats_counter_id, card_.board.vports.first)
      .set(EthRxStart::sb_id, status.block)
      .set(EthRxStart::sb_index, status.index)
      .set(EthRxStart::complete_event_flg, true)
      .set(EthRxStart::bd_max_bytes, frame_buffer_size)
      .set(EthRxStart::bd_base, receives_.first_descriptors())
      .set(EthRxStart::cqe_pbl_addr, receives_.completions().page_list())
      .set(EthRxStart::num_of_pbl_pages, receives_.completions().pages());
  return {EthRamrod::rx_queue_start, connection::ethernet_receive, start};
}

Ramrod Vport::send_start() const {
  using hw::EthTxStart;
  const StatusIndex status = card_.status_blocks.ethernet_sends();
  Record<EthTxStart> start;
  start.view()
      .set(EthTxStart::queue_zone_id, card_.board.ethernet_queues.first)
      .set(EthTxStart::same_as_last_id, card_.board.ethernet_queues.first)
      .set(EthTxStart::vport_id, card_.board.vports.first)
      .set(EthTxStart::stats_counter_id, card_.board.vports.first)
      .set(EthTxStart::sb_id, status.block)
      .set(EthTxStart::sb_index, status.index)
      .set(EthTxStart::qm_pq_id, number_of(PhysicalQueue::ethernet, card_.board))
      .set(EthTxStart::pbl_base_addr, sends_.descriptors().page_list())
      .set(EthTxStart::pbl_size, sends_.descriptors().pages());
  return {EthRamrod::tx_queue_start, connection::ethernet_send, start};
}

Ramrod Vport::add_filter(hw::FilterType type) const {
  using hw::FilterCommand;
  using hw::FiltersUpdate;
  const wire::Mac& mac = card_.board.mac;
  Record<FiltersUpdate> update;
  const auto filter = update.view()
                          .set(FiltersUpdate::rx, true)
                          .set(FiltersUpdate::tx, true)
                          .set(FiltersUpdate::cmd_cnt, 1)
                          .at(FiltersUpdate::filter_cmds)
                          .set(FilterCommand::type, type)
                          .set(FilterCommand::action, hw::FilterAction::add)
                          .set(FilterCommand::vport_id, card_.board.vports.first);
  if (type == hw::FilterType::mac) {
    filter.set(FilterCommand::mac_msb, load<Be16>(mac.data()).value())
        .set(FilterCommand::mac_mid, load<Be16>(&mac[2]).value())
        .set(FilterCommand::mac_lsb, load<Be16>(&mac[4]).value());
  } else {
    filter.set(FilterCommand::vlan_id, port_.own().vlan.value_or(0));
  }
  return {EthRamrod::filters_update, connection::slow_path, update};
}

Ramrod Vport::set_active(bool active) const {
  using hw::VportUpdate;
  Record<VportUpdate> update;
  update.view()
      .set(VportUpdate::vport_id, card_.board.vports.first)
      .set(VportUpdate::update_rx_active_flg, true)
      .set(VportUpdate::rx_active_flg, active)
      .set(VportUpdate::update_tx_active_flg, true)
      .set(VportUpdate::tx_active_flg, active);
  return {EthRamrod::vport_update, connection::slow_path, update};
}

// The multicast filter is only a hash, so the host must sort the groups out anyway.
Ramrod Vport::set_listening(bool listening) const {
  using hw::VportUpdate;
  Record<VportUpdate> update;
  update.view()
      .set(VportUpdate::vport_id, card_.board.vports.first)
      .set(VportUpdate::update_tx_mode_flg, true)
      .set(VportUpdate::tx_mode, hw::tx_mode::bcast_accept_all)
      .set(VportUpdate::update_rx_mode_flg, true)
      .set(VportUpdate::rx_mode, listening
                                     ? hw::rx_mode::mcast_accept_all | hw::rx_mode::bcast_accept_all
                                     : drop_everything);
  return {EthRamrod::vport_update, connection::slow_path, update};
}

Result<> Vport::step(Ramrod doing, Ramrod undoing) {
  RDMADEV_TRY(card_.slow_path.execute(std::move(doing)));
  undo_.insert(undo_.begin(), std::move(undoing));
  return {};
}

// The ramrods come in the order of Linux's qede_start_queues().
Result<> Vport::start() {
  const Board& board = card_.board;
  RDMADEV_TRY(receives_.allocate(card_.device,
                                 {.descriptor_size = sizeof(Iova),
                                  .buffer_size = frame_buffer_size,
                                  .buffers = frame_receive_buffers,
                                  .producers = hw::eth_rx_producers(board.ethernet_queues.first)},
                                 card_.status_blocks.ethernet_receives()));
  RDMADEV_TRY(sends_.allocate(card_.device.memory(), frame_buffer_size, frame_send_buffers,
                              card_.status_blocks.ethernet_sends()));
  Record<hw::VportStop> vport_stop;
  vport_stop.view().set(hw::VportStop::vport_id, board.vports.first);
  Record<hw::EthRxStop> receive_stop;
  receive_stop.view()
      .set(hw::EthRxStop::rx_queue_id, board.ethernet_queues.first)
      .set(hw::EthRxStop::vport_id, board.vports.first)
      .set(hw::EthRxStop::complete_event_flg, true);

  RDMADEV_TRY(step(vport_start(), {EthRamrod::vport_stop, connection::slow_path, vport_stop}));
  RDMADEV_TRY(step(receive_start(),
                   {EthRamrod::rx_queue_stop, connection::ethernet_receive, receive_stop}));
  receives_.give_back();
  RDMADEV_TRY(step(send_start(), {EthRamrod::tx_queue_stop, connection::ethernet_send}));
  RDMADEV_TRY(step(set_active(true), set_active(false)));
  // Stopping the vport drops its filters.
  RDMADEV_TRY(card_.slow_path.execute(add_filter(hw::FilterType::mac)));
  return port_.own().vlan ? card_.slow_path.execute(add_filter(hw::FilterType::vlan)) : Result<>{};
}

Result<> Vport::stop() {
  if (!undo_.empty()) {
    sends_.drain(card_.device);
  }
  return card_.slow_path.execute(std::exchange(undo_, {}));
}

Result<std::unique_ptr<FrameQueue>> Vport::open_frames() {
  auto frames = std::make_unique<Frames>(*this);
  RDMADEV_TRY(card_.slow_path.execute(set_listening(true)));
  return frames;
}

}  // namespace rdmadev::qedr
