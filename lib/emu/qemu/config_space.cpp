#include "lib/emu/qemu/config_space.hpp"

#include <linux/pci_regs.h>

namespace rdmadev::emu::qemu {
namespace {

constexpr uint32_t msix_at = 0x40;
constexpr uint32_t features_at = 0x50;
constexpr uint32_t vendor_at = 0x60;
constexpr uint32_t power_at = 0xb0;
constexpr uint32_t express_at = 0xc0;

constexpr uint32_t capability(uint8_t id, uint8_t next, uint16_t rest) {
  return id | next << 8 | uint32_t{rest} << 16;
}

constexpr uint32_t both(PciId id) { return id.vendor | uint32_t{id.device} << 16; }

constexpr bool inside_one_word(uint32_t offset, unsigned size) {
  return offset < PCI_CFG_SPACE_SIZE && (size == 1 || size == 2 || size == 4) &&
         offset % 4 + size <= 4;
}

constexpr uint32_t byte_mask(unsigned size) { return ~uint32_t{0} >> (32 - 8 * size); }

}  // namespace

ConfigSpace::ConfigSpace(PciModel& model) : model_(model), description_(model.description()) {
  reset();
}

void ConfigSpace::reset() {
  const PciDescription& card = description_;
  words_ = {};
  word(PCI_VENDOR_ID).value = both(card.id);
  word(PCI_COMMAND) = {PCI_STATUS_CAP_LIST << 16, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER |
                                                      PCI_COMMAND_SERR | PCI_COMMAND_INTX_DISABLE};
  word(PCI_CLASS_REVISION).value = card.class_code << 8;
  word(PCI_CACHE_LINE_SIZE).writable = 0xffff;
  for (unsigned bar = 0; bar < card.bar_sizes.size(); ++bar) {
    const bool prefetchable = (card.prefetchable_bars >> bar & 1) != 0;
    word(PCI_BASE_ADDRESS_0 + 4 * bar) = {prefetchable ? PCI_BASE_ADDRESS_MEM_PREFETCH : 0U,
                                          -card.bar_sizes[bar]};
  }
  word(PCI_SUBSYSTEM_VENDOR_ID).value = both(card.subsystem);
  word(PCI_CAPABILITY_LIST).value = card.express ? power_at : msix_at;
  word(PCI_INTERRUPT_LINE).writable = 0xff;

  if (card.express) {
    word(power_at).value = capability(PCI_CAP_ID_PM, express_at, 3);
    word(power_at + PCI_PM_CTRL) = {PCI_PM_CTRL_NO_SOFT_RESET, PCI_PM_CTRL_STATE_MASK};
    // On the root bus it has no link to describe.
    word(express_at).value = capability(PCI_CAP_ID_EXP, msix_at, 2 | PCI_EXP_TYPE_RC_END << 4);
    word(express_at + PCI_EXP_DEVCTL).writable = 0x7fff;
    // As a BIOS would leave it. Without this, Linux offers no RDMA atomics.
    word(express_at + PCI_EXP_DEVCTL2).value = PCI_EXP_DEVCTL2_ATOMIC_REQ;
  }

  word(msix_at) = {capability(PCI_CAP_ID_MSIX, features_at, card.msix_vectors - 1),
                   capability(0, 0, PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL)};
  word(msix_at + PCI_MSIX_TABLE).value = card.msix_table_offset | card.msix_bar;
  word(msix_at + PCI_MSIX_PBA).value = card.msix_pending_offset | card.msix_bar;

  const bool has_vendor = card.vendor_capability_size != 0;
  word(features_at).value = capability(PCI_CAP_ID_AF, has_vendor ? vendor_at : 0,
                                       PCI_CAP_AF_SIZEOF | (PCI_AF_CAP_TP | PCI_AF_CAP_FLR) << 8);
  word(features_at + PCI_AF_CTRL).writable = PCI_AF_CTRL_FLR;

  if (has_vendor) {
    word(vendor_at).value = capability(PCI_CAP_ID_VNDR, 0, card.vendor_capability_size);
  }
}

bool ConfigSpace::belongs_to_model(uint32_t offset) const {
  return offset >= vendor_at + 4 && offset < vendor_at + description_.vendor_capability_size;
}

uint32_t ConfigSpace::read(uint32_t offset, unsigned size) {
  if (!inside_one_word(offset, size)) {
    return ~uint32_t{0};
  }
  const uint32_t value = belongs_to_model(offset)
                             ? model_.vendor_capability_read(offset / 4 * 4 - vendor_at)
                             : word(offset).value;
  return value >> (offset % 4 * 8) & byte_mask(size);
}

void ConfigSpace::write(uint32_t offset, uint32_t value, unsigned size) {
  if (!inside_one_word(offset, size)) {
    return;
  }
  if (belongs_to_model(offset)) {
    // Reading one of these words may change it, so part of one cannot be merged in.
    if (size == 4) {
      model_.vendor_capability_write(offset - vendor_at, value);
    }
    return;
  }
  Word& target = word(offset);
  const unsigned shift = offset % 4 * 8;
  const uint32_t changing = target.writable & byte_mask(size) << shift;
  target.value = (target.value & ~changing) | (value << shift & changing);
}

bool ConfigSpace::reset_requested() const {
  return (word(features_at + PCI_AF_CTRL).value & PCI_AF_CTRL_FLR) != 0;
}

bool ConfigSpace::bus_master() const { return (word(PCI_COMMAND).value & PCI_COMMAND_MASTER) != 0; }

bool ConfigSpace::msix_enabled() const {
  return (word(msix_at).value >> 16 & PCI_MSIX_FLAGS_ENABLE) != 0;
}

bool ConfigSpace::msix_masked() const {
  return (word(msix_at).value >> 16 & PCI_MSIX_FLAGS_MASKALL) != 0;
}

std::optional<BarLocation> ConfigSpace::decode(uint64_t address, unsigned size) const {
  if ((word(PCI_COMMAND).value & PCI_COMMAND_MEMORY) == 0) {
    return std::nullopt;
  }
  for (unsigned bar = 0; bar < description_.bar_sizes.size(); ++bar) {
    const uint64_t offset =
        address - (word(PCI_BASE_ADDRESS_0 + 4 * bar).value & PCI_BASE_ADDRESS_MEM_MASK);
    const uint64_t length = description_.bar_sizes[bar];
    if (offset < length && size <= length - offset) {
      return BarLocation{bar, offset};
    }
  }
  return std::nullopt;
}

}  // namespace rdmadev::emu::qemu
