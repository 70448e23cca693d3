#include "pmd/mlx5/emu/ethernet/raw_queue.hpp"

#include "pmd/mlx5/hw/mkey.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;
using hw::CqeOpcode;
using hw::CqeSyndrome;
using hw::SqcState;
using hw::Wq;
using Transport = FrameHeaders::Transport;

constexpr size_t min_frame_size = 60;
constexpr size_t vlan_tag_offset = 12;
constexpr size_t vlan_tag_size = 4;
constexpr uint8_t tcp_ack = 0x10;

uint8_t op_own_of(CqeOpcode opcode) { return to_underlying(opcode) << hw::cqe_opcode_shift; }

hw::CqeL3HdrType l3_type_of(const FrameHeaders& headers) {
  if (headers.ip_version == 0) {
    return hw::CqeL3HdrType::none;
  }
  return headers.ip_version == 4 ? hw::CqeL3HdrType::ipv4 : hw::CqeL3HdrType::ipv6;
}

hw::CqeL4HdrType l4_type_of(const FrameHeaders& headers) {
  using enum hw::CqeL4HdrType;
  if (headers.transport != Transport::tcp) {
    return headers.transport == Transport::udp ? udp : none;
  }
  if ((headers.tcp_flags & tcp_ack) == 0) {
    return tcp_no_ack;
  }
  return headers.ip_end > headers.payload_offset ? tcp_ack_and_data : tcp_ack_no_data;
}

hw::Cqe completion_of(const ReceivedFrame& frame) {
  const FrameHeaders& headers = frame.headers;
  hw::Cqe cqe{};
  cqe.rss_hash_result = frame.hash;
  cqe.rss_hash_type = frame.hash_type;
  cqe.hds_ip_ext = hw::cqe_l2_ok | (ip_checksum_holds(frame.bytes, headers) ? hw::cqe_l3_ok : 0) |
                   (transport_checksum_holds(frame.bytes, headers) ? hw::cqe_l4_ok : 0);
  cqe.l4_hdr_type_etc = to_underlying(l3_type_of(headers)) << hw::cqe_l3_hdr_type_shift |
                        to_underlying(l4_type_of(headers)) << hw::cqe_l4_hdr_type_shift;
  cqe.sop_drop_qpn = frame.flow_tag;
  cqe.op_own = op_own_of(CqeOpcode::resp_send);
  return cqe;
}

}  // namespace

Outcome<RawQueueParts> RawQueueParts::create(Hca& hca, Verbs& verbs, ConstView<Wq> wq, uint32_t cqn,
                                             std::span<const std::byte> page_list) {
  const uint32_t log_size = wq.get(Wq::log_wq_sz);
  const uint32_t log_stride = wq.get(Wq::log_wq_stride);
  if (wq.get<hw::WqType>(Wq::wq_type) != hw::WqType::cyclic) {
    return refuse(CommandStatus::bad_parameter, "an Ethernet queue must be cyclic");
  }
  if (log_size > hca.capability(hw::CmdHcaCap::log_max_wq_sz)) {
    return refuse(CommandStatus::bad_parameter, "log_wq_sz {} is above log_max_wq_sz", log_size);
  }
  if (wq.get(Wq::dbr_addr) % sizeof(Be32) != 0) {
    return refuse(CommandStatus::bad_parameter, "the queue's doorbell record is not aligned");
  }
  // A queue that never touches memory, such as one that drops frames, may leave the PD at 0.
  const uint32_t pd = wq.get(Wq::pd);
  const QueueShape shape{uint64_t{1} << (log_size + log_stride), wq.get(Wq::log_wq_pg_sz),
                         wq.get(Wq::page_offset)};
  auto memory = RDMADEV_TRY(QueueMemory::create(hca.host(), shape, page_list));
  auto cq = RDMADEV_TRY(verbs.cqs().use(cqn));
  auto domain = pd == 0 ? Use<ProtectionDomain>{} : RDMADEV_TRY(hca.pds().use(pd));
  return RawQueueParts{.dma = &hca.dma(),
                       .keys = &verbs.mkeys(),
                       .cq = std::move(cq),
                       .pd = std::move(domain),
                       .memory = std::move(memory),
                       .doorbell_record = Iova{wq.get(Wq::dbr_addr)},
                       .log_stride = log_stride};
}

Outcome<> RawQueue::change_state(SqcState from, SqcState to) {
  if (from != state_) {
    return refuse(CommandStatus::bad_resource_state, "the queue is in state {}, not {}",
                  name_of(state_), to_underlying(from));
  }
  if (name_of(to).empty() || (from == SqcState::err && to == SqcState::rdy)) {
    return refuse(CommandStatus::bad_parameter, "a queue cannot go from {} to state {}",
                  name_of(from), to_underlying(to));
  }
  state_ = to;
  if (to == SqcState::rst) {
    consumed_ = 0;
  }
  return {};
}

uint16_t RawQueue::posted(size_t record_offset) const {
  const auto counter = parts_.dma->observe_record(parts_.doorbell_record + record_offset);
  return counter ? static_cast<uint16_t>(*counter - consumed_) : 0;
}

uint64_t RawQueue::offset_of(uint32_t counter) const {
  return (uint64_t{counter} << parts_.log_stride) % parts_.memory.size();
}

void RawQueue::fail(CqeOpcode opcode, CqeSyndrome syndrome) {
  state_ = SqcState::err;
  parts_.cq->push(std::bit_cast<hw::Cqe>(hw::ErrorCqe{.srqn = parts_.user_index,
                                                      .syndrome = syndrome,
                                                      .s_wqe_opcode_qpn = number(),
                                                      .wqe_counter = consumed_,
                                                      .op_own = op_own_of(opcode)}),
                  false);
}

// Leaves at least the first block.
bool RawSendQueue::read_wqe(reserve::Vector<std::byte>& wqe) {
  wqe.assign(hw::wqe_block_size, {});
  for (size_t done = 0; done < wqe.size(); done += hw::wqe_block_size) {
    const std::byte* block =
        parts_.memory.readable(offset_of(consumed_ + done / hw::wqe_block_size));
    if (block == nullptr) {
      return false;
    }
    std::copy_n(block, hw::wqe_block_size, &wqe[done]);
    const uint32_t units = std::max(load<hw::ControlSegment>(wqe.data()).units(), 1U);
    wqe.resize(align_up(units * hw::wqe_unit_size, hw::wqe_block_size));
  }
  return true;
}

std::optional<reserve::Vector<Frame>> RawSendQueue::run_next() {
  const uint16_t blocks_posted = posted(offsetof(hw::QpDoorbellRecord, send_counter));
  if (blocks_posted == 0 || state_ == SqcState::rst ||
      (state_ == SqcState::err && !parts_.flushes)) {
    return std::nullopt;
  }
  reserve::Vector<std::byte> wqe;
  const bool whole = read_wqe(wqe) && wqe.size() / hw::wqe_block_size <= blocks_posted;
  const auto control = load<hw::ControlSegment>(wqe.data());
  Frames frames = tl::unexpected(CqeSyndrome::local_qp_op_err);
  if (state_ == SqcState::err) {
    frames = tl::unexpected(CqeSyndrome::wr_flush_err);
  } else if (whole && control.qpn() == number() && control.index() == consumed_) {
    frames = execute(std::span{wqe}.first(control.units() * hw::wqe_unit_size));
  }

  if (!frames) {
    fail(CqeOpcode::req_err, frames.error());
  } else if ((control.fm_ce_se & hw::control::cq_update) != 0) {
    parts_.cq->push({.srqn_uidx = parts_.user_index,
                     .sop_drop_qpn = uint32_t{to_underlying(control.opcode())} << 24 | number(),
                     .wqe_counter = consumed_,
                     .op_own = op_own_of(CqeOpcode::req)},
                    false);
  }
  consumed_ += std::min<size_t>(wqe.size() / hw::wqe_block_size, blocks_posted);
  return std::move(frames).value_or(reserve::Vector<Frame>{});
}

RawSendQueue::Frames RawSendQueue::execute(std::span<const std::byte> wqe) const {
  const auto malformed = tl::unexpected(CqeSyndrome::local_qp_op_err);
  if (wqe.empty()) {
    return malformed;
  }
  const hw::WqeOpcode opcode = load<hw::ControlSegment>(wqe.data()).opcode();
  const auto segments = wqe.subspan(sizeof(hw::ControlSegment));
  if (opcode == hw::WqeOpcode::nop) {
    return {};
  }
  if ((opcode != hw::WqeOpcode::send && opcode != hw::WqeOpcode::lso) || segments.empty() ||
      !tis_) {
    return malformed;
  }
  auto packet = gather(segments);
  if (!packet) {
    return tl::unexpected(packet.error());
  }
  const auto ethernet = load<hw::EthSegment>(segments.data());
  reserve::Vector<Frame> frames;
  if (opcode == hw::WqeOpcode::send) {
    frames.push_back(std::move(*packet));
  } else if (FrameHeaders{*packet}.payload_offset == ethernet.inline_hdr_sz) {
    frames = segment(*packet, ethernet.mss);
  }
  for (Frame& frame : frames) {
    fill_checksums(frame, (ethernet.cs_flags & hw::eth_wqe_l3_csum) != 0,
                   (ethernet.cs_flags & hw::eth_wqe_l4_csum) != 0);
    frame.resize(std::max(frame.size(), min_frame_size));
  }
  return frames.empty() ? Frames{malformed} : std::move(frames);
}

tl::expected<Frame, CqeSyndrome> RawSendQueue::gather(std::span<const std::byte> segments) const {
  constexpr size_t inline_start = offsetof(hw::EthSegment, inline_hdr_start);
  const size_t inline_size = load<hw::EthSegment>(segments.data()).inline_hdr_sz;
  if ((parts_.needs_inline_header && inline_size < ethernet_header_size) ||
      inline_start + inline_size > segments.size()) {
    return tl::unexpected(CqeSyndrome::local_qp_op_err);
  }
  const auto header = segments.subspan(inline_start, inline_size);
  Frame packet{header.begin(), header.end()};
  for (size_t offset = align_up(inline_start + inline_size, hw::wqe_unit_size);
       offset < segments.size(); offset += sizeof(hw::DataSegment)) {
    const auto data = load<hw::DataSegment>(&segments[offset]);
    if (data.byte_count == 0 || packet.size() + data.byte_count > size_t{1} << log_max_packet) {
      return tl::unexpected(CqeSyndrome::local_length_err);
    }
    packet.resize(packet.size() + data.byte_count);
    if (!parts_.keys->read(data.lkey, pd(), data.addr, std::span{packet}.last(data.byte_count))) {
      return tl::unexpected(CqeSyndrome::local_prot_err);
    }
  }
  if (packet.size() < ethernet_header_size) {
    return tl::unexpected(CqeSyndrome::local_length_err);
  }
  return packet;
}

void RawReceiveQueue::receive(const ReceivedFrame& frame) {
  if (state_ != SqcState::rdy) {
    return;
  }
  if (posted(offsetof(hw::QpDoorbellRecord, receive_counter)) == 0) {
    if (counter_) {
      ++counter_->out_of_buffer;
    }
    return;
  }
  hw::Cqe cqe = completion_of(frame);
  Frame bytes{frame.bytes.begin(), frame.bytes.end()};
  if (frame.headers.vlan_tag && !frame.headers.service_vlan && !keeps_tags_) {
    bytes.erase(bytes.begin() + vlan_tag_offset, bytes.begin() + vlan_tag_offset + vlan_tag_size);
    cqe.vlan_info = *frame.headers.vlan_tag;
    cqe.l4_hdr_type_etc |= hw::cqe_has_vlan;
  }
  if (const auto error = scatter(bytes)) {
    fail(CqeOpcode::resp_err, *error);
    ++consumed_;
    return flush();
  }
  cqe.check_sum =
      Be16::from_raw(ones_complement_sum(std::span{bytes}.subspan(ethernet_header_size)));
  cqe.srqn_uidx = parts_.user_index;
  cqe.byte_cnt = bytes.size();
  cqe.wqe_counter = consumed_++;
  parts_.cq->push(cqe, false);
}

std::optional<CqeSyndrome> RawReceiveQueue::scatter(std::span<const std::byte> bytes) {
  for (size_t offset = 0; offset < size_t{1} << parts_.log_stride && !bytes.empty();
       offset += sizeof(hw::DataSegment)) {
    const std::byte* entry = parts_.memory.readable(offset_of(consumed_) + offset);
    if (entry == nullptr) {
      return CqeSyndrome::local_qp_op_err;
    }
    const auto data = load<hw::DataSegment>(entry);
    if (data.lkey == hw::invalid_lkey) {
      break;
    }
    // The top bit allows padding before the frame, which this card never adds.
    const size_t length =
        std::min<size_t>(data.byte_count & ~hw::inline_segment_flag, bytes.size());
    if (!parts_.keys->write(data.lkey, pd(), data.addr, bytes.first(length))) {
      return CqeSyndrome::local_prot_err;
    }
    bytes = bytes.subspan(length);
  }
  return bytes.empty() ? std::nullopt : std::optional{CqeSyndrome::local_length_err};
}

void RawReceiveQueue::flush() {
  if (state_ != SqcState::err || !parts_.flushes) {
    return;
  }
  for (auto left = posted(offsetof(hw::QpDoorbellRecord, receive_counter)); left > 0; --left) {
    fail(CqeOpcode::resp_err, CqeSyndrome::wr_flush_err);
    ++consumed_;
  }
}

}  // namespace rdmadev::mlx5::emu
