// QPs whose headers software builds: QP0, QP1 and raw Ethernet.
#include "lib/wire/parse.hpp"
#include "pmd/mlx4/emu/queue_pair.hpp"

namespace rdmadev::mlx4::emu {
namespace {

namespace offloads = generic::offloads;
using generic::Status;
using hw::QpContext;
using offloads::FrameHeaders;

// Before segmentation.
constexpr size_t largest_frame = UINT16_MAX + hw::ethernet_frame_overhead;

// What the hash covers, by the flags of an RSS context.
std::vector<std::byte> hash_input(const FrameHeaders& headers, uint32_t flags) {
  using enum hw::RssFlag;
  const auto wanted = [&](hw::RssFlag version_4, hw::RssFlag version_6) {
    return headers.ip_version != 0 &&
           (flags & to_underlying(headers.ip_version == 4 ? version_4 : version_6)) != 0;
  };
  std::vector<std::byte> input;
  if (wanted(ipv4, ipv6)) {
    input.assign(headers.source_ip.begin(), headers.source_ip.end());
    std::ranges::copy(headers.destination_ip, std::back_inserter(input));
  }
  if ((headers.transport == FrameHeaders::Transport::tcp && wanted(tcp_ipv4, tcp_ipv6)) ||
      (headers.transport == FrameHeaders::Transport::udp && wanted(udp_ipv4, udp_ipv6))) {
    const std::array<Be16, 2> ports{headers.source_port, headers.destination_port};
    std::ranges::copy(std::as_bytes(std::span{ports}), std::back_inserter(input));
  }
  return input;
}

void report_checksums(std::span<const std::byte> frame, const FrameHeaders& headers, hw::Cqe& cqe) {
  namespace bits = hw::cqe_status;
  if (headers.ip_version == 0) {
    return;
  }
  const bool version_4 = headers.ip_version == 4;
  uint16_t status = version_4 ? bits::ipv4 : bits::ipv6;
  status |= !version_4 || offloads::ip_checksum_holds(frame, headers) ? bits::ipok : 0;
  if (headers.transport != FrameHeaders::Transport::none &&
      offloads::transport_checksum_holds(frame, headers)) {
    status |= headers.transport == FrameHeaders::Transport::tcp ? bits::tcp : bits::udp;
    cqe.checksum = UINT16_MAX;
  }
  cqe.status = status;
}

}  // namespace

generic::Protection QueuePair::protection(uint32_t pd) const {
  return {card_.keys, pd, number_, context_.view().get<bool>(QpContext::rlkey)};
}

Verdict QueuePair::send_frame(std::span<const std::byte> wqe) {
  FrameBacklog::Entry entry{.transport_packet = !ethernet_, .port = &port_->port()};
  offloads::Frame& frame = entry.frame;
  Verdict verdict;
  bool ends_with_icrc = false;
  const auto add_inline = [&](std::span<const std::byte> bytes) {
    frame.insert(frame.end(), bytes.begin(), bytes.end());
    ends_with_icrc = bytes.size() == hw::mlx_icrc_size;
  };
  const auto add_pointer = [&](const hw::DataSegment& data) {
    const generic::Segment segment = generic::segment_of(data);
    const size_t start = frame.size();
    ends_with_icrc = false;
    if (start + segment.length > largest_frame) {
      verdict = {Status::local_length, "the frame is too long"};
      return;
    }
    frame.resize(start + segment.length);
    if (!protection(context_.view().get(QpContext::pd))
             .read(segment, generic::rights::local_read, &frame[start])) {
      verdict = {Status::local_protection, "a segment's key does not allow it"};
    }
  };
  generic::WqeReader reader{wqe};
  const auto control = reader.take<hw::ControlSegment>();
  hw::LsoSegment lso{};
  if (control.opcode() == hw::WqeOpcode::lso) {
    lso = reader.take<hw::LsoSegment>();
    const std::byte* const headers = reader.position();
    reader.skip(align_up(sizeof lso + lso.header_size, hw::wqe_unit_size) - sizeof lso);
    if (reader.overrun() || lso.mss == 0 || !ethernet_) {
      return {Status::local_qp_operation,
              "a large send needs an Ethernet QP, an MSS and its headers"};
    }
    add_inline({headers, lso.header_size});
  }
  if (const char* fault = each_payload_part(reader, add_inline, add_pointer, wqe.size())) {
    return {Status::local_qp_operation, fault};
  }
  if (verdict.reason != nullptr) {
    return verdict;
  }
  if (frame.size() < offloads::ethernet_header_size) {
    return {Status::local_length, "the frame has no header"};
  }
  if (!ethernet_) {
    verdict = ends_with_icrc ? finish_packet(std::bit_cast<hw::MlxSegment>(control), entry)
                             : Verdict{Status::local_qp_operation,
                                       "it does not end in four inline bytes for the ICRC"};
  } else if ((control.srcrb_flags & hw::control::solicited) == 0) {
    verdict = {Status::local_qp_operation, "without the solicited bit, the card would add an ICRC"};
  } else {
    for (offloads::Frame& part :
         lso.mss != 0 ? offloads::segment(frame, lso.mss) : offloads::Frames(1, frame)) {
      finish_ethernet(control, backlog_.entries.emplace_back(FrameBacklog::Entry{
                                   .frame = std::move(part), .port = entry.port}));
    }
    return {};
  }
  if (verdict.reason == nullptr) {
    backlog_.entries.push_back(std::move(entry));
  }
  return verdict;
}

Verdict QueuePair::finish_packet(const hw::MlxSegment& control, FrameBacklog::Entry& entry) const {
  const auto malformed = [](const char* reason) {
    return Verdict{Status::local_qp_operation, reason};
  };
  const generic::Port& port = port_->port();
  offloads::Frame& frame = entry.frame;
  wire::Packet packet;
  const auto parsed = port_->ethernet() ? wire::parse_ethernet(frame, packet)
                                        : wire::parse_infiniband(frame, packet);
  if (parsed != wire::Parsed::packet || packet.icrc != &frame[frame.size() - wire::icrc_size]) {
    return malformed("its headers are malformed, or give another length");
  }
  entry.loop_back = (control.flags & hw::control::force_loopback) != 0;
  if (packet.on_ethernet()) {
    // The two versions leave different fields out of the ICRC.
    if ((packet.network == wire::Network::roce_v1) !=
        (context_.view().get<hw::RoceMode>(QpContext::roce_mode) == hw::RoceMode::v1)) {
      return malformed("its headers are not of the QP's roce_mode");
    }
  } else {
    wire::Lrh lrh = packet.lrh();
    if (((control.flags & hw::mlx_vl15) != 0) != (type_ == generic::QpType::smi) ||
        control.rlid != lrh.destination) {
      return malformed("VL15 is for QP0 alone, and rlid must repeat the header's");
    }
    if ((control.flags & hw::mlx_slr) == 0) {
      lrh.source = static_cast<uint16_t>(port.lid() | port.path_bits(lrh.source));
      store(frame.data(), lrh);
    }
    entry.loop_back |= port.has_lid(lrh.destination);
  }
  store(
      &frame[frame.size() - wire::icrc_size],
      wire::icrc.compute(packet.network, {packet.network_header - sizeof(wire::Lrh), packet.icrc}));
  return {};
}

void QueuePair::finish_ethernet(const hw::ControlSegment& control,
                                FrameBacklog::Entry& entry) const {
  const uint32_t flags = control.srcrb_flags;
  offloads::fill_checksums(entry.frame, (flags & hw::control::ip_checksum) != 0,
                           (flags & hw::control::tcp_udp_checksum) != 0);
  if ((control.ins_vlan & hw::control::insert_cvlan) != 0) {
    offloads::insert_vlan(entry.frame, control.vlan_tag);
  }
  // The embedded switch goes by the WQE's copy of the destination.
  wire::Mac destination;
  store(destination.data(), Be16{static_cast<uint16_t>(flags >> 16)});
  store(&destination[2], control.imm);
  entry.loop_back =
      (flags & hw::control::force_loopback) != 0 || port_->port().has_mac(destination);
}

std::optional<uint32_t> QueuePair::spread(const FrameHeaders& headers, uint32_t& hash) const {
  using hw::RssContext;
  if (!context_.view().get<bool>(QpContext::rss)) {
    return std::nullopt;
  }
  const ConstView<RssContext> rss{context_.view().at(QpContext::pri_path).bytes().data() +
                                  hw::rss_context_offset};
  auto input = hash_input(headers, rss.get(RssContext::flags));
  if (input.empty()) {
    return rss.get(RssContext::default_qpn);
  }
  hash = offloads::toeplitz(std::move(input), rss.at(RssContext::rss_key));
  return rss.get(RssContext::base_qpn) + hash % (1U << rss.get(RssContext::log_size));
}

bool QueuePair::receive_frame(std::span<const std::byte> frame, const FrameHeaders& headers,
                              uint32_t hash) {
  generic::ReceiveWqe wqe;
  const auto state = transport_->state();
  if (state < generic::QpState::rtr || state == generic::QpState::error ||
      take_receive({}, wqe) == generic::Take::empty) {
    return false;
  }
  hw::Cqe cqe{.vlan_my_qpn = number_,
              .immed_rss_invalid = hash,
              .wqe_index = static_cast<uint16_t>(wqe.cookie),
              .owner_sr_opcode = to_underlying(hw::CqeOpcode::send)};
  report_checksums(frame, headers, cqe);
  offloads::Frame delivered{frame.begin(), frame.end()};
  if ((context_.view().get(QpContext::param3) & hw::qp_keep_vlan) == 0 &&
      offloads::strip_vlan(delivered)) {
    cqe.vlan_my_qpn = number_ | hw::cqe_cvlan_present;
    cqe.sl_vid = headers.vlan_tag.value_or(0);
  }
  cqe.byte_cnt = static_cast<uint32_t>(delivered.size());
  if (delivered.size() > generic::total_length(wqe.segments.view())) {
    push_error(*parts_.receive_cq, cqe, Status::local_length);
  } else if (!protection(wqe.pd).scatter(wqe.segments.view(), 0, delivered)) {
    push_error(*parts_.receive_cq, cqe, Status::local_protection);
    transport_->fail();
  } else {
    push(*parts_.receive_cq, cqe, false);
  }
  return true;
}

}  // namespace rdmadev::mlx4::emu
