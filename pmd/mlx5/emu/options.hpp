// The device keys that shape the emulated firmware.
#pragma once

#include <optional>
#include <random>
#include <string>
#include <vector>

#include "lib/base/device_args.hpp"
#include "pmd/mlx5/hw/opcode.hpp"

namespace rdmadev::mlx5::emu {

struct Fault {
  enum class Kind : uint8_t { fail, stall, crash };

  Kind kind;
  hw::Opcode opcode;
  // Which use of the opcode it strikes, from 1, over the device's whole life.
  uint64_t nth;
};

struct Options {
  static Result<Options> take_from(DeviceArgs& args);

  std::optional<std::string> log_path;
  uint16_t issi = 1;
  bool limited_umr = false;
  bool awkward = false;
  uint64_t seed = 0;
  bool stall_at_boot = false;
  std::vector<Fault> faults;
};

// The choices of a firmware that is as awkward as a card may be. A prompt one always takes 0.
class Whim {
 public:
  explicit Whim(const Options& options) : awkward_(options.awkward), random_(options.seed + 1) {}

  bool awkward() const { return awkward_; }
  uint64_t below(uint64_t limit) { return awkward_ ? random_() % limit : 0; }
  bool one_in(uint64_t chances) { return awkward_ && below(chances) == 0; }

 private:
  bool awkward_;
  std::minstd_rand random_;
};

}  // namespace rdmadev::mlx5::emu
