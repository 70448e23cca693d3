#include "pmd/qedr/emu/ethernet.hpp"

namespace rdmadev::qedr::emu {
namespace {

using hw::EthRamrod;
using hw::EthTxBd;

uint32_t count_eth_descriptors(const TransmitRing::Descriptor& first) {
  const ConstView<EthTxBd> descriptor{first.data()};
  return descriptor.get(EthTxBd::start_bd) * descriptor.get(EthTxBd::nbds);
}

Result<TransmitRing::Outgoing> finish_frame(std::span<const TransmitRing::Descriptor> descriptors,
                                            offloads::Frame bytes) {
  const ConstView<EthTxBd> first{descriptors.front().data()};
  TransmitRing::Outgoing outgoing;
  if (!first.get<bool>(EthTxBd::lso)) {
    if (first.get(EthTxBd::pkt_len) != bytes.size()) {
      return fail(EINVAL, "pkt_len is not the length of its parts");
    }
    outgoing.frames.push_back(std::move(bytes));
  } else if (descriptors.size() >= 3) {
    // The third has the segment size where the first has the VLAN.
    const uint32_t mss = ConstView<EthTxBd>{descriptors[2].data()}.get(EthTxBd::vlan);
    outgoing.frames = offloads::segment(bytes, std::max(mss, 1U));
  }
  for (offloads::Frame& frame : outgoing.frames) {
    offloads::fill_checksums(frame, first.get<bool>(EthTxBd::ip_csum),
                             first.get<bool>(EthTxBd::l4_csum));
    if (first.get<bool>(EthTxBd::vlan_insertion)) {
      offloads::insert_vlan(frame, first.get(EthTxBd::vlan));
    }
  }
  return outgoing;
}

}  // namespace

Result<> Ethernet::execute(Ramrod& ramrod) {
  const EthRamrod command{ramrod.command};
  if (!vport_) {
    return command == EthRamrod::vport_start ? start_vport(ramrod)
                                             : fail(EINVAL, "the vport is not started");
  }
  switch (command) {
    case EthRamrod::vport_start:
      return fail(EOPNOTSUPP, "the emulator has one vport");
    case EthRamrod::vport_update:
      return update_vport(ramrod, *vport_);
    case EthRamrod::vport_stop:
      RDMADEV_TRY(ramrod.input<hw::VportStop>());
      if (!receive_queues_.empty() || !transmit_queues_.empty()) {
        return fail(EBUSY, "the vport still has a queue");
      }
      vport_.reset();
      return {};
    case EthRamrod::filters_update:
      return update_filters(ramrod, *vport_);
    case EthRamrod::rx_queue_start:
      return start_receive(ramrod);
    case EthRamrod::rx_queue_stop:
      return stop_receive(ramrod);
    case EthRamrod::tx_queue_start:
      return start_transmit(ramrod);
    case EthRamrod::tx_queue_stop:
      return transmit_queues_.erase(ramrod.cid) != 0 ? Result<>{}
                                                     : fail(ENOENT, "there is no such queue");
    default:
      return unknown_ramrod();
  }
}

Result<> Ethernet::start_vport(const Ramrod& ramrod) {
  using hw::VportStart;
  const auto record = RDMADEV_TRY(ramrod.input<VportStart>());
  const auto request = record.view();
  vport_ = Vport{.mtu = request.get(VportStart::mtu),
                 .rx_mode = request.get(VportStart::rx_mode),
                 // This aligns the IP header.
                 .placement_offset = request.get<bool>(VportStart::zero_placement_offset) ? 0U : 2U,
                 .strips_vlan = request.get<bool>(VportStart::inner_vlan_removal_en)};
  return {};
}

Result<> Ethernet::update_vport(const Ramrod& ramrod, Vport& vport) {
  using hw::VportUpdate;
  const auto record = RDMADEV_TRY(ramrod.input<VportUpdate>());
  const auto request = record.view();
  const auto take = [&]<class T>(auto flag, auto field, T& value) {
    value = request.get(flag) != 0 ? request.get<T>(field) : value;
  };
  take(VportUpdate::update_rx_active_flg, VportUpdate::rx_active_flg, vport.receives);
  take(VportUpdate::update_rx_mode_flg, VportUpdate::rx_mode, vport.rx_mode);
  take(VportUpdate::update_mtu_flg, VportUpdate::mtu, vport.mtu);
  take(VportUpdate::update_inner_vlan_removal_en_flg, VportUpdate::inner_vlan_removal_en,
       vport.strips_vlan);
  if (request.get<bool>(VportUpdate::update_approx_mcast_flg)) {
    vport.multicast_bins =
        load<std::array<uint8_t, 32>>(request.at(VportUpdate::approx_mcast).data());
  }
  return {};
}

Result<> Ethernet::update_filters(const Ramrod& ramrod, Vport& vport) {
  using hw::FilterCommand, hw::FiltersUpdate;
  const auto record = RDMADEV_TRY(ramrod.input<FiltersUpdate>());
  const uint32_t count = record.view().get(FiltersUpdate::cmd_cnt);
  if (count > hw::max_filter_commands) {
    return fail(EINVAL, "it has too many commands");
  }
  for (uint32_t index = 0; index < count; ++index) {
    const auto command = record.view().at(FiltersUpdate::filter_cmds[index]);
    if (command.get<hw::FilterType>(FilterCommand::type) != hw::FilterType::mac) {
      continue;
    }
    const auto mac = std::bit_cast<wire::Mac>(
        std::array<Be16, 3>{command.get<uint16_t>(FilterCommand::mac_msb),
                            command.get<uint16_t>(FilterCommand::mac_mid),
                            command.get<uint16_t>(FilterCommand::mac_lsb)});
    const auto action = command.get<hw::FilterAction>(FilterCommand::action);
    if (action == hw::FilterAction::add) {
      vport.macs.insert(mac);
    } else if (action == hw::FilterAction::remove) {
      vport.macs.erase(mac);
    } else {
      vport.macs.clear();
    }
  }
  return {};
}

Result<> Ethernet::start_receive(const Ramrod& ramrod) {
  using hw::EthRxStart;
  constexpr uint32_t least_buffer = 64;
  const auto record = RDMADEV_TRY(ramrod.input<EthRxStart>());
  const auto request = record.view();
  const auto rings =
      RDMADEV_TRY(ReceiveRings::create(card_, request, sizeof(uint64_t),
                                       hw::eth_rx_producers(request.get(EthRxStart::rx_queue_id))));
  const uint32_t buffer_size = request.get(EthRxStart::bd_max_bytes);
  if (buffer_size < least_buffer ||
      !receive_queues_.try_emplace(ramrod.cid, ReceiveQueue{rings, buffer_size}).second) {
    return fail(EINVAL, "its buffers are too small, or the context has a queue already");
  }
  return {};
}

Result<> Ethernet::stop_receive(Ramrod& ramrod) {
  using hw::EthRxStop, hw::EthSlowPathCqe;
  const auto record = RDMADEV_TRY(ramrod.input<EthRxStop>());
  auto queue = receive_queues_.extract(ramrod.cid);
  if (!queue) {
    return fail(ENOENT, "there is no such queue");
  }
  ramrod.completes_with_event = record.view().get<bool>(EthRxStop::complete_event_flg);
  if (record.view().get<bool>(EthRxStop::complete_cqe_flg)) {
    Record<EthSlowPathCqe> cqe;
    cqe.view()
        .set(EthSlowPathCqe::type, hw::EthCqeType::slow_path)
        .set(EthSlowPathCqe::ramrod_cmd_id, ramrod.command)
        .set(EthSlowPathCqe::echo, ramrod.echo);
    queue.mapped().rings.complete(cqe.view().bytes());
  }
  return {};
}

Result<> Ethernet::start_transmit(const Ramrod& ramrod) {
  const auto record = RDMADEV_TRY(ramrod.input<hw::EthTxStart>());
  auto ring = RDMADEV_TRY(
      TransmitRing::create(card_, record.view(), {count_eth_descriptors, finish_frame}));
  if (!transmit_queues_.try_emplace(ramrod.cid, std::move(ring)).second) {
    return fail(EEXIST, "the context has a queue already");
  }
  return {};
}

bool Ethernet::ring(uint16_t cid, uint16_t producer) {
  const auto queue = transmit_queues_.find(cid);
  if (queue == transmit_queues_.end()) {
    return false;
  }
  queue->second.ring(producer);
  busy_ = true;
  return true;
}

bool Ethernet::transmit_from_each() {
  bool sent = false;
  busy_ = false;
  for (auto& [cid, queue] : transmit_queues_) {
    sent |= queue.transmit();
    busy_ |= queue.has_frames();
  }
  return sent;
}

bool Ethernet::Vport::accepts(const wire::Mac& destination) const {
  const auto has = [&](uint32_t bits) { return (rx_mode & bits) != 0; };
  if ((destination[0] & 1) == 0) {
    return !has(hw::rx_mode::ucast_drop_all) &&
           (has(hw::rx_mode::ucast_accept_all | hw::rx_mode::ucast_accept_unmatched) ||
            macs.contains(destination));
  }
  if (std::ranges::count(destination, 0xff) == std::ssize(destination)) {
    return has(hw::rx_mode::bcast_accept_all);
  }
  const uint8_t bin = hw::multicast_bin(destination);
  return !has(hw::rx_mode::mcast_drop_all) &&
         (has(hw::rx_mode::mcast_accept_all) || (multicast_bins[bin / 8] >> bin % 8 & 1) != 0);
}

// All goes to the first queue, and the host is left to check the sums.
void Ethernet::receive(std::span<const std::byte> arrived) {
  using hw::EthRxCqe;
  constexpr size_t tagged_header_size = offloads::ethernet_header_size + 4;
  const offloads::FrameHeaders headers{arrived};
  if (!vport_ || !vport_->receives || receive_queues_.empty() ||
      arrived.size() > vport_->mtu + tagged_header_size || !vport_->accepts(headers.destination)) {
    return;
  }
  auto& [rings, buffer_size] = receive_queues_.begin()->second;
  offloads::Frame frame{arrived.begin(), arrived.end()};
  const auto tag = vport_->strips_vlan ? offloads::strip_vlan(frame) : std::nullopt;
  const uint32_t offset = vport_->placement_offset;
  const uint32_t buffers = divide_up(offset + frame.size(), buffer_size);
  if (!rings.has_room(buffers)) {
    return;
  }
  for (size_t done = 0, skipped = offset; done < frame.size(); skipped = 0) {
    const size_t size = std::min(frame.size() - done, buffer_size - skipped);
    const Iova buffer{rings.take_buffer().view().get(hw::Ll2RxBd::addr) + skipped};
    if (!card_.dma.write(buffer, std::span{frame}.subspan(done, size))) {
      complain(card_.log, "a receive buffer: it cannot be written");
    }
    done += size;
  }
  Record<EthRxCqe> cqe;
  cqe.view()
      .set(EthRxCqe::type, hw::EthCqeType::regular)
      .set(EthRxCqe::pkt_len, frame.size())
      .set(EthRxCqe::tag8021qexist, tag.has_value())
      .set(EthRxCqe::vlan_tag, tag.value_or(0))
      .set(EthRxCqe::len_on_first_bd, std::min<size_t>(frame.size(), buffer_size - offset))
      .set(EthRxCqe::placement_offset, offset)
      .set(EthRxCqe::bd_num, buffers);
  rings.complete(cqe.view().bytes());
}

}  // namespace rdmadev::qedr::emu
