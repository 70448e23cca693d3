#include "pmd/mlx5/emu/options.hpp"

#include <strings.h>

#include <charconv>

namespace rdmadev::mlx5::emu {
namespace {

std::optional<hw::Opcode> opcode_named(const std::string& name) {
  for (uint32_t value = 0; value <= UINT16_MAX && !name.empty(); ++value) {
    const auto opcode = static_cast<hw::Opcode>(value);
    const std::string_view known = name_of(opcode);
    if (known.size() == name.size() && strncasecmp(known.data(), name.data(), known.size()) == 0) {
      return opcode;
    }
  }
  return std::nullopt;
}

Result<Fault> parse_fault(Fault::Kind kind, std::string_view key, const std::string& text) {
  const size_t colon = text.find(':');
  const auto opcode = opcode_named(text.substr(0, colon));
  if (!opcode) {
    return fail(EINVAL, "{}={} does not name a firmware command, such as create_qp", key, text);
  }
  uint64_t nth = 1;
  if (colon != std::string::npos) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, nth);
    if (error != std::errc{} || stop != end || nth == 0) {
      return fail(EINVAL, "{}={}: the colon must be followed by a count from 1", key, text);
    }
  }
  return Fault{kind, *opcode, nth};
}

}  // namespace

Result<Options> Options::take_from(DeviceArgs& args) {
  Options options;
  options.log_path = RDMADEV_TRY(args.take("log"));
  options.issi = RDMADEV_TRY(args.take_number("issi", 1, 1));
  options.limited_umr = RDMADEV_TRY(args.take_choice("umr", {"full", "limited"})) == "limited";
  options.awkward = RDMADEV_TRY(args.take_choice("firmware", {"prompt", "awkward"})) == "awkward";
  // The port takes the same seed, so it is read from a copy.
  options.seed = RDMADEV_TRY(DeviceArgs{args}.take_number("seed", 0, UINT64_MAX));

  using enum Fault::Kind;
  for (const auto& [kind, key] : {std::pair{fail, "fail"}, {stall, "stall"}, {crash, "crash"}}) {
    for (const std::string& text : args.take_all(key)) {
      if (kind == stall && text == "boot") {
        options.stall_at_boot = true;
      } else {
        options.faults.push_back(RDMADEV_TRY(parse_fault(kind, key, text)));
      }
    }
  }
  return options;
}

}  // namespace rdmadev::mlx5::emu
