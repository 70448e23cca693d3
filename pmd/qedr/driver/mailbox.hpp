// The management firmware, which runs from the card's flash and owns the link and the chip's reset.
#pragma once

#include <bitset>

#include "pmd/qedr/driver/registers.hpp"
#include "pmd/qedr/hw/mfw.hpp"

namespace rdmadev::qedr {

class Mailbox {
 public:
  static constexpr size_t max_messages = 128;
  using Messages = std::bitset<max_messages>;

  struct Answer {
    template <class Layout>
    ConstView<Layout> as() const {
      return ConstView<Layout>{data.data()};
    }

    hw::MfwResponse code;
    uint32_t parameter;
    std::array<std::byte, 32> data;
  };

  explicit Mailbox(Registers& registers) : registers_(registers) {}

  Result<> connect(uint32_t pf);
  // The address of an element of an array in the shared memory.
  uint32_t section(hw::PublicSection which, uint32_t index);

  // It waits. The caller judges any answer but a plain error.
  Result<Answer> ask(hw::MfwCommand command, uint32_t parameter = 0,
                     std::span<const std::byte> data = {});
  Result<> tell(hw::MfwCommand command, uint32_t parameter = 0,
                std::span<const std::byte> data = {}) {
    return ask(command, parameter, data).map([](const Answer&) {});
  }
  static tl::unexpected<Error> refusal(hw::MfwCommand command, const Answer& answer);

  // Acknowledges the messages that have come since the last call.
  Messages take_messages();

 private:
  Registers& registers_;
  uint32_t shared_memory_ = 0;
  uint32_t commands_ = 0;
  uint32_t messages_ = 0;
  uint16_t sequence_ = 0;
  std::vector<uint32_t> seen_;
};

}  // namespace rdmadev::qedr
