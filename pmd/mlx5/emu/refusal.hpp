// How the firmware says no to a command.
#pragma once

#include "lib/base/result.hpp"
#include "pmd/mlx5/hw/command.hpp"

namespace rdmadev::mlx5::emu {

struct Refusal {
  hw::CommandStatus status;
  uint32_t syndrome;
  std::string reason;
  // Drivers are expected to try the command and go on, so it is worth no warning.
  bool is_routine = false;
};

template <class T = void>
using Outcome = tl::expected<T, Refusal>;

// On a card a syndrome names the check that failed. Here it is a digest of that check's wording.
uint32_t syndrome_of(fmt::string_view wording);

template <class... Args>
[[nodiscard, gnu::cold]] tl::unexpected<Refusal> refuse(hw::CommandStatus status,
                                                        fmt::format_string<Args...> reason,
                                                        Args&&... args) {
  return tl::unexpected(Refusal{status, syndrome_of(reason),
                                Error{0, reason, fmt::make_format_args(args...)}.message});
}

// For a function that does not own its port.
[[nodiscard]] inline tl::unexpected<Refusal> refuse_as_port_is_not_owned() {
  auto refusal = refuse(hw::CommandStatus::bad_parameter, "the physical function owns the port");
  refusal.value().is_routine = true;
  return refusal;
}

}  // namespace rdmadev::mlx5::emu

namespace rdmadev::detail {

// Lets RDMADEV_TRY take an Outcome.
template <class T>
T unwrap(mlx5::emu::Outcome<T>&& outcome) {
  if constexpr (!std::is_void_v<T>) {
    return std::move(*outcome);
  }
}

}  // namespace rdmadev::detail
