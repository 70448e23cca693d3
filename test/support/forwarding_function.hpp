// Stands between a driver and an emulated card, for a test that overrides a part.
#pragma once

#include <memory>

#include "lib/bus/pci_function.hpp"

namespace rdmadev::test {

class ForwardingFunction : public PciFunction {
 public:
  explicit ForwardingFunction(std::shared_ptr<PciFunction> inner) : card(std::move(inner)) {}

  const std::string& name() const override { return card->name(); }
  PciId id() const override { return card->id(); }
  int numa_node() const override { return card->numa_node(); }
  uint64_t bar_size(unsigned bar) const override { return card->bar_size(bar); }
  volatile std::byte* bar_mapping(unsigned bar) const override { return card->bar_mapping(bar); }
  uint32_t read32(unsigned bar, uint64_t offset) override { return card->read32(bar, offset); }
  void write16(unsigned bar, uint64_t offset, uint16_t value) override {
    card->write16(bar, offset, value);
  }
  void write32(unsigned bar, uint64_t offset, uint32_t value) override {
    card->write32(bar, offset, value);
  }
  void write64(unsigned bar, uint64_t offset, uint64_t value) override {
    card->write64(bar, offset, value);
  }
  Result<> reset() override { return card->reset(); }
  Result<> recover_from_chip_reset(Duration silence) override {
    return card->recover_from_chip_reset(silence);
  }
  Result<> set_bus_master(bool enabled) override { return card->set_bus_master(enabled); }
  DmaSpace& dma() override { return card->dma(); }
  bool step() override { return card->step(); }

  const std::shared_ptr<PciFunction> card;
};

}  // namespace rdmadev::test
