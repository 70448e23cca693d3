#include "pmd/qedr/driver/registers.hpp"

namespace rdmadev::qedr {
namespace {

// The vendor's tools use the two before it.
constexpr uint32_t own_window = 2;
constexpr uint32_t own_window_entry =
    hw::bar::pf_window_admin + own_window * hw::PttEntry::size_bytes;

}  // namespace

uint32_t Registers::show(uint32_t address) {
  const uint32_t start = align_down(address, hw::bar::window_size);
  if (std::exchange(shown_, start) != start) {
    function().write32(hw::register_bar, own_window_entry, start / sizeof(uint32_t));
  }
  return hw::bar::pf_windows + own_window * hw::bar::window_size + (address - start);
}

void Registers::read(uint32_t address, std::span<std::byte> words) {
  for (uint32_t offset = 0; offset < words.size(); offset += sizeof(uint32_t)) {
    store(&words[offset], read(address + offset));
  }
}

void Registers::write(uint32_t address, std::span<const std::byte> words) {
  for (uint32_t offset = 0; offset < words.size(); offset += sizeof(uint32_t)) {
    write(address + offset, load<uint32_t>(&words[offset]));
  }
}

void Registers::act_as(uint16_t concrete_function) {
  Record<hw::PttEntry> entry;
  entry.view()
      .set(hw::PttEntry::fid, concrete_function)
      .set(hw::PttEntry::is_concrete, true)
      .set(hw::PttEntry::pretend_function, true)
      .set(hw::PttEntry::pretend_port, true);
  function().write32(hw::register_bar, own_window_entry + sizeof(uint32_t), word_of(entry, 1));
}

void Registers::open_global_windows() {
  for (size_t window = 0; window < hw::global_window_pages.size(); ++window) {
    if (const uint32_t page = hw::global_window_pages[window]) {
      function().write32(hw::register_bar, hw::bar::global_window_admin + window * sizeof(uint32_t),
                         page);
    }
  }
}

Result<> Registers::give_up(std::string_view what) const {
  const auto failure =
      fail(ETIMEDOUT,
           "the card did not {} within {} ms, and has been stopped: reopen it, with a larger "
           "timeout_ms= if it is only slow",
           what, std::chrono::duration_cast<std::chrono::milliseconds>(timeout).count());
  device.fail(failure.value());
  return failure;
}

}  // namespace rdmadev::qedr
