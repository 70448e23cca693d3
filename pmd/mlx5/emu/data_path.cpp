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
    verbs_.ring_send(uar, value);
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
    verbs_.ring_cq(uar, value);
  } else if (size == 4 && (arms_eq || within == hw::uar_eq_update_doorbell)) {
    hca_.ring_eq(uar, Be32::from_raw(value), arms_eq);
  } else {
    log(LogLevel::warning, "emulated ConnectX: a UAR has no {}-byte doorbell at {:#x}", size,
        within);
  }
}

}  // namespace rdmadev::mlx5::emu
