#include "pmd/mlx5/driver/command.hpp"

#include "lib/base/capitals.hpp"
#include "lib/base/log.hpp"

namespace rdmadev::mlx5 {
namespace {

struct Verdict {
  int code;
  std::string_view remedy;
};

Verdict verdict_on(hw::CommandStatus status) {
  switch (status) {
    case hw::CommandStatus::limit_exceeded:
    case hw::CommandStatus::no_resources:
      return {ENOMEM, "destroy objects that are no longer needed, or reserve more hugepages"};
    case hw::CommandStatus::resource_busy:
      return {EBUSY, "destroy the objects that use it first"};
    case hw::CommandStatus::bad_operation:
      return {EOPNOTSUPP, "update the card's firmware"};
    case hw::CommandStatus::bad_parameter:
    case hw::CommandStatus::bad_resource:
    case hw::CommandStatus::bad_resource_state:
    case hw::CommandStatus::bad_index:
    case hw::CommandStatus::bad_qp_state:
    case hw::CommandStatus::bad_size_outstanding_cqes:
      return {EINVAL, "check the call's arguments and the object's state"};
    default:
      return {EIO, "reopen the device, which resets it; if that fails, update its firmware"};
  }
}

}  // namespace

Command::Command(hw::Opcode opcode, size_t input_size, size_t output_size)
    : opcode_(opcode), input_(input_size), output_(output_size) {
  in<hw::MboxIn>().set(hw::MboxIn::opcode, opcode);
}

std::string Command::name() const { return capitals(name_of(opcode_)); }

hw::CommandStatus Command::status() const {
  return out<hw::MboxOut>().get<hw::CommandStatus>(hw::MboxOut::status);
}

Result<> Command::verdict(hw::DeliveryStatus delivery) const {
  if (delivery != hw::DeliveryStatus::ok) {
    return fail(EIO, "firmware command {} was not delivered: {} ({:#x}); reopen the device", name(),
                name_of(delivery), to_underlying(delivery));
  }
  if (status() != hw::CommandStatus::ok) {
    const auto [code, remedy] = verdict_on(status());
    return fail(code, "firmware command {} failed: status {} ({:#x}), syndrome {:#x}; {}", name(),
                name_of(status()), to_underlying(status()),
                out<hw::MboxOut>().get(hw::MboxOut::syndrome), remedy);
  }
  return {};
}

void Command::complete(hw::DeliveryStatus delivery) {
  outcome_ = catch_bad_alloc([&] { return verdict(delivery); });
  log_if_enabled(LogLevel::debug, [&] {
    const bool is_bare = decode_input_ == decode_as<hw::MboxIn>;
    return fmt::format(
        "{} op_mod={:#x}{} -> {}", name(), in<hw::MboxIn>().get(hw::MboxIn::op_mod),
        is_bare ? "" : decode_input_(input_.data()),
        *outcome_ ? "ok" + decode_output_(output_.data()) : outcome_->error().message);
  });
}

void Command::abort(const Error& cause) { outcome_ = tl::unexpected(cause); }

}  // namespace rdmadev::mlx5
