#include "pmd/qedr/driver/mad_channel.hpp"

#include "lib/rdmadev/qp_rules.hpp"
#include "lib/wire/opcode.hpp"
#include "pmd/qedr/driver/packet_rings.hpp"

namespace rdmadev::qedr {
namespace {

using hw::CoreRamrod;

// A MAD is copied to and from the rings' own buffers, which costs less than building its headers.
class LightL2Channel final : public MadChannel {
  static constexpr uint32_t network_header_size = 40;
  static constexpr uint32_t received_size = network_header_size + RDMADEV_MAD_SIZE;
  static constexpr uint32_t receive_depth = 1024;
  static constexpr uint32_t send_buffers = 512;
  static constexpr uint32_t descriptors_per_mad = 2;

 public:
  LightL2Channel(Lifecycle& card, const Port& port) : card_(card), port_(port) {}
  LightL2Channel(const LightL2Channel&) = delete;

  ~LightL2Channel() override {
    const auto lock = card_.device.lock();
    if (sent_ != 0) {
      rings_->sends.drain(card_.device);
    }
    if (const Result<> stopped = card_.slow_path.execute(std::move(stops_)); !stopped) {
      card_.device.fail(stopped.error());
    }
    rings_.reset();
  }

  // As Linux's qed_ll2_establish_connection().
  Result<> start() {
    const auto lock = card_.device.lock();
    const uint32_t queue = card_.board.light_l2_queues.first;
    RDMADEV_TRY(card_.device.check_running());
    rings_.emplace(card_.doorbells);
    RDMADEV_TRY(rings_->receives.allocate(card_.device,
                                          {.descriptor_size = hw::Ll2RxBd::size_bytes,
                                           .buffer_size = std::bit_ceil(received_size),
                                           .buffers = receive_depth,
                                           .producers = hw::ll2_rx_producers(queue)},
                                          card_.status_blocks.light_l2_receives()));
    RDMADEV_TRY(rings_->sends.allocate(card_.device.memory(), RDMADEV_MAD_SIZE, send_buffers,
                                       card_.status_blocks.light_l2_sends()));
    std::ranges::fill(card_.contexts.context_of(connection::light_l2), std::byte{});

    Record<hw::Ll2RxStop> stop;
    stop.view().set(hw::Ll2RxStop::queue_id, queue).set(hw::Ll2RxStop::complete_event_flg, true);
    RDMADEV_TRY(card_.slow_path.execute(receive_start(queue)));
    stops_.emplace_back(CoreRamrod::rx_queue_stop, connection::light_l2, stop);
    rings_->receives.give_back();
    RDMADEV_TRY(card_.slow_path.execute(send_start(queue)));
    stops_.emplace(stops_.begin(), CoreRamrod::tx_queue_stop, connection::light_l2);
    return {};
  }

  Geometry geometry() const override { return {received_size, network_header_size, receive_depth}; }
  Result<uint32_t> attach(std::span<std::byte> /*memory*/) override { return ++attached_; }
  std::optional<Result<>> try_detach(uint32_t /*key*/) override { return Result<>{}; }

  size_t buffers_wanted() const override { return receive_depth - supplied_.size(); }
  void supply(std::span<const MadBuffer> buffers) override {
    for (const MadBuffer& buffer : buffers) {
      supplied_.push_back(buffer.data);
    }
  }

  size_t receive(std::span<IncomingMad> mads) override {
    PacketReceiveRing& ring = rings_->receives;
    size_t count = 0;
    for (const std::byte* entry = nullptr;
         count < mads.size() && !supplied_.empty() && (entry = ring.take_completion()) != nullptr;
         supplied_.pop_front()) {
      IncomingMad& mad = mads[count++] = {.buffer = supplied_.front()};
      const ConstView<hw::GsiCqe> cqe{entry};
      if (cqe.get<hw::Ll2CqeType>(hw::GsiCqe::type) != hw::Ll2CqeType::slow_path) {
        std::memcpy(mad.buffer, ring.take_buffer(), received_size);
        mad.valid = read_source(cqe, mad);
      }
    }
    ring.give_back();
    return count;
  }

  Result<size_t> send(const rdmadev_mad_address& to, std::span<const OutgoingMad> mads) override {
    if (to.qp_num == 0) {
      return fail(EOPNOTSUPP, "the port has no QP0");
    }
    if (to.pkey_index != 0) {
      return fail(EINVAL, "the port has no P_Key at index {}", to.pkey_index);
    }
    if (card_.device.has_failed()) {
      return fail(EIO, "the device has failed");
    }
    RDMADEV_TRY(check_path(to.path, card_.device.port()));
    RDMADEV_TRY(port_.own().check_family(to.path));
    const wire::Addressing addressing = port_.own().addressing(to.path);
    const wire::Envelope envelope{addressing};
    const size_t count = std::min<size_t>(mads.size(), rings_->sends.room() / descriptors_per_mad);
    for (const OutgoingMad& mad : mads.first(count)) {
      add_headers(envelope, to.qp_num)
          .set(hw::Ll2TxBd::tx_dst, addressing.destination.mac == addressing.source.mac
                                        ? hw::Ll2TxDestination::lb
                                        : hw::Ll2TxDestination::nw);
      add_payload(mad);
    }
    if (count != 0) {
      rings_->sends.ring();
    }
    sent_ += count;
    return count;
  }

  uint64_t reap_sent() override {
    return sent_ - (rings_->sends.in_flight() + descriptors_per_mad - 1) / descriptors_per_mad;
  }

  Result<> start_relay(MadBytes& /*mad*/, const rdmadev_mad_address& /*source*/) override {
    return ManagementPort::not_infiniband();
  }
  std::optional<Result<>> poll_relay() override { return ManagementPort::not_infiniband(); }

 private:
  struct Rings {
    explicit Rings(DoorbellBar& doorbells) : sends(doorbells, connection::light_l2) {}

    PacketReceiveRing receives;
    PacketSendRing sends;
  };

  Ramrod receive_start(uint32_t queue) const {
    using hw::Ll2RxStart;
    const StatusIndex status = card_.status_blocks.light_l2_receives();
    const PacketReceiveRing& ring = rings_->receives;
    Record<Ll2RxStart> start;
    start.view()
        .set(Ll2RxStart::queue_id, queue)
        .set(Ll2RxStart::sb_id, status.block)
        .set(Ll2RxStart::sb_index, status.index)
        .set(Ll2RxStart::mtu, port_.ethernet_mtu())
        .set(Ll2RxStart::bd_base, ring.first_descriptors())
        .set(Ll2RxStart::cqe_pbl_addr, ring.completions().page_list())
        .set(Ll2RxStart::num_of_pbl_pages, ring.completions().pages())
        .set(Ll2RxStart::complete_event_flg, true)
        .set(Ll2RxStart::drop_ttl0_flg, true)
        .set(Ll2RxStart::main_func_queue, true)
        .set(Ll2RxStart::gsi_offload_flag, true)
        .set(Ll2RxStart::zero_prod_flg, true);
    return {CoreRamrod::rx_queue_start, connection::light_l2, start};
  }

  Ramrod send_start(uint32_t queue) const {
    using hw::Ll2TxStart;
    const StatusIndex status = card_.status_blocks.light_l2_sends();
    Record<Ll2TxStart> start;
    start.view()
        .set(Ll2TxStart::sb_id, status.block)
        .set(Ll2TxStart::sb_index, status.index)
        .set(Ll2TxStart::mtu, port_.ethernet_mtu())
        .set(Ll2TxStart::stats_en, true)
        .set(Ll2TxStart::stats_id, queue)
        .set(Ll2TxStart::conn_type, hw::Protocol::roce)
        .set(Ll2TxStart::qm_pq_id, number_of(PhysicalQueue::offload, card_.board))
        .set(Ll2TxStart::pbl_base_addr, rings_->sends.descriptors().page_list())
        .set(Ll2TxStart::pbl_size, rings_->sends.descriptors().pages())
        .set(Ll2TxStart::gsi_offload_flag, true);
    return {CoreRamrod::tx_queue_start, connection::light_l2, start};
  }

  // False unless it is a whole MAD, for one of the port's addresses on its VLAN.
  bool read_source(ConstView<hw::GsiCqe> cqe, IncomingMad& mad) const {
    using hw::GsiCqe;
    const uint32_t tag = cqe.get(GsiCqe::vlan);
    rdmadev_path& path = mad.source.path;
    mad.source.qp_num = cqe.get(GsiCqe::src_qp) & wire::mask24;
    path.sl = tag >> wire::vlan_priority_shift;
    store(path.dmac, Be32{cqe.get(GsiCqe::src_mac_addrhi)});
    store(&path.dmac[4], Be16{cqe.get<uint16_t>(GsiCqe::src_mac_addrlo)});
    return cqe.get<hw::Ll2CqeType>(GsiCqe::type) == hw::Ll2CqeType::gsi_offload &&
           cqe.get(GsiCqe::data_length_error) == 0 &&
           // Linux says that the length leaves out the network header, but passes it on as if not.
           (cqe.get(GsiCqe::data_length) == RDMADEV_MAD_SIZE ||
            cqe.get(GsiCqe::data_length) == received_size) &&
           (tag & wire::vlan_id_mask) == port_.own().vlan.value_or(0) &&
           read_return_path(mad.buffer, port_.own().gids, true, path);
  }

  View<hw::Ll2TxBd> add_headers(const wire::Envelope& envelope, uint32_t qpn) {
    using hw::Ll2TxBd;
    constexpr uint32_t management_qkey = 0x80010000;
    constexpr uint32_t qp1 = 1;
    const struct {
      wire::Bth bth;
      wire::Deth deth;
    } transport{{.opcode = wire::opcode_of(wire::Service::ud, wire::Operation::send_only),
                 .pkey = UINT16_MAX,
                 .congestion_qp = qpn,
                 .ack_psn = next_psn_++ & wire::mask24},
                {management_qkey, qp1}};
    std::byte* const headers = rings_->sends.next_buffer();
    envelope.write(headers, sizeof transport + RDMADEV_MAD_SIZE + wire::icrc_size);
    store(headers + envelope.size(), transport);
    return rings_->sends.add<Ll2TxBd>(envelope.size() + sizeof transport)
        .set(Ll2TxBd::start_bd, true)
        .set(Ll2TxBd::nbds, descriptors_per_mad)
        .set(Ll2TxBd::roce_flav, envelope.network() != wire::Network::roce_v1)
        .set(Ll2TxBd::ip_csum, envelope.network() == wire::Network::ipv4);
  }

  void add_payload(const OutgoingMad& mad) {
    std::byte* const rest = std::ranges::copy(mad.header, rings_->sends.next_buffer()).out;
    std::copy_n(mad.payload.data, RDMADEV_MAD_SIZE - mad.header.size(), rest);
    rings_->sends.add<hw::Ll2TxBd>(RDMADEV_MAD_SIZE);
  }

  Lifecycle& card_;
  const Port& port_;
  std::optional<Rings> rings_;  // made and freed with the device's lock
  Ramrods stops_;
  reserve::Deque<std::byte*> supplied_;
  uint32_t attached_ = 0;
  uint32_t next_psn_ = 0;
  uint64_t sent_ = 0;
};

}  // namespace

Result<std::unique_ptr<MadChannel>> ManagementPort::open_channel() {
  auto channel = std::make_unique<LightL2Channel>(card_, port_);
  RDMADEV_TRY(channel->start());
  return channel;
}

}  // namespace rdmadev::qedr
