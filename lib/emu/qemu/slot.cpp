#include "lib/emu/qemu/slot.hpp"

#include <bit>

#include "lib/base/bits.hpp"
#include "lib/base/log.hpp"

namespace rdmadev::emu::qemu {
namespace {

// A guest can neither fill our memory nor our log.
constexpr size_t max_posted_writes = 4096;
constexpr unsigned max_logged_faults = 10;

constexpr bool well_formed(uint64_t address, unsigned size) {
  return size <= 8 && std::has_single_bit(size) && address % size == 0;
}

}  // namespace

Result<std::unique_ptr<Slot>> Slot::create(uint8_t device_number, const ModelFactory& factory) {
  std::unique_ptr<Slot> slot{new Slot{device_number}};
  slot->model_ = RDMADEV_TRY(factory(*slot));
  slot->config_ = std::make_unique<ConfigSpace>(*slot->model_);
  slot->msix_ = std::make_unique<MsixTable>(slot->model_->description());
  return slot;
}

// The guest may have changed its mappings at any time, and does not tell us.
PciModel& Slot::enter_model() {
  drop_translations();
  return *model_;
}

void Slot::deliver_writes() {
  for (const auto& [location, value, size] : posted_) {
    if (msix_->holds(location)) {
      msix_->write(location.offset, value, size);
    } else {
      combiner_.write(enter_model(), location, value, size);
    }
  }
  posted_.clear();
}

void Slot::flush_writes() {
  deliver_writes();
  combiner_.release(enter_model());
}

uint32_t Slot::config_read(uint32_t offset, unsigned size) {
  flush_writes();
  drop_translations();
  if (silent_reads_ != 0) {
    --silent_reads_;
    return ~uint32_t{0};
  }
  return config_->read(offset, size);
}

void Slot::config_write(uint32_t offset, uint32_t value, unsigned size) {
  flush_writes();
  drop_translations();
  if (silent_reads_ != 0) {
    return;
  }
  const bool was_master = config_->bus_master();
  config_->write(offset, value, size);
  if (config_->reset_requested()) {
    reset();
  } else if (config_->bus_master() && !was_master) {
    iommu_state_ = IommuState::wanted;
  }
}

uint64_t Slot::memory_read(uint64_t address, unsigned size) {
  flush_writes();
  const auto location = config_->decode(address, size);
  if (!location || !well_formed(address, size)) {
    return ~uint64_t{0};
  }
  return msix_->holds(*location) ? msix_->read(location->offset, size)
                                 : enter_model().bar_read(location->bar, location->offset, size);
}

void Slot::memory_write(uint64_t address, uint64_t value, unsigned size) {
  const auto location = config_->decode(address, size);
  if (location && well_formed(address, size)) {
    posted_.push_back({*location, value, size});
  }
  if (!paused() || posted_.size() == max_posted_writes) {
    deliver_writes();
  }
}

bool Slot::is_posted(uint64_t address) const {
  const auto location = config_->decode(address, 1);
  return !location || (model_->description().prompt_bars >> location->bar & 1) == 0;
}

void Slot::reset() {
  posted_.clear();
  combiner_ = {};
  faults_ = 0;
  silent_reads_ = 0;
  config_->reset();
  msix_->reset();
  enter_model().reset();
}

// The silence is counted in reads, since on a busy host no time would be safe.
void Slot::forget_configuration() {
  silent_reads_ = 3;
  config_->reset();
  msix_->reset();
  drop_translations();
}

bool Slot::take_iommu_request() {
  if (iommu_state_ != IommuState::wanted) {
    return false;
  }
  iommu_state_ = IommuState::requested;
  return true;
}

void Slot::set_iommu(VtdRegisters registers) {
  iommu_ = registers;
  if (iommu_state_ == IommuState::requested) {
    iommu_state_ = IommuState::known;
    flush_writes();
  }
}

std::vector<MsiMessage> Slot::take_interrupts() {
  // An interrupt is a write to memory, so it needs bus mastering too.
  if (!config_->msix_enabled() || config_->msix_masked() || !config_->bus_master()) {
    return {};
  }
  return msix_->take_messages();
}

bool Slot::step(Time now) {
  if (paused()) {
    return false;
  }
  combiner_.release_if_due(enter_model(), now);
  return model_->step(now);
}

DmaWindow Slot::translate(Iova iova) {
  if (!config_ || !config_->bus_master()) {
    return {};
  }
  const DmaWindow window = vtd_translate(memory_, iommu_, device_number_ << 3, iova);
  if (window.length == 0 && faults_ < max_logged_faults) {
    ++faults_;
    log(LogLevel::warning, "00:{:02x}.0: refused a DMA to {:#x}, which the guest has not mapped",
        device_number_, to_underlying(iova));
  }
  return window;
}

void Slot::interrupt(unsigned vector) {
  if (config_ && config_->msix_enabled()) {
    msix_->raise(vector);
  }
}

}  // namespace rdmadev::emu::qemu
