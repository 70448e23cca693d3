#include "pmd/mlx5/driver/command_queue.hpp"

#include <numeric>

#include "lib/rdmadev/rings/shared_words.hpp"

namespace rdmadev::mlx5 {
namespace {

using Entry = hw::CmdQueueEntry;

// Mailboxes above this size are freed after their command, and smaller ones kept for the next.
constexpr uint64_t kept_mailbox_bytes = 16 * dma_page_size;

// The blocks that hold what does not fit in the entry.
class MailboxChain {
 public:
  MailboxChain(const DmaBuffer& memory, uint64_t offset, size_t message_size)
      : memory_(memory),
        offset_(offset),
        blocks_(divide_up(message_size - hw::command_inline_size, hw::mailbox_data_size)) {}

  uint64_t end() const { return offset_of(blocks_); }

  // Returns the address of the first block.
  Iova link(uint8_t token) const {
    Iova next{};
    for (uint64_t number = blocks_; number-- > 0;) {
      std::ranges::fill(block(number).bytes(), std::byte{});
      block(number)
          .set(hw::CmdIfBox::next_pointer, next)
          .set(hw::CmdIfBox::block_number, number)
          .set(hw::CmdIfBox::token, token);
      next = memory_.iova(offset_of(number));
    }
    return next;
  }

  void write(std::span<const std::byte> message) const {
    for (uint64_t number = 0; number < blocks_; ++number) {
      std::ranges::copy(part(message, number), data(number));
    }
  }

  void read(std::span<std::byte> message) const {
    for (uint64_t number = 0; number < blocks_; ++number) {
      const std::span<std::byte> to = part(message, number);
      std::memcpy(to.data(), data(number), to.size());
    }
  }

 private:
  template <class Byte>
  static std::span<Byte> part(std::span<Byte> message, uint64_t number) {
    const auto rest = message.subspan(hw::command_inline_size + number * hw::mailbox_data_size);
    return rest.first(std::min<size_t>(rest.size(), hw::mailbox_data_size));
  }
  uint64_t offset_of(uint64_t number) const { return offset_ + number * hw::mailbox_alignment; }
  View<hw::CmdIfBox> block(uint64_t number) const {
    return View<hw::CmdIfBox>{memory_.data() + offset_of(number)};
  }
  std::byte* data(uint64_t number) const {
    return block(number).at(hw::CmdIfBox::mailbox_data).data();
  }

  const DmaBuffer& memory_;
  uint64_t offset_;
  uint64_t blocks_;
};

std::pair<MailboxChain, MailboxChain> chains_of(const DmaBuffer& memory, Command& command) {
  const MailboxChain input{memory, 0, command.input().size()};
  return {input, MailboxChain{memory, input.end(), command.output().size()}};
}

// The signature makes the entry's bytes XOR to 0xff, as in Linux's set_signature().
void sign(View<Entry> entry) {
  const auto bytes = entry.bytes();
  entry.set(Entry::signature,
            ~std::reduce(bytes.begin(), bytes.end(), std::byte{}, std::bit_xor{}));
}

}  // namespace

Result<> CommandQueue::attach() {
  const uint32_t log_size = registers_.read(hw::InitialSeg::log_cmdq_size);
  stride_ = size_t{1} << registers_.read(hw::InitialSeg::log_cmdq_stride);
  if (log_size < 1 || log_size > 5 || stride_ < Entry::size_bytes ||
      stride_ << log_size > hw::command_queue_alignment) {
    return fail(EIO, "the device asks for a command queue of 2^{} entries of {} bytes: reset it",
                log_size, stride_);
  }
  slots_.resize(size_t{1} << log_size);
  entries_ = RDMADEV_TRY(memory_.allocate(hw::command_queue_alignment, "the command queue"));

  // The low word goes last, since writing it starts the firmware (Linux's mlx5_cmd_enable()).
  const uint64_t address = to_underlying(entries_.iova());
  registers_.write_word(register_offset(hw::InitialSeg::cmdq_phy_addr_63_32), address >> 32);
  registers_.write_word(register_offset(hw::InitialSeg::cmdq_phy_addr_31_12), address);
  return {};
}

void CommandQueue::submit(Command& command) {
  // Every other command may be waiting for the pages that this one brings.
  if (command.opcode() == hw::Opcode::manage_pages) {
    waiting_.push_front(&command);
  } else {
    waiting_.push_back(&command);
  }
  launch_waiting();
}

// The last slot is kept for MANAGE_PAGES, as in Linux's cmd_work_handler().
std::optional<size_t> CommandQueue::free_slot(const Command& command) const {
  const size_t last = slots_.size() - 1;
  if (command.opcode() == hw::Opcode::manage_pages) {
    return slots_[last].command == nullptr ? std::optional{last} : std::nullopt;
  }
  const size_t first_free = std::countr_one(busy_);
  return first_free < last ? std::optional{first_free} : std::nullopt;
}

void CommandQueue::launch_waiting() {
  while (!waiting_.empty()) {
    Command& command = *waiting_.front();
    const std::optional<size_t> index = free_slot(command);
    if (!index) {
      return;
    }
    waiting_.pop_front();
    if (const Result<> launched = catch_bad_alloc([&] { return launch(*index, command); });
        !launched) {
      command.abort(launched.error());
    }
  }
}

Result<> CommandQueue::launch(size_t index, Command& command) {
  Slot& slot = slots_[index];
  const auto [input, output] = chains_of(slot.mailboxes, command);
  if (output.end() > slot.mailboxes.size()) {
    slot.mailboxes = RDMADEV_TRY(memory_.allocate(output.end(), "a firmware command"));
  }
  token_ = token_ % UINT8_MAX + 1;

  const View<Entry> to = entry(index);
  std::ranges::fill(to.bytes(), std::byte{});
  to.set(Entry::type, hw::command_type_pcie)
      .set(Entry::token, token_)
      .set(Entry::input_length, command.input().size())
      .set(Entry::input_mailbox_pointer, input.link(token_))
      .set(Entry::output_length, command.output().size())
      .set(Entry::output_mailbox_pointer, output.link(token_))
      .set(Entry::ownership, true);
  std::ranges::copy(command.input().first(hw::command_inline_size),
                    to.at(Entry::command_input_inline_data).begin());
  input.write(command.input());
  sign(to);

  slot.command = &command;
  slot.deadline = Deadline{timeouts_.command()};
  busy_ |= 1U << index;
  registers_.write_word(register_offset(hw::InitialSeg::command_doorbell_vector), 1U << index);
  return {};
}

void CommandQueue::finish(size_t index) {
  // Read the reply only after the ownership bit.
  rte_io_rmb();
  Slot& slot = slots_[index];
  Command& command = *std::exchange(slot.command, nullptr);
  std::ranges::copy(entry(index).at(Entry::command_output_inline_data), command.output().begin());
  chains_of(slot.mailboxes, command).second.read(command.output());
  command.complete(entry(index).get<hw::DeliveryStatus>(Entry::status));

  busy_ &= ~(1U << index);
  if (slot.mailboxes.size() > kept_mailbox_bytes) {
    slot.mailboxes = {};
  }
}

Result<> CommandQueue::poll() {
  for (uint32_t left = busy_; left != 0; left &= left - 1) {
    const size_t index = std::countr_zero(left);
    // Read the clock before the entry, or a descheduled thread could report a false timeout.
    const bool overdue = slots_[index].deadline.has_passed();
    rte_compiler_barrier();
    // The ownership bit is the entry's last.
    if ((read_owner_byte(reinterpret_cast<const uint8_t&>(entry(index).bytes().back())) & 1) == 0) {
      finish(index);
    } else if (overdue) {
      return fail(ETIMEDOUT,
                  "the firmware did not answer {} in {} ms: reopen the device, which resets it, or "
                  "allow more time with timeout_ms=",
                  slots_[index].command->name(),
                  timeouts_.command() / std::chrono::milliseconds{1});
    }
  }
  launch_waiting();
  return {};
}

void CommandQueue::abort_all(const Error& cause) {
  for (Slot& slot : slots_) {
    if (slot.command != nullptr) {
      std::exchange(slot.command, nullptr)->abort(cause);
    }
  }
  busy_ = 0;
  for (Command* command : waiting_) {
    command->abort(cause);
  }
  waiting_.clear();
}

}  // namespace rdmadev::mlx5
