// What the RDMA objects share: their numbering, their doorbell records and their events.
#pragma once

#include <random>

#include "lib/emu/dma.hpp"
#include "pmd/mlx5/emu/hca.hpp"

namespace rdmadev::mlx5::emu {

namespace generic = rdmadev::emu;
using generic::DoorbellRecord;

// What a ScatteredTable holds. Software knows it by id(); number() is only its slot.
class ScatteredObject : public Object {
 public:
  ScatteredObject(uint32_t slot, uint32_t prefix) : Object(slot), id_(prefix | slot) {}

  uint32_t id() const { return id_; }

 private:
  uint32_t id_;
};

// Firmware promises only 24-bit numbers, so these have arbitrary bits above their slot. A driver
// that expects small or consecutive ones fails here, and a stale one seldom names a new object.
template <class T, unsigned SlotBits>
class ScatteredTable {
 public:
  // Lower numbers are special: QP0 and QP1, reserved keys, and "no SRQ".
  static constexpr uint32_t first_slot = 8;

  ScatteredTable(FirmwarePages& pages, std::string_view kind, uint32_t log_count, uint64_t seed)
      : slots_(pages, kind, first_slot, 1U << std::min(log_count, SlotBits)),
        kind_(kind),
        random_(seed) {}

  // Makes T(slot, prefix, args...).
  template <class... Args>
  Outcome<T*> create(Args&&... args) {
    return create_in_share(0, 1, std::forward<Args>(args)...);
  }

  // The same, with an id whose bits above the slot equal `share` modulo `shares`.
  template <class... Args>
  Outcome<T*> create_in_share(uint32_t share, uint32_t shares, Args&&... args) {
    const uint32_t prefix =
        random_() % ((ethernet_queue_numbers >> SlotBits) / shares) * shares + share;
    return slots_.create(prefix << SlotBits, std::forward<Args>(args)...);
  }

  T* find(uint32_t id) const {
    T* object = slots_.find(id & ((1U << SlotBits) - 1));
    return object != nullptr && object->id() == id ? object : nullptr;
  }

  Outcome<T*> get(uint32_t id) const {
    if (T* object = find(id)) {
      return object;
    }
    return refuse(hw::CommandStatus::bad_resource, "{} {:#x} does not exist", kind_, id);
  }

  Outcome<> destroy(uint32_t id) {
    const T* object = RDMADEV_TRY(get(id));
    if (object->users() != 0) {
      return refuse(hw::CommandStatus::bad_resource_state, "{} {:#x} is in use", kind_, id);
    }
    return slots_.destroy(object->number());
  }

 private:
  // Where the numbers of Ethernet SQs and RQs begin, which share the doorbell with QPs.
  static constexpr uint32_t ethernet_queue_numbers = 0xf00000;

  ObjectTable<T> slots_;
  std::string_view kind_;
  std::minstd_rand random_;
};

inline Outcome<> check_doorbell_record(uint64_t address) {
  if (address % sizeof(Be32) != 0) {
    return refuse(hw::CommandStatus::bad_parameter, "the doorbell record at {:#x} is misaligned",
                  address);
  }
  return {};
}

inline Outcome<> check_limit(std::string_view field, uint64_t value, uint64_t limit) {
  if (value > limit) {
    return refuse(hw::CommandStatus::bad_parameter, "{} is {}, above the limit of {}", field, value,
                  limit);
  }
  return {};
}

// An event about a QP or an SRQ.
inline void post_queue_event(Hca& hca, hw::EventType type, uint32_t number) {
  hw::Eqe event{};
  event.type = type;
  event.data.qp_srq = {.type = hw::EventQueueType::qp, .qp_srq_n = number};
  hca.post_event(event);
}

}  // namespace rdmadev::mlx5::emu
