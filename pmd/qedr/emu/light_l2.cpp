#include "pmd/qedr/emu/light_l2.hpp"

#include "lib/wire/icrc.hpp"

namespace rdmadev::qedr::emu {
namespace {

using hw::Ll2TxBd;

uint32_t count_ll2_descriptors(const TransmitRing::Descriptor& first) {
  const ConstView<Ll2TxBd> descriptor{first.data()};
  return descriptor.get(Ll2TxBd::start_bd) * descriptor.get(Ll2TxBd::nbds);
}

Result<TransmitRing::Outgoing> finish_packet(std::span<const TransmitRing::Descriptor> descriptors,
                                             offloads::Frame frame) {
  const ConstView<Ll2TxBd> first{descriptors.front().data()};
  frame.resize(frame.size() + wire::icrc_size);
  offloads::fill_checksums(frame, first.get<bool>(Ll2TxBd::ip_csum), false);
  std::byte* const icrc = &frame[frame.size() - wire::icrc_size];
  wire::Packet packet;
  if (wire::parse_ethernet(frame, packet) != wire::Parsed::packet || packet.icrc != icrc ||
      first.get<bool>(Ll2TxBd::roce_flav) == (packet.network == wire::Network::roce_v1)) {
    return fail(EINVAL, "its headers are malformed, give another length, or are not of roce_flav");
  }
  store(icrc, wire::icrc.compute(packet.network,
                                 {packet.network_header - sizeof(wire::Lrh), packet.icrc}));
  const auto destination = first.get<hw::Ll2TxDestination>(Ll2TxBd::tx_dst);
  TransmitRing::Outgoing outgoing{.is_roce = true,
                                  .loops_back = destination == hw::Ll2TxDestination::lb};
  if (destination != hw::Ll2TxDestination::drop) {
    outgoing.frames.push_back(std::move(frame));
  }
  return outgoing;
}

}  // namespace

Result<> LightL2::execute(const Ramrod& ramrod) {
  const auto stop = [](auto& queue) -> Result<> {
    if (!queue) {
      return fail(ENOENT, "the queue is not started");
    }
    queue.reset();
    return {};
  };
  switch (hw::CoreRamrod{ramrod.command}) {
    case hw::CoreRamrod::rx_queue_start:
      return start_receive(ramrod);
    case hw::CoreRamrod::tx_queue_start:
      return start_transmit(ramrod);
    case hw::CoreRamrod::rx_queue_stop:
      RDMADEV_TRY(ramrod.input<hw::Ll2RxStop>());
      return stop(receive_);
    case hw::CoreRamrod::tx_queue_stop:
      return stop(transmit_);
    default:
      return unknown_ramrod();
  }
}

Result<> LightL2::start_receive(const Ramrod& ramrod) {
  using hw::Ll2RxStart;
  const auto record = RDMADEV_TRY(ramrod.input<Ll2RxStart>());
  const auto request = record.view();
  const uint32_t queue = request.get(Ll2RxStart::queue_id);
  if (receive_ || !request.get<bool>(Ll2RxStart::gsi_offload_flag) || queue >= hw::ll2_ram_queues) {
    return fail(EOPNOTSUPP, "the emulator has one such queue, for QP1, with producers in the chip");
  }
  const uint32_t producers = hw::ll2_rx_producers(queue);
  receive_.emplace(
      RDMADEV_TRY(ReceiveRings::create(card_, request, hw::Ll2RxBd::size_bytes, producers)));
  if (request.get<bool>(Ll2RxStart::zero_prod_flg)) {
    card_.registers.set(producers, 0);
  }
  return {};
}

Result<> LightL2::start_transmit(const Ramrod& ramrod) {
  const auto record = RDMADEV_TRY(ramrod.input<hw::Ll2TxStart>());
  if (transmit_ || !record.view().get<bool>(hw::Ll2TxStart::gsi_offload_flag)) {
    return fail(EOPNOTSUPP, "the emulator has one such queue, for QP1");
  }
  transmit_.emplace(RDMADEV_TRY(
      TransmitRing::create(card_, record.view(), {count_ll2_descriptors, finish_packet})));
  transmit_cid_ = ramrod.cid;
  return {};
}

bool LightL2::ring(uint16_t cid, uint16_t producer) {
  if (!transmit_ || cid != transmit_cid_) {
    return false;
  }
  transmit_->ring(producer);
  return true;
}

bool LightL2::passes_filter(const wire::Mac& mac) const {
  const uint64_t number = uint64_t{load<Be16>(mac.data())} << 32 | load<Be32>(&mac[2]);
  for (uint32_t filter = 0; filter < hw::llh_filters; ++filter) {
    if (card_.registers.get(hw::reg::nig_llh_func_filter_en + 4 * filter) != 0 &&
        card_.registers.get<uint64_t>(hw::reg::nig_llh_func_filter_value + 8 * filter) == number) {
      return true;
    }
  }
  return false;
}

void LightL2::receive(const wire::Packet& packet) {
  using hw::GsiCqe;
  const auto ethernet = packet.ethernet();
  if (!receive_ || packet.destination_qp() != 1 ||
      packet.opcode() != wire::opcode_of(wire::Service::ud, wire::Operation::send_only) ||
      packet.deth().qkey != wire::gsi_qkey || !passes_filter(ethernet.destination) ||
      !packet.icrc_is_right() || !receive_->has_room(1)) {
    return;
  }
  const bool ipv4 = packet.network == wire::Network::ipv4;
  const size_t header_size = ipv4 ? sizeof(wire::Ipv4Header) : sizeof(wire::Grh);
  offloads::Frame data(sizeof(wire::Grh) + packet.payload.size());
  std::copy_n(packet.network_header, header_size, data.data() + sizeof(wire::Grh) - header_size);
  std::ranges::copy(packet.payload, data.data() + sizeof(wire::Grh));

  const auto buffer = receive_->take_buffer();
  const bool delivered = data.size() <= buffer.view().get(hw::Ll2RxBd::buff_length) &&
                         card_.dma.write(Iova{buffer.view().get(hw::Ll2RxBd::addr)}, data);
  Record<GsiCqe> cqe;
  cqe.view()
      .set(GsiCqe::type, hw::Ll2CqeType::gsi_offload)
      .set(GsiCqe::data_length_error, !delivered)
      .set(GsiCqe::l3type, ipv4                                    ? 1
                           : packet.network == wire::Network::ipv6 ? 2
                                                                   : 0)
      .set(GsiCqe::tag8021qexist, ethernet.type == wire::ether_type_vlan)
      .set(GsiCqe::data_length, packet.payload.size())
      .set(GsiCqe::vlan, packet.vlan_control)
      .set(GsiCqe::src_mac_addrhi, load<Be32>(ethernet.source.data()).value())
      .set(GsiCqe::src_mac_addrlo, load<Be16>(&ethernet.source[4]).value())
      .set(GsiCqe::qp_id, 1)
      .set(GsiCqe::src_qp, packet.deth().source_qp & wire::mask24);
  receive_->complete(cqe.view().bytes());
}

}  // namespace rdmadev::qedr::emu
