// The boundary of an emulated card. It sees only what a card sees: register accesses, memory by
// IOVA and its port. The host side is this process (local/) or a virtual machine (qemu/).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "lib/base/clock.hpp"
#include "lib/bus/pci_function.hpp"

namespace rdmadev::emu {

class Port;

// Host memory that is consecutive both in IOVA and in this process.
struct DmaWindow {
  Iova start{};
  uint64_t length = 0;  // 0 for a refused access
  std::byte* memory = nullptr;
  bool writable = false;
};

// What the card's slot gives it.
class PciHost {
 public:
  virtual ~PciHost() = default;

  // The window that holds the address: at least its 4 KiB page. Empty if the address is unmapped or
  // bus mastering is off. It stays valid for as long as dma_epoch() stays the same.
  virtual DmaWindow translate(Iova iova) = 0;

  // Changes only between calls into the model, unless a user's memory goes away during one.
  uint64_t dma_epoch() const { return dma_epoch_; }

  // Raises an MSI-X vector. Memory written before is visible to the handler.
  virtual void interrupt(unsigned vector) = 0;

  // For a chip that a write to its own register has reset. Its configuration space is silent for a
  // while, and then has the values of power-on.
  virtual void forget_configuration() {}

  // Whether other engines may be stepping now.
  bool engines_overlap() const { return engines_overlap_; }

 protected:
  void drop_translations() { ++dma_epoch_; }

  bool engines_overlap_ = false;

 private:
  friend class OtherEnginesPaused;
  virtual void pause_other_engines() {}
  virtual void resume_other_engines() {}

  uint64_t dma_epoch_ = 0;
};

// For a change, in the middle of a step, to what all engines read. Another engine may make one
// first, so the caller holds no lock and looks things up afterwards.
class OtherEnginesPaused {
 public:
  explicit OtherEnginesPaused(PciHost& host) : host_(host.engines_overlap() ? &host : nullptr) {
    if (host_ != nullptr) [[unlikely]] {
      host_->pause_other_engines();
    }
  }
  OtherEnginesPaused(const OtherEnginesPaused&) = delete;
  ~OtherEnginesPaused() {
    if (host_ != nullptr) [[unlikely]] {
      host_->resume_other_engines();
    }
  }

 private:
  PciHost* host_;
};

// The host side builds the standard header, the MSI-X capability and its table from this.
struct PciDescription {
  PciId id;
  PciId subsystem;
  uint32_t class_code;
  std::array<uint32_t, 6> bar_sizes;
  uint16_t msix_vectors;
  uint8_t msix_bar;
  uint32_t msix_table_offset;
  uint32_t msix_pending_offset;
  // Length of a vendor-specific capability, header included, or 0 for none.
  uint8_t vendor_capability_size;
  bool
      express;  // adds the PCI Express and power management capabilities, which some drivers demand
  // A bit for each BAR whose writes finish before the guest resumes. A driver that spins on their
  // effect for only milliseconds would otherwise time out on a busy host.
  uint8_t prompt_bars;
  // A bit for each BAR that is prefetchable. Linux lets only those be mapped write-combined.
  uint8_t prefetchable_bars;
};

// One thread at a time calls a model, but for its engines. Register values are little-endian, as in
// PciFunction.
class PciModel {
 public:
  virtual ~PciModel() = default;

  virtual PciDescription description() const = 0;

  virtual uint64_t bar_read(unsigned bar, uint64_t offset, unsigned size) = 0;
  virtual void bar_write(unsigned bar, uint64_t offset, uint64_t value, unsigned size) = 0;

  // A processor's write-combining buffers join consecutive stores into a burst of 64-byte lines.
  // The size of the burst that the card would take whole if this 8-byte store began one, or else 0.
  virtual size_t burst_size(unsigned /*bar*/, uint64_t /*offset*/, uint64_t /*first_word*/) {
    return 0;
  }
  // Only a burst of the size that burst_size() gave.
  virtual void bar_write_burst(unsigned /*bar*/, uint64_t /*offset*/,
                               std::span<const std::byte> /*burst*/) {}

  // 32-bit words of the vendor-specific capability, by offset from its start (4 and up).
  virtual uint32_t vendor_capability_read(unsigned /*offset*/) { return 0; }
  virtual void vendor_capability_write(unsigned /*offset*/, uint32_t /*value*/) {}

  // Function-level reset.
  virtual void reset() = 0;

  // Does a bounded amount of work without blocking, and says whether there was any.
  virtual bool step(Time now) = 0;

  // After a step with no work, the host may sleep until this time, a register access, or input on
  // wake_descriptor(). A model with no descriptor (-1) but a port to poll asks for a time.
  virtual Time next_deadline() const = 0;
  virtual int wake_descriptor() const = 0;

  // With several engines, the host may instead step them side by side, one thread for each.
  virtual unsigned engines() const { return 1; }
  virtual bool step_engine(unsigned /*engine*/, Time now) { return step(now); }
  // The engine whose thread may deliver this write, if it concerns only one. Any thread may ask.
  virtual std::optional<unsigned> engine_for_write(unsigned /*bar*/, uint64_t /*offset*/,
                                                   uint64_t /*value*/, unsigned /*size*/) const {
    return std::nullopt;
  }
  // Whether there is work that only step() does. An engine's thread may ask.
  virtual bool needs_whole_step() const { return true; }

  // For the operator, who may tap its cable or pull it.
  virtual Port* network_port() { return nullptr; }
};

// The host outlives the model.
using ModelFactory = std::function<Result<std::unique_ptr<PciModel>>(PciHost&)>;

}  // namespace rdmadev::emu
