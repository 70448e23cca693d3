#include "pmd/mlx5/emu/verbs/send_queue.hpp"

#include "pmd/mlx5/emu/verbs/umr.hpp"
#include "pmd/mlx5/emu/verbs/wqe_log.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using generic::Fence;
using generic::SendOpcode;
using generic::SendWqe;
using generic::Status;
using hw::ServiceType;
using hw::WqeOpcode;

// A card has only so many UMRs under way; older ones have finished.
constexpr size_t max_unfenced_keys = 16;

template <class... Opcodes>
constexpr uint64_t opcode_set(Opcodes... opcodes) {
  return ((uint64_t{1} << to_underlying(opcodes)) | ...);
}

constexpr uint64_t opcodes_of(ServiceType service) {
  using enum WqeOpcode;
  constexpr uint64_t datagram = opcode_set(nop, send, send_imm);
  constexpr uint64_t unreliable = datagram | opcode_set(rdma_write, rdma_write_imm, umr);
  constexpr uint64_t reliable =
      unreliable | opcode_set(send_inval, rdma_read, atomic_cs, atomic_fa);
  switch (service) {
    case ServiceType::rc:
      return reliable | opcode_set(tag_matching);
    case ServiceType::xrc:
      return reliable;
    case ServiceType::uc:
      return unreliable;
    case ServiceType::reg_umr:
      return opcode_set(nop, umr);
    default:
      return datagram;
  }
}

constexpr SendOpcode translate(WqeOpcode opcode) {
  switch (opcode) {
    case WqeOpcode::send:
      return SendOpcode::send;
    case WqeOpcode::send_imm:
      return SendOpcode::send_immediate;
    case WqeOpcode::send_inval:
      return SendOpcode::send_invalidate;
    case WqeOpcode::rdma_write:
      return SendOpcode::write;
    case WqeOpcode::rdma_write_imm:
      return SendOpcode::write_immediate;
    case WqeOpcode::rdma_read:
      return SendOpcode::read;
    case WqeOpcode::atomic_cs:
      return SendOpcode::compare_swap;
    case WqeOpcode::atomic_fa:
      return SendOpcode::fetch_add;
    default:
      return SendOpcode::local;
  }
}

// The transport needs no small fence, since it runs local requests in order.
constexpr Fence fence_of(uint8_t fm_ce_se) {
  switch (fm_ce_se & hw::control::fence_mask) {
    case hw::control::fence:
    case hw::control::small_and_fence:
      return Fence::reads_and_atomics;
    case hw::control::strong_ordering:
      return Fence::everything;
    default:
      return Fence::none;
  }
}

bool waits_for_umrs(uint8_t fm_ce_se) {
  const uint8_t mode = fm_ce_se & hw::control::fence_mask;
  return mode != 0 && mode != hw::control::fence;
}

}  // namespace

SendQueue::SendQueue(Hca& hca, uint32_t qpn, ServiceType service, Parts parts)
    : parts_(std::move(parts)),
      log_(hca.log()),
      dma_(hca.dma()),
      qpn_(qpn),
      service_(service),
      ethernet_(hca.vport().type() == hw::PortType::eth) {}

void SendQueue::rewind() {
  fetched_ = 0;
  posted_ = 0;
  rung_ = false;
  unfenced_keys_.clear();
  blueflame_.clear();
}

void SendQueue::take_blueflame(std::span<const std::byte> wqe) {
  blueflame_.assign(wqe.begin(), wqe.end());
  posted_ += wqe.size() / hw::wqe_block_size;
  unfenced_keys_.clear();
}

// The doorbell only wakes the queue. The doorbell record, which Linux's mlx5r_ring_db() writes
// first, says how many WQEs there are.
[[gnu::noinline]] SendQueue::Poll SendQueue::read_record() {
  if (!std::exchange(rung_, false)) {
    return Poll::empty;
  }
  const auto counter = parts_.producer.read();
  if (!counter || static_cast<uint16_t>(*counter - fetched_) > 1U << parts_.log_size) [[unlikely]] {
    return Poll::broken;
  }
  posted_ = static_cast<uint16_t>(*counter);
  unfenced_keys_.clear();
  return posted_ == fetched_ ? Poll::empty : Poll::ready;
}

inline const std::byte* SendQueue::block(uint32_t index) {
  const uint64_t position = index & ((1U << parts_.log_size) - 1);
  return parts_.memory.readable(parts_.offset + position * hw::wqe_block_size);
}

// Empty if the WQE has no size or cannot be read.
inline std::span<const std::byte> SendQueue::load_wqe(uint16_t index, SendWqe& wqe) {
  const std::byte* first = block(index);
  if (first == nullptr) [[unlikely]] {
    return {};
  }
  const size_t size = load<hw::ControlSegment>(first).units() * hw::wqe_unit_size;
  return size <= hw::wqe_block_size ? std::span{first, size} : join_blocks(index, size, wqe);
}

[[gnu::noinline]] std::span<const std::byte> SendQueue::join_blocks(uint16_t index, size_t size,
                                                                    SendWqe& wqe) {
  const auto last = static_cast<uint32_t>((size - 1) / hw::wqe_block_size);
  const bool wraps = ((index & ((1U << parts_.log_size) - 1)) + last) >> parts_.log_size != 0;
  // It spans two pages at most, so its ends tell whether it is in one piece.
  if (const std::byte* first = block(index);
      !wraps && first != nullptr && block(index + last) == first + last * hw::wqe_block_size) {
    return {first, size};
  }
  for (uint32_t i = 0; i <= last; ++i) {
    const std::byte* part = block(index + i);
    if (part == nullptr) {
      return {};
    }
    std::memcpy(&wqe.buffer[i * hw::wqe_block_size], part, hw::wqe_block_size);
  }
  return {wqe.buffer.data(), size};
}

inline std::span<const std::byte> SendQueue::take_next(SendWqe& wqe) {
  if (blueflame_.empty()) [[likely]] {
    const auto bytes = load_wqe(fetched_, wqe);
    dma_.count(generic::Transaction::dma_read, align_up(bytes.size(), hw::wqe_block_size));
    return bytes;
  }
  return take_from_blueflame(wqe);
}

[[gnu::noinline]] std::span<const std::byte> SendQueue::take_from_blueflame(SendWqe& wqe) {
  std::ranges::copy(blueflame_, wqe.buffer.begin());
  blueflame_.clear();
  return {wqe.buffer.data(),
          load<hw::ControlSegment>(wqe.buffer.data()).units() * hw::wqe_unit_size};
}

void SendQueue::fetch(SendWqe& wqe) {
  const auto bytes = take_next(wqe);
  decode(fetched_, bytes, wqe);
  if (bytes.empty()) [[unlikely]] {
    ++fetched_;
    return;
  }
  if (log_.enabled()) [[unlikely]] {
    log_wqe(bytes);
  }
  const auto blocks = static_cast<uint16_t>(divide_up(bytes.size(), hw::wqe_block_size));
  if (blocks > static_cast<uint16_t>(posted_ - fetched_)) [[unlikely]] {
    reject_for_good(wqe, Status::local_qp_operation, "it runs past the doorbell record");
    fetched_ = posted_;
    return;
  }
  fetched_ += blocks;
  if (wqe.opcode == SendOpcode::local || !unfenced_keys_.empty()) [[unlikely]] {
    check_fence(load<hw::ControlSegment>(bytes.data()), wqe);
  }
}

[[gnu::noinline]] void SendQueue::log_wqe(std::span<const std::byte> bytes) const {
  log_.write(describe_send_wqe(service_, bytes));
}

void SendQueue::reload(SendWqe& wqe) {
  const auto cookie = SendCookie::from(wqe.cookie);
  decode(cookie.index, load_wqe(cookie.index, wqe), wqe);
  if (cookie.fault != Status::success) [[unlikely]] {
    wqe.cookie = cookie.packed();
    wqe.opcode = SendOpcode::invalid;
    wqe.error = cookie.fault;
  }
}

// A card runs a UMR in parallel with later WQEs, which may see the old key unless one of them has a
// small fence. Here a WQE that was rung together with the UMR always loses that race.
[[gnu::noinline]] void SendQueue::check_fence(const hw::ControlSegment& control, SendWqe& wqe) {
  if (waits_for_umrs(control.fm_ce_se)) {
    unfenced_keys_.clear();
  }
  for (const generic::Segment& segment : wqe.segments.view()) {
    if (std::ranges::count(unfenced_keys_, hw::mkey_index(segment.key)) != 0) {
      reject_for_good(wqe, Status::local_protection, "it uses a UMR's key without a small fence");
      return;
    }
  }
  if (control.opcode() == WqeOpcode::umr) {
    if (unfenced_keys_.size() == max_unfenced_keys) {
      unfenced_keys_.erase(unfenced_keys_.begin());
    }
    unfenced_keys_.push_back(hw::mkey_index(control.imm));
  }
}

inline void SendQueue::decode(uint16_t index, std::span<const std::byte> bytes,
                              SendWqe& wqe) const {
  WqeReader reader{bytes};
  const auto control = reader.take<hw::ControlSegment>();
  // Specialises the decoder for the commonest services and opcodes, by making them constants.
  const auto decode_if = [&](ServiceType service, WqeOpcode opcode) {
    const bool matches = control.opcode() == opcode && service_ == service;
    if (matches) {
      decode_as(service, opcode, index, control, bytes, reader, wqe);
    }
    return matches;
  };
  if (!decode_if(ServiceType::rc, WqeOpcode::rdma_write) &&
      !decode_if(ServiceType::rc, WqeOpcode::send) &&
      !decode_if(ServiceType::rc, WqeOpcode::rdma_read) &&
      !decode_if(ServiceType::ud, WqeOpcode::send)) {
    decode_as(service_, control.opcode(), index, control, bytes, reader, wqe);
  }
}

inline void SendQueue::decode_as(ServiceType service, WqeOpcode opcode, uint16_t index,
                                 const hw::ControlSegment& control,
                                 std::span<const std::byte> bytes, WqeReader reader,
                                 SendWqe& wqe) const {
  const uint8_t completion = control.fm_ce_se & hw::control::completion_mask;
  wqe.cookie = SendCookie{index, opcode, completion == hw::control::cq_update_and_eqe}.packed();
  wqe.opcode = translate(opcode);
  wqe.fence = fence_of(control.fm_ce_se);
  wqe.signalled = completion >= hw::control::cq_update;
  wqe.solicited = (control.fm_ce_se & hw::control::solicited) != 0;
  wqe.immediate = control.imm;
  wqe.inline_data = {};
  wqe.segments.count = 0;

  if (bytes.empty()) [[unlikely]] {
    reject(wqe, "it has no size, or cannot be read");
  } else if (control.index() != index || control.qpn() != qpn_) [[unlikely]] {
    reject(wqe, "its index or QP number is wrong");
  } else if (to_underlying(opcode) >= 64 ||
             (opcodes_of(service) >> to_underlying(opcode) & 1) == 0 || control.opmod() != 0)
      [[unlikely]] {
    reject(wqe, "the QP's service has no such opcode");
  } else if (translate(opcode) != SendOpcode::local) [[likely]] {
    decode_request(service, opcode, reader, wqe);
  } else if (opcode == WqeOpcode::umr && bytes.size() < umr_header_size) {
    reject(wqe, "it is too short for a UMR");
  } else {
    wqe.inline_data = bytes;
  }
}

inline void SendQueue::decode_request(ServiceType service, WqeOpcode opcode, WqeReader& reader,
                                      SendWqe& wqe) const {
  if (service == ServiceType::xrc) {
    wqe.xrc_srq = reader.take<hw::XrcSegment>().xrc_srqn & 0xffffff;
  } else if (is_datagram(service)) {
    decode_address(reader.take<hw::AddressVector>(), wqe);
  }
  if (has_remote_address(opcode)) {
    const auto remote = reader.take<hw::RemoteAddressSegment>();
    wqe.remote_address = remote.raddr;
    wqe.remote_key = remote.rkey;
  }
  if (is_atomic(opcode)) {
    const auto atomic = reader.take<hw::AtomicSegment>();
    wqe.swap_or_add = atomic.swap_add;
    wqe.compare = atomic.compare;
  }
  decode_payload(reader, wqe);
  if (reader.overrun()) [[unlikely]] {
    reject(wqe, "its segments run past its size");
  } else if (!wqe.inline_data.empty() && (opcode == WqeOpcode::rdma_read || is_atomic(opcode)))
      [[unlikely]] {
    reject(wqe, "a READ or an atomic has inline data");
  }
}

inline void SendQueue::decode_address(const hw::AddressVector& av, SendWqe& wqe) const {
  wqe.remote_qp = av.dqp_dct & 0xffffff;
  wqe.qkey = av.qkey;
  wqe.path = {.gid = av.rgid,
              .flow_label = av.grh_gid_fl & 0xfffff,
              .source_index = static_cast<uint8_t>(av.grh_gid_fl >> hw::av_gid_index_shift),
              .hop_limit = av.hop_limit,
              .traffic_class = av.tclass};
  if (ethernet_) {
    wqe.path.mac = av.rmac;
    wqe.path.udp_source_port = av.rlid;
    wqe.path.service_level = av.stat_rate_sl >> 1 & 7;
    wqe.path.global = true;
  } else {
    wqe.path.lid = av.rlid;
    wqe.path.path_bits = av.fl_mlid & hw::av_path_bits_mask;
    wqe.path.service_level = av.stat_rate_sl & 0xf;
    wqe.path.global = (av.grh_gid_fl & hw::av_grh) != 0;
  }
  if ((av.dqp_dct & hw::av_extended) == 0) {
    reject(wqe, "compact address vectors are not offered");
  }
}

inline void SendQueue::decode_payload(WqeReader& reader, SendWqe& wqe) const {
  static_assert(hw::wqe_max_units <= generic::max_segments);
  uint32_t count = 0;
  for (bool first = true; reader.left() != 0; first = false) {
    const std::byte* start = reader.position();
    const auto data = reader.take<hw::DataSegment>();
    if ((data.byte_count & hw::inline_segment_flag) == 0) {
      wqe.segments.items[count++] = segment_of(data);
    } else if (first) {
      const uint32_t length = data.byte_count & hw::inline_byte_count_mask;
      reader.skip(align_up(sizeof(hw::InlineSegment) + length, hw::wqe_unit_size) - sizeof data);
      wqe.inline_data = {start + sizeof(hw::InlineSegment), reader.overrun() ? 0 : length};
    } else {
      reject(wqe, "inline data follows another segment");
      return;
    }
  }
  wqe.segments.count = count;
}

[[gnu::noinline]] void SendQueue::reject(SendWqe& wqe, const char* reason) const {
  wqe.opcode = SendOpcode::invalid;
  wqe.error = reject_wqe(qpn_, Status::local_qp_operation, reason);
}

[[gnu::noinline]] void SendQueue::reject_for_good(SendWqe& wqe, Status status,
                                                  const char* reason) const {
  auto cookie = SendCookie::from(wqe.cookie);
  cookie.fault = status;
  wqe.cookie = cookie.packed();
  wqe.opcode = SendOpcode::invalid;
  wqe.error = reject_wqe(qpn_, status, reason);
}

}  // namespace rdmadev::mlx5::emu
