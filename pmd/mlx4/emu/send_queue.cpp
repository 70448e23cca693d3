#include "pmd/mlx4/emu/send_queue.hpp"

#include "lib/wire/headers.hpp"
#include "pmd/mlx4/emu/wqe_log.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using generic::Fence;
using generic::SendOpcode;
using generic::SendWqe;
using generic::WqeReader;
using hw::QpService;
using hw::WqeOpcode;

uint32_t opcodes_of(QpService service) {
  using enum WqeOpcode;
  const auto bits = [](auto... opcodes) { return ((1U << to_underlying(opcodes)) | ...); };
  const uint32_t datagram = bits(nop, send, send_imm);
  const uint32_t unreliable =
      datagram | bits(rdma_write, rdma_write_imm, bind_mw, fmr, local_inval);
  if (service == QpService::rc || service == QpService::xrc) {
    return unreliable |
           bits(send_inval, rdma_read, atomic_cs, atomic_fa, masked_atomic_cs, masked_atomic_fa);
  }
  if (service == QpService::mlx) {
    return datagram | bits(lso);
  }
  return service == QpService::uc ? unreliable : datagram;
}

constexpr auto transport_opcodes = [] {
  std::array<SendOpcode, hw::control::opcode_mask + 1> table{};
  table.fill(SendOpcode::local);
  const auto set = [&](WqeOpcode from, SendOpcode to) { table[to_underlying(from)] = to; };
  set(WqeOpcode::send, SendOpcode::send);
  set(WqeOpcode::send_imm, SendOpcode::send_immediate);
  set(WqeOpcode::send_inval, SendOpcode::send_invalidate);
  set(WqeOpcode::rdma_write, SendOpcode::write);
  set(WqeOpcode::rdma_write_imm, SendOpcode::write_immediate);
  set(WqeOpcode::rdma_read, SendOpcode::read);
  set(WqeOpcode::atomic_cs, SendOpcode::compare_swap);
  set(WqeOpcode::atomic_fa, SendOpcode::fetch_add);
  set(WqeOpcode::masked_atomic_cs, SendOpcode::masked_compare_swap);
  set(WqeOpcode::masked_atomic_fa, SendOpcode::masked_fetch_add);
  return table;
}();

void decode_operands(WqeReader& reader, SendWqe& wqe) {
  const auto operands = reader.take<hw::AtomicSegment>();
  wqe.swap_or_add = operands.swap_add;
  wqe.compare = wqe.compare_mask = operands.compare;
  if (wqe.opcode == SendOpcode::masked_compare_swap) {
    const auto masks = reader.take<hw::AtomicSegment>();
    wqe.swap_mask = masks.swap_add;
    wqe.compare_mask = masks.compare;
  }
}

const char* decode_payload(WqeReader& reader, size_t wqe_size, SendWqe& wqe) {
  bool misplaced = false;
  const auto add_inline = [&](std::span<const std::byte> bytes) {
    misplaced |= !bytes.empty() && wqe.segments.count != 0;
    if (wqe.inline_data.empty()) {
      wqe.inline_data = bytes;
      return;
    }
    // The WQE may itself lie in the buffer, but never before what is joined here.
    const size_t joined = wqe.inline_data.size();
    std::memmove(wqe.buffer.data(), wqe.inline_data.data(), joined);
    std::memmove(&wqe.buffer[joined], bytes.data(), bytes.size());
    wqe.inline_data = {wqe.buffer.data(), joined + bytes.size()};
  };
  const auto add_pointer = [&](const hw::DataSegment& data) {
    wqe.segments.items[wqe.segments.count++] = generic::segment_of(data);
  };
  const char* const fault = each_payload_part(reader, add_inline, add_pointer, wqe_size);
  return misplaced ? "inline data follows a pointer" : fault;
}

}  // namespace

SendQueue::SendQueue(const Card& card, uint32_t qpn, ConstView<hw::QpContext> context,
                     QueueBuffer buffer, QueueShape shape)
    : card_(card),
      buffer_(std::move(buffer)),
      shape_(shape),
      qpn_(qpn),
      pd_(context.get(hw::QpContext::pd)),
      service_(context.get<QpService>(hw::QpContext::st)),
      opcodes_(opcodes_of(service_)) {
  choose_fetch();
  const bool prefetches = !context.get<bool>(hw::QpContext::sq_no_prefetch);
  capacity_ =
      shape.size() - std::min(shape.size(), prefetches ? hw::send_headroom(shape.log_stride) : 0);
  // Linux leaves the largest stride unstamped, since its size overflows the field that it stamps
  // by. On QP1 it writes a block's first word before the pointer behind it.
  checks_stamps_ = prefetches && shape.stride() > hw::wqe_block_size &&
                   shape.log_stride < log_max_send_stride && service_ != QpService::mlx;
}

void SendQueue::choose_fetch() {
  has_plain_ = (service_ == QpService::rc || service_ == QpService::uc) && blueflame_.empty();
}

void SendQueue::take_blueflame(std::span<const std::byte> wqe) {
  blueflame_.assign(wqe.begin(), wqe.end());
  choose_fetch();
}

Result<> SendQueue::check_initial_state() {
  for (uint32_t index = 0; index < shape_.size(); ++index) {
    const std::byte* const control = buffer_.at(shape_.place(index));
    if (control == nullptr || (load<Be32>(control) & hw::control::owner) == 0) {
      return refuse(CommandStatus::bad_param, "send WQE {} is the card's: its owner bit is clear",
                    index);
    }
    if (checks_stamps_) {
      read_ahead(control);
    }
    if (!read_ahead_.empty()) {
      return refuse(CommandStatus::bad_param, "send WQE {} is not stamped", index);
    }
  }
  return {};
}

void SendQueue::read_ahead(const std::byte* control) {
  for (size_t offset = hw::wqe_block_size; offset < shape_.stride(); offset += hw::wqe_block_size) {
    if (acquire_word(control + offset) != hw::wqe_stamp &&
        std::ranges::count(read_ahead_, offset, &std::pair<size_t, Block>::first) == 0)
        [[unlikely]] {
      read_ahead_.emplace_back(offset, load<Block>(control + offset));
    }
  }
}

// Silicon would act on what it read first.
bool SendQueue::differs_from_read_ahead(std::span<const std::byte> bytes) const {
  return std::ranges::any_of(read_ahead_, [&](const auto& entry) {
    const auto& [offset, block] = entry;
    return offset < bytes.size() && std::memcmp(&bytes[offset], block.data(),
                                                std::min(block.size(), bytes.size() - offset)) != 0;
  });
}

// Empty if the WQE has no size or cannot be read.
inline std::span<const std::byte> SendQueue::load_wqe(uint32_t index, SendWqe& wqe) {
  const std::byte* const first = buffer_.at(shape_.place(index));
  const size_t size =
      first == nullptr ? 0 : load<hw::ControlSegment>(first).units() * hw::wqe_unit_size;
  if (size <= shape_.stride()) [[likely]] {
    return {first, size};
  }
  for (size_t done = 0; done < size; done += shape_.stride()) {
    const std::byte* const part = buffer_.at(shape_.place(index++));
    if (part == nullptr) {
      return {};
    }
    std::memcpy(&wqe.buffer[done], part, shape_.stride());
  }
  return {wqe.buffer.data(), size};
}

// The common WQE: a SEND, a WRITE or a READ with no fence, whose one segment ends in its first
// block.
[[gnu::always_inline]] inline bool SendQueue::decode_plain(uint32_t index, SendWqe& wqe) {
  const std::byte* const first = buffer_.at(shape_.place(index));
  if (first == nullptr) {
    return false;
  }
  const auto control = load<hw::ControlSegment>(first);
  const uint32_t flags = control.srcrb_flags;
  const bool is_rdma = control.opcode() == WqeOpcode::rdma_write ||
                       (control.opcode() == WqeOpcode::rdma_read && service_ == QpService::rc);
  const size_t offset = sizeof control + (is_rdma ? sizeof(hw::RemoteAddressSegment) : 0);
  const auto data = load<hw::DataSegment>(first + offset);
  const bool inlined = (data.byte_count & hw::inline_segment_flag) != 0;
  const size_t length = data.byte_count & ~hw::inline_segment_flag;
  const size_t units = divide_up(
      offset + (inlined ? sizeof(hw::InlineSegment) + length : sizeof data), hw::wqe_unit_size);
  if ((!is_rdma && control.opcode() != WqeOpcode::send) || control.fence_size != units ||
      units > hw::wqe_block_size / hw::wqe_unit_size || (flags & hw::control::strong_order) != 0) {
    return false;
  }
  const auto remote = load<hw::RemoteAddressSegment>(first + sizeof control);
  wqe.cookie = std::bit_cast<uint64_t>(SendCookie{index, 1, control.opcode()});
  wqe.opcode = transport_opcodes[to_underlying(control.opcode())];
  wqe.fence = Fence::none;
  wqe.signalled = (flags & hw::control::cq_update) != 0;
  wqe.solicited = (flags & hw::control::solicited) != 0;
  wqe.remote_address = remote.raddr;
  wqe.remote_key = remote.rkey;
  wqe.inline_data = {first + offset + sizeof(hw::InlineSegment), inlined ? length : 0};
  wqe.segments.count = inlined ? 0 : 1;
  wqe.segments.items[0] = generic::segment_of(data);
  return true;
}

void SendQueue::fetch(SendWqe& wqe) {
  const uint32_t index = fetched_;
  if (has_plain_ && read_ahead_.empty() && index - reported_ < capacity_ &&
      decode_plain(index, wqe)) {
    ++fetched_;
    card_.icm.dma().count(generic::Transaction::dma_read, hw::wqe_block_size);
    if (card_.log.enabled()) [[unlikely]] {
      log_wqe(load_wqe(index, wqe));
    }
  } else {
    fetch_any(wqe);
  }
}

inline std::span<const std::byte> SendQueue::take_next(SendWqe& wqe) {
  if (blueflame_.empty()) [[likely]] {
    const auto bytes = load_wqe(fetched_, wqe);
    card_.icm.dma().count(generic::Transaction::dma_read,
                          align_up(bytes.size(), hw::wqe_block_size));
    return bytes;
  }
  const std::span<const std::byte> bytes{wqe.buffer.data(), blueflame_.size()};
  std::ranges::copy(blueflame_, wqe.buffer.begin());
  blueflame_.clear();
  choose_fetch();
  return bytes;
}

[[gnu::flatten, gnu::hot, gnu::noinline]] void SendQueue::fetch_any(SendWqe& wqe) {
  const auto bytes = take_next(wqe);
  if (card_.log.enabled() && !bytes.empty()) [[unlikely]] {
    log_wqe(bytes);
  }
  bool stale = false;
  if (!read_ahead_.empty()) [[unlikely]] {
    stale = differs_from_read_ahead(bytes);
    read_ahead_.clear();
  }
  decode(fetched_, bytes, wqe);
  fetched_ += std::bit_cast<SendCookie>(wqe.cookie).strides;
  if (stale) [[unlikely]] {
    reject(
        wqe,
        "a block changed after it was read ahead: it was not stamped, or not written from its end");
  } else if (fetched_ - reported_ > capacity_) [[unlikely]] {
    reject(wqe, "it lies in the queue's headroom");
  }
}

[[gnu::noinline]] void SendQueue::log_wqe(std::span<const std::byte> bytes) const {
  card_.log.write(describe_send_wqe(qpn_, service_, bytes));
}

[[gnu::flatten, gnu::hot]] void SendQueue::reload(SendWqe& wqe) {
  const uint32_t index = std::bit_cast<SendCookie>(wqe.cookie).index;
  if (!has_plain_ || !decode_plain(index, wqe)) {
    decode(index, load_wqe(index, wqe), wqe);
  }
}

inline void SendQueue::decode(uint32_t index, std::span<const std::byte> bytes,
                              SendWqe& wqe) const {
  const auto control = WqeReader{bytes}.take<hw::ControlSegment>();
  const auto strides =
      static_cast<uint16_t>(((std::max<size_t>(bytes.size(), 1) - 1) >> shape_.log_stride) + 1);
  const uint32_t flags = control.srcrb_flags;
  wqe.cookie = std::bit_cast<uint64_t>(SendCookie{index, strides, control.opcode()});
  wqe.opcode = service_ == QpService::mlx ? SendOpcode::local
                                          : transport_opcodes[to_underlying(control.opcode())];
  wqe.fence =
      (control.fence_size & hw::control::fence) != 0 ? Fence::reads_and_atomics : Fence::none;
  if ((flags & hw::control::strong_order) != 0) [[unlikely]] {
    wqe.fence = Fence::everything;
  }
  wqe.signalled = (flags & hw::control::cq_update) != 0;
  wqe.solicited = (flags & hw::control::solicited) != 0;
  wqe.inline_data = {};
  wqe.segments.count = 0;
  if (const char* fault = decode_request(control, bytes, wqe)) [[unlikely]] {
    reject(wqe, fault);
  }
}

inline const char* SendQueue::decode_request(const hw::ControlSegment& control,
                                             std::span<const std::byte> bytes, SendWqe& wqe) const {
  if (bytes.empty() || (opcodes_ >> to_underlying(control.opcode()) & 1) == 0) [[unlikely]] {
    return "it has no size, or an opcode that the QP's service lacks";
  }
  if (wqe.opcode == SendOpcode::local) {
    wqe.inline_data = bytes;
    const bool changes_key = control.opcode() >= WqeOpcode::bind_mw;
    return changes_key && wqe.fence != Fence::everything ? "it changes a key without strong order"
                                                         : nullptr;
  }
  WqeReader reader{bytes.subspan(sizeof control)};
  wqe.immediate = control.imm;
  wqe.xrc_srq = control.srcrb_flags >> hw::control::xrc_srqn_shift;
  if (service_ == QpService::ud) {
    if (const char* fault = decode_address(reader.take<hw::DatagramSegment>(), wqe)) [[unlikely]] {
      return fault;
    }
  } else if (wqe.opcode >= SendOpcode::write) {
    const auto remote = reader.take<hw::RemoteAddressSegment>();
    wqe.remote_address = remote.raddr;
    wqe.remote_key = remote.rkey;
    if (wqe.opcode >= SendOpcode::compare_swap) {
      decode_operands(reader, wqe);
    } else if (wqe.opcode == SendOpcode::read && bytes.size() > hw::read_wqe_max_size)
        [[unlikely]] {
      return "a READ takes at most 30 segments";
    }
  }
  return reader.overrun() ? "it is too short for its opcode"
                          : decode_payload(reader, bytes.size(), wqe);
}

const char* SendQueue::decode_address(const hw::DatagramSegment& datagram, SendWqe& wqe) const {
  const hw::AddressVector& av = datagram.av;
  const uint32_t levels = av.sl_tclass_flowlabel;
  wqe.remote_qp = datagram.dqpn & wire::mask24;
  wqe.qkey = datagram.qkey;
  wqe.path = {.gid = av.dgid,
              .flow_label = levels & hw::QpPath::flow_label.max(),
              .source_index = av.gid_index,
              .hop_limit = av.hop_limit,
              .traffic_class = static_cast<uint8_t>(levels >> hw::av_tclass_shift)};
  if (port_->ethernet()) {
    wqe.path.mac = datagram.mac;
    wqe.path.udp_source_port = hw::roce_entropy(qpn_, wqe.remote_qp);
    wqe.path.service_level = levels >> hw::av_priority_shift;
    wqe.path.source_mac = port_->mac(source_mac_index_).value_or(wire::Mac{});
    if ((av.port_pd & hw::av_vlan_present) != 0) {
      wqe.path.vlan = datagram.vlan & wire::vlan_id_mask;
    }
  } else {
    wqe.path.lid = av.dlid;
    wqe.path.service_level = levels >> hw::av_ib_sl_shift;
    wqe.path.path_bits = av.g_slid & ~hw::av_grh;
    wqe.path.global = (av.g_slid & hw::av_grh) != 0;
  }
  if (card_.profile.checks_av_port && (av.port_pd >> hw::av_port_shift & 3) != port_->number()) {
    return "the address is for another port";
  }
  return (av.port_pd & wire::mask24) != pd_ ? "the address is of another domain" : nullptr;
}

void SendQueue::explain(const char* reason) const {
  log(LogLevel::debug, "emulated ConnectX-3: a WQE of QP {:#x} fails: {}", qpn_, reason);
  card_.log.write_if_enabled(
      [&] { return fmt::format("refused wqe qpn={:#x}: {}", qpn_, reason); });
}

void SendQueue::reject(SendWqe& wqe, const char* reason) const {
  explain(reason);
  wqe.opcode = SendOpcode::invalid;
  wqe.error = generic::Status::local_qp_operation;
}

}  // namespace rdmadev::mlx4::emu
