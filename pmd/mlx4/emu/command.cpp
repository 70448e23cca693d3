#include "pmd/mlx4/emu/command.hpp"

#include "pmd/mlx4/hw/registers.hpp"

namespace rdmadev::mlx4::emu {
namespace {

constexpr uint64_t mailbox_alignment = 256;

Result<> check_mailbox(uint64_t address, size_t size) {
  if (address % mailbox_alignment != 0) {
    return refuse(CommandStatus::bad_param, "the mailbox at {:#x} is misaligned", address);
  }
  return check_limit("the mailbox's length", size, hw::mailbox_size);
}

}  // namespace

Result<> check_limit(std::string_view field, uint64_t value, uint64_t limit) {
  if (value > limit) {
    return refuse(CommandStatus::bad_param, "{} is {}, above the limit of {}", field, value, limit);
  }
  return {};
}

Result<> Command::read(std::span<std::byte> to, size_t offset) const {
  RDMADEV_TRY(check_mailbox(in_param, offset + to.size()));
  if (!dma.read(Iova{in_param + offset}, to)) {
    return refuse(CommandStatus::internal_err, "the mailbox at {:#x} cannot be read", in_param);
  }
  return {};
}

Result<> Command::write(std::span<const std::byte> from) const {
  RDMADEV_TRY(check_mailbox(out_param, from.size()));
  if (!dma.write(Iova{out_param}, from)) {
    return refuse(CommandStatus::internal_err, "the mailbox at {:#x} cannot be written", out_param);
  }
  return {};
}

}  // namespace rdmadev::mlx4::emu
