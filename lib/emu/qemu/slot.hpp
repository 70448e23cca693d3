// A model plugged into a virtual machine. This is what a protocol for remote devices talks to.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "lib/emu/pci_model.hpp"
#include "lib/emu/qemu/config_space.hpp"
#include "lib/emu/qemu/guest_memory.hpp"
#include "lib/emu/qemu/msix_table.hpp"
#include "lib/emu/qemu/vtd.hpp"
#include "lib/emu/qemu/write_combiner.hpp"

namespace rdmadev::emu::qemu {

class Slot final : public PciHost {
 public:
  // The function is function 0 of this device on bus 0.
  static Result<std::unique_ptr<Slot>> create(uint8_t device_number, const ModelFactory& factory);

  uint8_t device_number() const { return device_number_; }

  uint32_t config_read(uint32_t offset, unsigned size);
  void config_write(uint32_t offset, uint32_t value, unsigned size);
  // By guest-physical address. A write is posted: it takes effect by the next read, at the latest.
  uint64_t memory_read(uint64_t address, unsigned size);
  void memory_write(uint64_t address, uint64_t value, unsigned size);
  bool is_posted(uint64_t address) const;
  void set_memory(GuestMemory memory) { memory_ = std::move(memory); }
  void reset();

  // A driver turns bus mastering on after the IOMMU is set up, so that is when to read its
  // registers. To wait for them inside one of QEMU's accesses could deadlock, so the card pauses:
  // from then until set_iommu(), writes stay posted and step() does nothing.
  bool take_iommu_request();
  void set_iommu(VtdRegisters registers);

  std::vector<MsiMessage> take_interrupts();

  bool step(Time now);
  Time next_deadline() const {
    return paused() ? never : std::min(model_->next_deadline(), combiner_.next_deadline());
  }
  int wake_descriptor() const { return paused() ? -1 : model_->wake_descriptor(); }

  DmaWindow translate(Iova iova) override;
  void interrupt(unsigned vector) override;
  void forget_configuration() override;

 private:
  enum class IommuState : uint8_t { known, wanted, requested };

  struct PostedWrite {
    BarLocation location;
    uint64_t value;
    unsigned size;
  };

  explicit Slot(uint8_t device_number) : device_number_(device_number) {}

  bool paused() const { return iommu_state_ != IommuState::known; }
  PciModel& enter_model();
  void deliver_writes();
  // Also delivers the start of a burst that is not complete.
  void flush_writes();

  uint8_t device_number_;
  GuestMemory memory_;
  VtdRegisters iommu_;
  IommuState iommu_state_ = IommuState::known;
  std::vector<PostedWrite> posted_;
  WriteCombiner combiner_;
  unsigned faults_ = 0;
  unsigned silent_reads_ = 0;  // of the configuration space, until it answers again
  std::unique_ptr<ConfigSpace> config_;
  std::unique_ptr<MsixTable> msix_;
  std::unique_ptr<PciModel> model_;
};

}  // namespace rdmadev::emu::qemu
