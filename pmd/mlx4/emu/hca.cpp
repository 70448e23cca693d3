#include "pmd/mlx4/emu/hca.hpp"

#include "pmd/mlx4/hw/uar.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using generic::Transaction;

constexpr uint32_t blueflame_buffer_size = (1U << log_blueflame_register_size) / 2;

// The first 8 bytes of a WQE that is written to a BlueFlame register.
struct BlueFlameHeader {
  Be32 index_and_opcode;
  Be32 qpn_and_size;

  uint16_t index() const { return index_and_opcode >> hw::blueflame_field_shift; }
  uint32_t qpn() const { return qpn_and_size >> hw::blueflame_field_shift; }
  size_t wqe_size() const { return size_t{qpn_and_size & hw::wqe_max_units} * hw::wqe_unit_size; }
};

}  // namespace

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
    card_.ports.open(events_, commands_);
  } catch (const std::bad_alloc&) {
    // No destructor runs, and these two outlive what they have been given.
    card_.ports.close();
    card_.keys.close();
    throw;
  }
}

Hca::~Hca() {
  card_.ports.close();
  card_.keys.close();
}

void Hca::ring(uint64_t offset, uint64_t value, unsigned size) {
  const auto uar = static_cast<uint32_t>(offset >> profile_.uar_shift);
  const uint64_t within = offset - (uint64_t{uar} << profile_.uar_shift);
  bool heard = false;
  if (size == sizeof(Be32) && within == hw::uar_send_doorbell) [[likely]] {
    card_.icm.dma().count(Transaction::mmio_write, size);
    heard = qps_.ring(uar, Be32::from_raw(value) >> hw::send_doorbell_qpn_shift);
  } else {
    heard = offset < uar_area_size ? ring_notification(uar, within, value, size)
                                   : ring_by_blueflame(offset, value, size);
  }
  if (!heard) [[unlikely]] {
    warn("UAR {:#x} has no {}-byte doorbell at {:#x}, or the queue is another UAR's", uar, size,
         within);
  }
}

// A piece of a WQE that was not combined. The first piece serves as a doorbell.
bool Hca::ring_by_blueflame(uint64_t offset, uint64_t value, unsigned size) {
  card_.icm.dma().count(Transaction::mmio_write, size);
  return size == sizeof value &&
         (offset % blueflame_buffer_size != 0 ||
          qps_.ring(uar_of_blueflame(offset), std::bit_cast<BlueFlameHeader>(value).qpn()));
}

// A card takes a WQE from BlueFlame only if its QP has nothing older to fetch.
QueuePair* Hca::qp_awaiting(uint64_t offset, uint64_t first_word) const {
  if (offset < uar_area_size || offset % blueflame_buffer_size != 0) {
    return nullptr;
  }
  const auto header = std::bit_cast<BlueFlameHeader>(first_word);
  QueuePair* qp = qps_.find(header.qpn());
  return qp != nullptr && qp->awaits(uar_of_blueflame(offset), header.index()) ? qp : nullptr;
}

size_t Hca::blueflame_size(uint64_t offset, uint64_t first_word) const {
  const size_t size =
      align_up(std::bit_cast<BlueFlameHeader>(first_word).wqe_size(), hw::wqe_block_size);
  return size <= blueflame_buffer_size && qp_awaiting(offset, first_word) != nullptr ? size : 0;
}

void Hca::take_blueflame(uint64_t offset, std::span<const std::byte> wqe) {
  const auto first_word = load<uint64_t>(wqe.data());
  if (QueuePair* qp = qp_awaiting(offset, first_word)) {
    card_.icm.dma().count(Transaction::mmio_write, wqe.size());
    qp->take_blueflame(wqe.first(std::bit_cast<BlueFlameHeader>(first_word).wqe_size()));
  } else {
    ring(offset, first_word, sizeof first_word);
  }
}

bool Hca::ring_notification(uint32_t uar, uint64_t within, uint64_t value, unsigned size) {
  if (size == sizeof(hw::CqArmDoorbell) && within == hw::uar_cq_doorbell) {
    card_.icm.dma().count(Transaction::mmio_write, size);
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
