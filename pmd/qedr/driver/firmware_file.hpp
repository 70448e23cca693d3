// The vendor's firmware file: a program that the host interprets, and the code that it loads.
#pragma once

#include <array>
#include <span>
#include <variant>
#include <vector>

#include "lib/base/result.hpp"

namespace rdmadev::qedr {

// The slow-path structures and the addresses in the processors' memory belong to one version.
inline constexpr std::array<uint8_t, 3> firmware_version{8, 59, 1};
inline constexpr std::string_view firmware_name = "qed/qed_init_values_zipped-8.59.1.0.bin";

// The program runs once for each, and skips the steps of the others.
enum class Phase : uint8_t { engine = 0, port = 1, function = 2, function_queues = 4 };

// Addresses are those of registers. A wide one can be written only by the DMAE.
namespace step {

struct Write {
  uint32_t address;
  bool wide;
  std::vector<uint32_t> words;
};

struct Clear {
  uint32_t address;
  bool wide;
  uint32_t words;
};

// Writes those of a range of the driver's own values that it has set.
struct WriteValues {
  uint32_t address;
  bool wide;
  uint16_t first;
  uint16_t count;
};

struct Read {
  enum class Until : uint8_t { once, equal, any_bit, all_bits };

  uint32_t address;
  Until until;
  uint32_t expected;
};

// A condition on the kind of chip and its configuration, in prefix notation.
struct IfMode {
  bool holds(uint32_t modes) const;

  std::vector<uint8_t> expression;
  uint16_t steps;  // that depend on it
};

struct IfPhase {
  static constexpr uint16_t any_unit = 0xffff;

  Phase phase;
  uint16_t unit;  // a port's or a function's number
  uint16_t steps;
};

struct Delay {
  uint32_t microseconds;
};

struct DmaIsReady {};

}  // namespace step

struct FirmwareFile {
  static constexpr size_t max_bytes = 16 << 20;
  static constexpr size_t processors = 6;

  using Step = std::variant<step::Write, step::Clear, step::WriteValues, step::Read, step::IfMode,
                            step::IfPhase, step::Delay, step::DmaIsReady>;

  // Trusts nothing in the bytes, and keeps no reference to them. What it gives stays inside the
  // registers and the driver's values, and needs bounded time and memory.
  static Result<FirmwareFile> parse(std::span<const std::byte> bytes);
  // With no path it looks in $RDMADEV_FIRMWARE, or else in /lib/firmware.
  static Result<FirmwareFile> load(std::string path);

  std::vector<Step> steps;
  // Code that each processor fetches from host memory.
  std::array<std::vector<std::byte>, processors> overlays;
};

}  // namespace rdmadev::qedr
