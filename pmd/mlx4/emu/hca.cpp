#include "pmd/mlx4/emu/hca.hpp"

#include "pmd/mlx4/hw/uar.hpp"

namespace rdmadev::mlx4::emu {

Hca::Hca(generic::PciHost& host, const Chip& chip, Profile profile)
    : profile_(std::move(profile)),
      events_(host, chip.icm, profile_, commands_),
      card_{chip, profile_, events_},
      cqs_(card_, commands_),
      srqs_(card_, cqs_, commands_),
      qps_(card_, cqs_, srqs_, commands_),
      steering_(card_, qps_, commands_) {
  try {
    card_.keys.open(profile_, commands_);
    card_.port.open(events_, commands_);
  } catch (const std::bad_alloc&) {
    // No destructor runs, and these two outlive what they have been given.
    card_.port.close();
    card_.keys.close();
    throw;
  }
}

Hca::~Hca() {
  card_.port.close();
  card_.keys.close();
}

void Hca::ring(uint64_t offset, uint64_t value, unsigned size) {
  const auto uar = static_cast<uint32_t>(offset >> profile_.uar_shift);
  const uint64_t within = offset - (uint64_t{uar} << profile_.uar_shift);
  const bool heard = size == sizeof(Be32) && within == hw::uar_send_doorbell
                         ? qps_.ring(uar, Be32::from_raw(value) >> hw::send_doorbell_qpn_shift)
                         : ring_notification(uar, within, value, size);
  if (!heard) [[unlikely]] {
    warn("UAR {:#x} has no {}-byte doorbell at {:#x}, or the queue is another UAR's", uar, size,
         within);
  }
}

bool Hca::ring_notification(uint32_t uar, uint64_t within, uint64_t value, unsigned size) {
  if (size == sizeof(hw::CqArmDoorbell) && within == hw::uar_cq_doorbell) {
    const auto doorbell = load<hw::CqArmDoorbell>(&value);
    Cq* cq = cqs_.table().find(doorbell.sequence_command_cqn & (profile_.cqc.count - 1));
    return cq != nullptr && cq->arm(uar, doorbell);
  }
  const uint64_t slot = (within - hw::eq_doorbell_offset) / hw::eq_doorbell_stride;
  if (size != sizeof(Be32) || slot >= hw::eqs_per_uar || within % hw::eq_doorbell_stride != 0) {
    return false;
  }
  EventQueue* eq = events_.queues().find(uar * hw::eqs_per_uar + slot);
  if (eq != nullptr) {
    eq->ring(Be32::from_raw(value));
  }
  return eq != nullptr;
}

}  // namespace rdmadev::mlx4::emu
