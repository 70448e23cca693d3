#include "lib/emu/card/firmware_faults.hpp"

#include <strings.h>

#include "lib/common/quantity.hpp"

namespace rdmadev::emu {
namespace {

std::optional<uint16_t> opcode_named(const std::string& name, FirmwareFaults::CommandName name_of) {
  for (uint32_t opcode = 0; opcode <= UINT16_MAX && !name.empty(); ++opcode) {
    const std::string_view known = name_of(opcode);
    if (known.size() == name.size() && strncasecmp(known.data(), name.data(), known.size()) == 0) {
      return opcode;
    }
  }
  return std::nullopt;
}

Result<uint64_t> count_after_colon(std::string_view key, const std::string& text) {
  const size_t colon = text.find(':');
  const auto nth = colon == std::string::npos ? 1 : parse_quantity(text.substr(colon + 1));
  if (nth.value_or(0) == 0) {
    return fail(EINVAL, "{}={}: the colon must be followed by a count from 1", key, text);
  }
  return *nth;
}

}  // namespace

Result<FirmwareFaults> FirmwareFaults::take_from(DeviceArgs& args, CommandName name_of,
                                                 std::string_view example) {
  FirmwareFaults faults;
  for (const auto& [fault, key] : {std::pair{CommandFault::fail, "fail"},
                                   {CommandFault::stall, "stall"},
                                   {CommandFault::crash, "crash"}}) {
    RDMADEV_TRY(faults.plan(args, fault, key, name_of, example));
  }
  return faults;
}

Result<> FirmwareFaults::plan(DeviceArgs& args, CommandFault fault, std::string_view key,
                              CommandName name_of, std::string_view example) {
  for (const std::string& text : args.take_all(key)) {
    if (fault == CommandFault::stall && text == "boot") {
      stall_at_boot_ = true;
    } else if (const auto opcode = opcode_named(text.substr(0, text.find(':')), name_of)) {
      planned_.push_back({fault, *opcode, RDMADEV_TRY(count_after_colon(key, text))});
    } else {
      return fail(EINVAL, "{}={} does not name a firmware command, such as {}", key, text, example);
    }
  }
  return {};
}

std::optional<CommandFault> FirmwareFaults::strike(uint16_t opcode) {
  const uint64_t nth = ++uses_[opcode];
  for (const Planned& planned : planned_) {
    if (planned.opcode == opcode && planned.nth == nth) {
      return planned.fault;
    }
  }
  return std::nullopt;
}

Result<FirmwareOptions> FirmwareOptions::take_from(DeviceArgs& args,
                                                   FirmwareFaults::CommandName name_of,
                                                   std::string_view example) {
  FirmwareOptions options;
  options.log_path = RDMADEV_TRY(args.take("log"));
  options.awkward = RDMADEV_TRY(args.take_choice("firmware", {"prompt", "awkward"})) == "awkward";
  // The port takes the same seed, so it is read from a copy.
  options.seed = RDMADEV_TRY(DeviceArgs{args}.take_number("seed", 0, UINT64_MAX));
  options.faults = RDMADEV_TRY(FirmwareFaults::take_from(args, name_of, example));
  return options;
}

}  // namespace rdmadev::emu
