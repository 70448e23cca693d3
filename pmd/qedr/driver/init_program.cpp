#include "pmd/qedr/driver/init_program.hpp"

namespace rdmadev::qedr {

// The steps mean what they do to Linux's qed_init_run().
Result<> InitProgram::run(Phase phase, uint16_t unit) {
  phase_ = phase;
  unit_ = unit;
  // The first phase has to take the engine out of reset.
  dma_works_ = phase != Phase::engine;
  for (next_ = 0; next_ < file_.steps.size();) {
    RDMADEV_TRY(std::visit([&](const auto& step) { return perform(step); }, file_.steps[next_++]));
  }
  return {};
}

Result<> InitProgram::perform(const step::Write& write) {
  // A command for the engine costs about as many writes.
  constexpr size_t worth_a_copy = 16;
  if (dma_works_ && (write.wide || write.words.size() >= worth_a_copy)) {
    return dma_.write(write.address, write.words);
  }
  if (write.wide) {
    return fail(EINVAL, "the firmware file is damaged: it writes to {:#x} before the DMAE runs",
                write.address);
  }
  registers_.write(write.address, std::as_bytes(std::span{write.words}));
  return {};
}

Result<> InitProgram::perform(const step::Clear& clear) {
  return perform(step::Write{clear.address, clear.wide, std::vector<uint32_t>(clear.words)});
}

Result<> InitProgram::perform(const step::WriteValues& write) {
  for (uint32_t index = 0; index < write.count; ++index) {
    step::Write run{write.address + index * uint32_t{sizeof(uint32_t)}, write.wide, {}};
    for (std::optional<uint32_t> value;
         index < write.count && (value = values.take(write.first + index)); ++index) {
      run.words.push_back(*value);
    }
    if (!run.words.empty()) {
      RDMADEV_TRY(perform(run));
    }
  }
  return {};
}

Result<> InitProgram::perform(const step::Read& read) {
  return registers_.await(fmt::format("get ready (register {:#x})", read.address), [&] {
    const uint32_t value = registers_.read(read.address);
    switch (read.until) {
      case step::Read::Until::equal:
        return value == read.expected;
      case step::Read::Until::any_bit:
        return (value | read.expected) != 0;
      case step::Read::Until::all_bits:
        return (value & read.expected) == read.expected;
      default:
        return true;
    }
  });
}

Result<> InitProgram::perform(const step::IfMode& condition) {
  next_ += condition.holds(modes_) ? 0 : condition.steps;
  return {};
}

Result<> InitProgram::perform(const step::IfPhase& condition) {
  const bool holds = condition.phase == phase_ &&
                     (condition.unit == step::IfPhase::any_unit || condition.unit == unit_);
  next_ += holds ? 0 : condition.steps;
  return {};
}

Result<> InitProgram::perform(const step::Delay& delay) {
  // The time counts from when the earlier writes have arrived.
  registers_.function().read32(hw::register_bar, hw::bar::me_opaque);
  sleep_for(std::chrono::microseconds(delay.microseconds));
  return {};
}

Result<> InitProgram::perform(const step::DmaIsReady& /*ready*/) {
  dma_works_ = true;
  return dma_.test();
}

}  // namespace rdmadev::qedr
