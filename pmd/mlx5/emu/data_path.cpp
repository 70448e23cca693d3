#include "pmd/mlx5/emu/data_path.hpp"

#include "lib/base/log.hpp"
#include "pmd/mlx5/hw/uar.hpp"

namespace rdmadev::mlx5::emu {
namespace {

// Half of a send doorbell register.
constexpr uint32_t send_doorbell_stride = 0x100;

bool is_send_doorbell(uint64_t offset) {
  return offset >= hw::uar_send_doorbell && offset < hw::uar_page_size &&
         offset % send_doorbell_stride == 0;
}

// The index, opcode, queue and size that open a WQE.
hw::ControlSegment control_in(uint64_t first_word) {
  const auto words = std::bit_cast<std::array<Be32, 2>>(first_word);
  return {words[0], words[1]};
}

// The doorbell is the start of a control segment, whose second word opens with the queue.
uint32_t queue_rung(uint64_t value) { return Be32::from_raw(value >> 32) >> 8; }

}  // namespace

DataPath::DataPath(Card card, const Capabilities& capabilities, uint16_t issi)
    : hca_(card, capabilities, issi),
      uar_shift_(hca_.uar_shift()),
      verbs_(hca_, card.vport.port()) {
  card.vport.add_commands(hca_.commands());
  if (card.vport.type() == hw::PortType::eth) {
    ethernet_.emplace(hca_, verbs_);
  }
}

std::optional<unsigned> DataPath::engine_rung(const generic::Engines& engines, uint64_t offset,
                                              uint64_t value, unsigned size) {
  if (size != 8 || !is_send_doorbell(offset % hw::uar_page_size)) {
    return std::nullopt;
  }
  return queue_rung(value) >= Ethernet::first_sq ? 0 : engines.of_qp(queue_rung(value));
}

void DataPath::ring_send(uint32_t uar, uint64_t value) {
  const uint32_t queue = queue_rung(value);
  if (queue >= Ethernet::first_sq && ethernet_) {
    ethernet_->ring_send(uar, queue);
  } else {
    hca_.dma().count(generic::Transaction::mmio_write, sizeof value);
    verbs_.ring_send(uar, value);
  }
}

// The QP that can take this BlueFlame write. A card does so only if nothing older is left to fetch.
QueuePair* DataPath::qp_awaiting(uint64_t offset, uint64_t first_word) {
  const auto uar = static_cast<uint32_t>(offset >> uar_shift_);
  if (!hca_.uars().allocated(uar) || !is_send_doorbell(offset - (uint64_t{uar} << uar_shift_))) {
    return nullptr;
  }
  QueuePair* qp = verbs_.find_qp(queue_rung(first_word));
  return qp != nullptr && qp->awaits(uar, control_in(first_word).index()) ? qp : nullptr;
}

size_t DataPath::blueflame_size(uint64_t offset, uint64_t first_word) {
  const size_t size =
      align_up(control_in(first_word).units() * hw::wqe_unit_size, hw::wqe_block_size);
  return size <= send_doorbell_stride && qp_awaiting(offset, first_word) != nullptr ? size : 0;
}

void DataPath::take_blueflame(uint64_t offset, std::span<const std::byte> wqe) {
  const auto first_word = load<uint64_t>(wqe.data());
  if (QueuePair* qp = qp_awaiting(offset, first_word)) {
    hca_.dma().count(generic::Transaction::mmio_write, wqe.size());
    qp->take_blueflame(wqe);
  } else {
    ring(offset, first_word, sizeof first_word);
  }
}

void DataPath::ring(uint64_t offset, uint64_t value, unsigned size) {
  const auto uar = static_cast<uint32_t>(offset >> uar_shift_);
  const uint64_t within = offset - (uint64_t{uar} << uar_shift_);
  const bool arms_eq = within == hw::uar_eq_arm_doorbell;
  if (!hca_.uars().allocated(uar)) [[unlikely]] {
    log(LogLevel::warning, "emulated ConnectX: UAR {:#x} was rung, but is not allocated", uar);
  } else if (size == 8 && is_send_doorbell(within)) {
    ring_send(uar, value);
  } else if (size == 8 && within == hw::uar_cq_doorbell) {
    hca_.dma().count(generic::Transaction::mmio_write, size);
    verbs_.ring_cq(uar, value);
  } else if (size == 4 && (arms_eq || within == hw::uar_eq_update_doorbell)) {
    hca_.ring_eq(uar, Be32::from_raw(value), arms_eq);
  } else if (size == 8 && is_send_doorbell(align_down(within, send_doorbell_stride))) {
    // A piece of a WQE that was not combined. Its first piece has served as a doorbell.
    hca_.dma().count(generic::Transaction::mmio_write, size);
  } else {
    log(LogLevel::warning, "emulated ConnectX: a UAR has no {}-byte doorbell at {:#x}", size,
        within);
  }
}

}  // namespace rdmadev::mlx5::emu
