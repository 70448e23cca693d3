#include "pmd/qedr/emu/work_queues.hpp"

namespace rdmadev::qedr::emu {
namespace {

using generic::SendOpcode;
using generic::Take;
using hw::wqe_element_size;
using hw::WqeType;

struct WqeShape {
  SendOpcode opcode;
  uint8_t fixed_elements;
};

// By WqeType.
constexpr auto wqe_shapes = std::to_array<WqeShape>({
    {SendOpcode::send, 2},
    {SendOpcode::send_immediate, 2},
    {SendOpcode::send_invalidate, 2},
    {SendOpcode::write, 2},
    {SendOpcode::write_immediate, 2},
    {SendOpcode::read, 2},
    {SendOpcode::compare_swap, 3},
    {SendOpcode::fetch_add, 3},
    {SendOpcode::local, 1},
    {SendOpcode::local, 2},
});

constexpr uint32_t max_wqe_elements = 2 + hw::max_inline_data / wqe_element_size;

const char* decode_inline(std::span<const std::byte> data, uint32_t length, generic::SendWqe& wqe) {
  if (wqe.opcode >= SendOpcode::read || align_up(length, wqe_element_size) != data.size()) {
    return "its inline data does not fill it, or its opcode takes none";
  }
  for (size_t done = 0; done < data.size(); done += sizeof(uint64_t)) {
    store(&wqe.buffer[done], byte_swap(load<uint64_t>(&data[done])));
  }
  wqe.inline_data = {wqe.buffer.data(), length};
  return nullptr;
}

const char* decode_pointers(std::span<const std::byte> data, uint32_t length,
                            generic::SendWqe& wqe) {
  const size_t count = data.size() / sizeof(hw::SqSge);
  if (count > hw::max_sges) [[unlikely]] {
    return "it has more than 4 segments";
  }
  uint64_t total = 0;
  for (size_t index = 0; index < count; ++index) {
    const auto sge = load<hw::SqSge>(&data[index * sizeof(hw::SqSge)]);
    wqe.segments.items[index] = {sge.addr, sge.length, sge.l_key};
    total += sge.length;
  }
  wqe.segments.count = count;
  return total == length || wqe.opcode > SendOpcode::read
             ? nullptr
             : "its length is not that of its segments";
}

// The elements after a receive's header, if it has one.
Take read_segments(PagedRing& ring, uint32_t& place, uint32_t count, uint32_t key_mask,
                   generic::ReceiveWqe& wqe) {
  wqe.segments.count = std::min(count, hw::max_sges);
  for (generic::Segment& segment : std::span{wqe.segments.items}.first(wqe.segments.count)) {
    const auto sge = ring.get<hw::RqSge>(place);
    segment = {sge.addr, sge.length, sge.flags & key_mask};
    place = ring.after(place, sizeof sge);
  }
  return count > hw::max_sges ? Take::malformed : Take::taken;
}

}  // namespace

const char* SendQueue::fetch(generic::SendWqe& wqe) {
  const auto header = ring_.get<hw::WqeHeader>(place_);
  const uint32_t place = place_;
  place_ = ring_.after(place, header.wqe_size * wqe_element_size);
  wqe.cookie = std::bit_cast<uint64_t>(SendCookie{place, ++fetched_});
  const char* const fault = decode(header, place, wqe);
  // The firmware walks back by these sizes when it sends again.
  const uint8_t previous = std::exchange(previous_size_, header.wqe_size);
  return previous != 0 && previous != header.prev_wqe_size ? "prev_wqe_size is wrong" : fault;
}

const char* SendQueue::reload(generic::SendWqe& wqe) {
  const uint32_t place = std::bit_cast<SendCookie>(wqe.cookie).place;
  return decode(ring_.get<hw::WqeHeader>(place), place, wqe);
}

inline const char* SendQueue::decode(const hw::WqeHeader& header, uint32_t place,
                                     generic::SendWqe& wqe) {
  namespace flag = hw::wqe_flag;
  wqe.signalled = (header.flags & flag::comp) != 0 || signals_all_;
  wqe.solicited = (header.flags & flag::se) != 0;
  wqe.fence = (header.flags & flag::inv_fence) != 0  ? generic::Fence::everything
              : (header.flags & flag::rd_fence) != 0 ? generic::Fence::reads_and_atomics
                                                     : generic::Fence::none;
  wqe.inline_data = {};
  wqe.segments.count = 0;
  if (to_underlying(header.req_type) >= wqe_shapes.size() || (header.flags & flag::read_inv) != 0)
      [[unlikely]] {
    return "the emulator has no such request";
  }
  const auto [opcode, fixed_elements] = wqe_shapes[to_underlying(header.req_type)];
  const std::byte* bytes = ring_.at(place);
  if (header.wqe_size < fixed_elements || header.wqe_size > max_wqe_elements || bytes == nullptr)
      [[unlikely]] {
    return "its size does not suit its type, or it cannot be read";
  }
  const uint32_t size = header.wqe_size * wqe_element_size;
  if (const uint32_t room = hw::ring_page_size - place % hw::ring_page_size; size > room)
      [[unlikely]] {
    // Inline data goes into the first half of the buffer.
    std::byte* const joined = &wqe.buffer[wqe.buffer.size() / 2];
    std::memcpy(joined, bytes, room);
    const std::byte* const rest = ring_.at(ring_.after(place, room));
    if (rest == nullptr) {
      return "it cannot be read";
    }
    std::memcpy(joined + room, rest, size - room);
    bytes = joined;
  }
  wqe.opcode = opcode;
  if (opcode == SendOpcode::local) {
    wqe.inline_data = {bytes, size};
    return nullptr;
  }
  const auto remote = load<hw::RemoteElement>(bytes + sizeof header);
  wqe.immediate = header.imm_data;
  wqe.remote_address = remote.remote_va;
  wqe.remote_key = remote.r_key;
  if (opcode > SendOpcode::read) {
    const auto operands = load<hw::AtomicElement>(bytes + sizeof header + sizeof remote);
    wqe.compare = operands.cmp_data;
    wqe.swap_or_add = operands.swap_data;
  }
  const auto data = std::span{bytes, size}.subspan(size_t{fixed_elements} * wqe_element_size);
  return (header.flags & flag::inline_data) != 0 ? decode_inline(data, header.length, wqe)
                                                 : decode_pointers(data, header.length, wqe);
}

Take ReceiveQueue::take(generic::ReceiveWqe& wqe) {
  if (taken_ == produced_) {
    return Take::empty;
  }
  wqe.cookie = ++taken_;
  const uint32_t count =
      ring_.get<hw::RqSge>(place_).flags >> hw::rq_sge_count_shift & hw::rq_sge_count_mask;
  const Take result = read_segments(ring_, place_, count, (1U << hw::rq_sge_count_shift) - 1, wqe);
  return count == 0 ? Take::malformed : result;
}

std::optional<uint16_t> ReceiveQueue::take_all() {
  return std::exchange(taken_, produced_) != produced_ ? std::optional{taken_} : std::nullopt;
}

Result<std::shared_ptr<Srq>> Srq::create(Card& card, ConstView<hw::CreateSrq> request,
                                         EventRing& events) {
  using hw::CreateSrq;
  RDMADEV_TRY(card.registers.srq_context(request.get(CreateSrq::srq_idx)));
  const auto ring =
      RDMADEV_TRY(PagedRing::create(card.dma, request.get(CreateSrq::pbl_base_addr),
                                    request.get(CreateSrq::pages_in_srq_pbl), DmaDirection::read));
  const uint64_t producers = request.get(CreateSrq::producers_addr);
  if (producers % sizeof(hw::SrqProducers) != 0 || !card.dma.observe<uint64_t>(Iova{producers})) {
    return fail(EFAULT, "its producers are misaligned, or cannot be read");
  }
  if (request.get(CreateSrq::page_size) != hw::ring_page_size ||
      request.get<bool>(CreateSrq::xrc_flag)) {
    return fail(EOPNOTSUPP, "the emulator has only plain SRQs with 4 KiB pages");
  }
  return reserve::make_shared<Srq>(card.dma, request, ring, events);
}

Srq::Srq(generic::Dma& dma, ConstView<hw::CreateSrq> request, PagedRing ring, EventRing& events)
    : dma_(dma),
      ring_(ring),
      events_(events),
      producers_{request.get(hw::CreateSrq::producers_addr)},
      number_(request.get(hw::CreateSrq::srq_idx)),
      pd_(request.get(hw::CreateSrq::pd_id)) {}

Take Srq::take(generic::ReceiveWqe& wqe) {
  const auto both = dma_.observe<uint64_t>(producers_);
  const uint32_t produced = both ? std::bit_cast<hw::SrqProducers>(*both).wqe_prod : taken_;
  if (produced == taken_) {
    return Take::empty;
  }
  if (produced - ++taken_ < limit_) {
    limit_ = 0;
    events_.raise(hw::AsyncEvent::srq_limit, number_);
  }
  const auto header = ring_.get<hw::SrqWqeHeader>(place_);
  place_ = ring_.after(place_, sizeof header);
  wqe.cookie = header.wr_id;
  wqe.pd = pd_;
  return read_segments(ring_, place_, header.num_sges, ~0U, wqe);
}

}  // namespace rdmadev::qedr::emu
