// Interprets the firmware file.
#pragma once

#include "pmd/qedr/driver/dmae.hpp"
#include "pmd/qedr/driver/firmware_file.hpp"
#include "pmd/qedr/hw/runtime.hpp"

namespace rdmadev::qedr {

namespace slot = hw::runtime;

// The driver's own values, which the program copies to their registers at the right moments.
class RuntimeValues {
 public:
  void set(uint32_t index, uint32_t value) { values_.at(index) = value; }
  void set_wide(uint32_t index, uint64_t value) {
    set(index, value);
    set(index + 1, value >> 32);
  }
  // Each is written once.
  std::optional<uint32_t> take(uint32_t index) { return std::exchange(values_[index], {}); }

 private:
  std::vector<std::optional<uint32_t>> values_ = decltype(values_)(slot::slots);
};

class InitProgram {
 public:
  // `modes` has a bit for each hw::InitMode that holds.
  InitProgram(const FirmwareFile& file, Registers& registers, Dmae& dma, uint32_t modes)
      : file_(file), registers_(registers), dma_(dma), modes_(modes) {}

  // The unit is the port's or the function's number.
  Result<> run(Phase phase, uint16_t unit = step::IfPhase::any_unit);

  RuntimeValues values;

 private:
  Result<> perform(const step::Write& write);
  Result<> perform(const step::Clear& clear);
  Result<> perform(const step::WriteValues& write);
  Result<> perform(const step::Read& read);
  Result<> perform(const step::IfMode& condition);
  Result<> perform(const step::IfPhase& condition);
  Result<> perform(const step::Delay& delay);
  Result<> perform(const step::DmaIsReady& ready);

  const FirmwareFile& file_;
  Registers& registers_;
  Dmae& dma_;
  uint32_t modes_;
  Phase phase_{};
  uint16_t unit_ = 0;
  size_t next_ = 0;
  bool dma_works_ = false;
};

}  // namespace rdmadev::qedr
