#include "pmd/qedr/driver/mailbox.hpp"

#include "lib/base/capitals.hpp"

namespace rdmadev::qedr {

using hw::DriverMailbox;

// As Linux's qed_load_mcp_offsets().
Result<> Mailbox::connect(uint32_t pf) {
  const uint32_t shared_memory = registers_.read(hw::reg::misc_shared_mem_addr);
  if (shared_memory == 0 || shared_memory >= hw::mcp_base) {
    return fail(ENODEV, "its management firmware is not running: power-cycle the machine");
  }
  shared_memory_ = shared_memory | hw::mcp_base;
  messages_ = section(hw::PublicSection::mfw_mb, pf);
  uint16_t kinds = 0;
  RDMADEV_TRY(registers_.await("boot its management firmware", [&] {
    return (kinds = registers_.read(messages_, hw::MfwMailbox::sup_msgs)) != 0;
  }));
  if (kinds > max_messages) {
    return fail(EIO, "its management firmware claims {} kinds of message", kinds);
  }
  seen_.resize(divide_up(kinds, sizeof(uint32_t)));
  commands_ = section(hw::PublicSection::drv_mb, pf);
  sequence_ = registers_.read(commands_, DriverMailbox::drv_msg_seq_number);
  return {};
}

uint32_t Mailbox::section(hw::PublicSection which, uint32_t index) {
  const uint32_t entry = shared_memory_ + (1 + to_underlying(which)) * sizeof(uint32_t);
  return hw::reg::mcp_scratch + (registers_.read(entry, hw::ShmemSection::offset) +
                                 registers_.read(entry, hw::ShmemSection::size) * index) *
                                    sizeof(uint32_t);
}

Result<Mailbox::Answer> Mailbox::ask(hw::MfwCommand command, uint32_t parameter,
                                     std::span<const std::byte> data) {
  RDMADEV_TRY(registers_.device.check_running());
  const uint32_t data_address = commands_ + DriverMailbox::union_data.bit / 8;
  const std::string what = fmt::format("answer {}", capitals(name_of(command)));
  Answer answer{};
  std::ranges::copy(data, answer.data.begin());
  registers_.write(data_address, answer.data);
  registers_.write(commands_ + DriverMailbox::drv_mb_param.bit / 8, parameter);
  registers_.write(commands_, uint32_t{to_underlying(command)} << 16 | ++sequence_);
  RDMADEV_TRY(registers_.await(what, [&] {
    return registers_.read(commands_, DriverMailbox::fw_msg_seq_number) == sequence_;
  }));
  answer.code =
      static_cast<hw::MfwResponse>(registers_.read(commands_, DriverMailbox::fw_msg_code));
  answer.parameter = registers_.read(commands_, DriverMailbox::fw_mb_param);
  registers_.read(data_address, answer.data);
  return answer.code == hw::MfwResponse::error ? refusal(command, answer) : Result<Answer>{answer};
}

tl::unexpected<Error> Mailbox::refusal(hw::MfwCommand command, const Answer& answer) {
  return fail(EIO, "{} failed: status {} ({:#x}) from the management firmware",
              capitals(name_of(command)), name_of(answer.code), to_underlying(answer.code));
}

// Acknowledges them, as Linux's qed_mcp_handle_events() does.
Mailbox::Messages Mailbox::take_messages() {
  constexpr size_t word = sizeof(uint32_t);
  Messages news;
  for (size_t index = 0; index < seen_.size(); ++index) {
    const uint32_t now = registers_.read(messages_ + (1 + index) * word);
    const uint32_t changed = byte_swap(now ^ std::exchange(seen_[index], now));
    for (size_t byte = 0; byte < word; ++byte) {
      news[index * word + byte] = (changed >> (8 * byte) & UINT8_MAX) != 0;
    }
    if (changed != 0) {
      registers_.write(messages_ + (1 + seen_.size() + index) * word, now);
    }
  }
  return news;
}

}  // namespace rdmadev::qedr
