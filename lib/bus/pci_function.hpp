// A PCI function as its driver sees it, whether behind VFIO or emulated in this process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "lib/base/clock.hpp"
#include "lib/base/result.hpp"
#include "lib/bus/dma_space.hpp"

namespace rdmadev {

class DeviceArgs;

struct PciId {
  uint16_t vendor;
  uint16_t device;

  bool operator==(const PciId&) const = default;
};

// Register values are as a little-endian load or store sees them. Any thread may access a register,
// and a write neither locks nor allocates. As with Linux's writel() and readl(), a write follows
// earlier stores to memory, and a read precedes later loads. Stores to bar_mapping() have no order.
class PciFunction {
 public:
  // Stops the function's DMA, and drops every mapping that is left.
  virtual ~PciFunction() = default;

  virtual const std::string& name() const = 0;
  virtual PciId id() const = 0;
  // -1 if the platform does not say.
  virtual int numa_node() const = 0;

  // 0 for a BAR that the function lacks.
  virtual uint64_t bar_size(unsigned bar) const = 0;
  // Where plain stores reach the BAR, or null if each access must be a call below.
  virtual volatile std::byte* bar_mapping(unsigned bar) const = 0;
  virtual uint32_t read32(unsigned bar, uint64_t offset) = 0;
  virtual void write16(unsigned bar, uint64_t offset, uint16_t value) = 0;
  virtual void write32(unsigned bar, uint64_t offset, uint32_t value) = 0;
  virtual void write64(unsigned bar, uint64_t offset, uint64_t value) = 0;

  // Lets the processor combine stores to the mapping, from this start of a host page to the BAR's
  // end. Such stores are ordered only by a fence. The rest is uncached, as all of it is at first
  // and after a failure. No other thread may use the BAR meanwhile.
  virtual Result<> combine_writes(unsigned /*bar*/, uint64_t /*from*/) {
    return fail(EOPNOTSUPP, "the bus takes one register at a time");
  }
  // Whether the platform has left Enable Relaxed Ordering set in PCI Express's Device Control.
  virtual bool allows_relaxed_ordering() const { return true; }
  // Lets the function send PCI Express's 64-bit AtomicOps to memory. False if the platform does not
  // carry them, or cannot be seen to.
  virtual bool enable_atomic_operations() { return true; }

  // Function-level reset. It leaves memory decoding on and bus mastering off.
  virtual Result<> reset() = 0;
  // For a driver that has just reset the chip through one of its registers, which makes it forget
  // its PCI configuration. Leaves it alone for `silence`, waits until it answers, and gives it the
  // state that it has after reset(). The BARs' mappings may move. A function with no processor of
  // its own has restarted as soon as it has taken the write.
  virtual Result<> recover_from_chip_reset(Duration /*silence*/) { return set_bus_master(false); }
  virtual Result<> set_bus_master(bool enabled) = 0;
  virtual DmaSpace& dma() = 0;

  // Whether the kernel waits to take the function away, for an unbind or a hot unplug. Any thread
  // may ask, and it costs a system call.
  virtual bool is_wanted_back() const { return false; }
  // Ends that wait, for a function that has been stopped. Writes to its BARs go nowhere from then
  // on, and nothing more can be mapped for DMA.
  virtual void give_back() {}

  // Lends this thread to a function that has no processor of its own, for one bounded step, and
  // says whether there was work. Any thread may call it.
  virtual bool step() { return false; }
  // Such a function may have parts that threads step side by side, each thread its own.
  virtual unsigned engines() const { return 1; }
  virtual bool step_engine(unsigned /*engine*/) { return step(); }
  // For rdmadev_wait() on such a function, and for what should end that wait.
  virtual bool await_work(Duration /*timeout*/) { return false; }
  virtual void note_work() {}

  // What an emulator in this process counts, and a card's firmware has no command for.
  virtual std::vector<std::pair<const char*, uint64_t>> own_counters() { return {}; }

  // For rdmadev_emu_set(). Any thread may call it.
  virtual Result<> adjust(DeviceArgs& /*settings*/) {
    return fail(EOPNOTSUPP, "{} is not an emulator in this process", name());
  }
};

}  // namespace rdmadev
