// The device keys that make an emulated firmware misbehave: fail, stall, crash and firmware.
#pragma once

#include <optional>
#include <random>
#include <string_view>
#include <vector>

#include "lib/base/device_args.hpp"
#include "lib/base/reserve.hpp"

namespace rdmadev::emu {

// Every family has the first three. With the others, the command itself still succeeds.
enum class CommandFault : uint8_t { fail, stall, crash, assertion, hang, disable };

class FirmwareFaults {
 public:
  // Empty for an opcode that the family lacks.
  using CommandName = std::string_view (*)(uint16_t opcode);
  // The example is a command's name, for messages.
  static Result<FirmwareFaults> take_from(DeviceArgs& args, CommandName name_of,
                                          std::string_view example);
  // Takes one more key of the same form.
  Result<> plan(DeviceArgs& args, CommandFault fault, std::string_view key, CommandName name_of,
                std::string_view example);

  bool stall_at_boot() const { return stall_at_boot_; }
  // Counts a use of the opcode, over the device's whole life.
  std::optional<CommandFault> strike(uint16_t opcode);

 private:
  struct Planned {
    CommandFault fault;
    uint16_t opcode;
    uint64_t nth;
  };

  bool stall_at_boot_ = false;
  std::vector<Planned> planned_;
  reserve::UnorderedMap<uint16_t, uint64_t> uses_;
};

// The choices of a firmware that is as awkward as a card may be. A prompt one always takes 0.
class Whim {
 public:
  Whim(bool awkward, uint64_t seed) : awkward_(awkward), random_(seed + 1) {}

  bool awkward() const { return awkward_; }
  uint64_t below(uint64_t limit) { return awkward_ ? random_() % limit : 0; }
  bool one_in(uint64_t chances) { return awkward_ && below(chances) == 0; }

 private:
  bool awkward_;
  std::minstd_rand random_;
};

// The keys that every emulated firmware takes.
struct FirmwareOptions {
  static Result<FirmwareOptions> take_from(DeviceArgs& args, FirmwareFaults::CommandName name_of,
                                           std::string_view example);

  std::optional<std::string> log_path;
  bool awkward = false;
  uint64_t seed = 0;
  FirmwareFaults faults;
};

}  // namespace rdmadev::emu
