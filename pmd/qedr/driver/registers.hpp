// The chip's address space, through the windows of its register BAR.
#pragma once

#include <algorithm>

#include "pmd/common/poll_until.hpp"
#include "pmd/qedr/hw/registers.hpp"
#include "pmd/qedr/hw/setup.hpp"

namespace rdmadev::qedr {

// It moves one window, so it needs the device's lock.
class Registers {
 public:
  Registers(Device& owner, Duration patience) : device(owner), timeout(patience) {}

  uint32_t read(uint32_t address) { return function().read32(hw::register_bar, show(address)); }
  void write(uint32_t address, uint32_t value) {
    function().write32(hw::register_bar, show(address), value);
  }

  // A field of the structure that lies at the address.
  template <class Layout>
  uint32_t read(uint32_t address, Field<Layout> field) {
    return hw::from_field(field, read(address + field.bit / 32 * sizeof(uint32_t)));
  }
  void read(uint32_t address, std::span<std::byte> words);
  void write(uint32_t address, std::span<const std::byte> words);

  // Until the next call, accesses count as those of this function.
  void act_as(uint16_t concrete_function);
  void open_global_windows();
  // After a reset of the function.
  void forget_window() { shown_ = UINT32_MAX; }

  // The BAR's offset for an address that a global window shows. Any thread may use it.
  static constexpr uint32_t global(uint32_t address) {
    const auto window = std::ranges::find(hw::global_window_pages, address / hw::bar::window_size) -
                        hw::global_window_pages.begin();
    return hw::bar::global_windows + window * hw::bar::window_size + address % hw::bar::window_size;
  }

  // `what` completes "the card did not ...". It stops the device if the time runs out.
  template <class Done>
  Result<> await(std::string_view what, const Done& done) {
    return RDMADEV_TRY(poll_until(device, timeout, {}, done)) ? Result<>{} : give_up(what);
  }
  Result<> await(std::string_view what, uint32_t address, uint32_t mask, uint32_t expected) {
    return await(what, [&] { return (read(address) & mask) == expected; });
  }
  Result<> give_up(std::string_view what) const;

  PciFunction& function() const { return device.function(); }

  Device& device;
  const Duration timeout;

 private:
  uint32_t show(uint32_t address);

  uint32_t shown_ = UINT32_MAX;
};

// For a layout that is written to one register.
template <class Layout>
uint32_t word_of(const Record<Layout>& record, size_t index = 0) {
  return load<uint32_t>(&record.view().bytes()[index * sizeof(uint32_t)]);
}

}  // namespace rdmadev::qedr
