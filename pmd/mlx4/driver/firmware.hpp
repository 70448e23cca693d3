// Commands, which the card takes one at a time through its command register, and the card's health.
#pragma once

#include "lib/rdmadev/device.hpp"
#include "lib/rdmadev/health_timer.hpp"
#include "pmd/mlx4/hw/firmware.hpp"
#include "pmd/mlx4/hw/opcode.hpp"

namespace rdmadev::mlx4 {

struct Mailbox : reserve::Vector<std::byte> {
  using vector::vector;

  Decoder decode = nullptr;  // for the log
};

template <class Layout>
Mailbox mailbox_of(const Record<Layout>& record) {
  const auto bytes = record.view().bytes();
  Mailbox mailbox{bytes.begin(), bytes.end()};
  mailbox.decode = decode_as<Layout>;
  return mailbox;
}

struct Command {
  hw::Opcode opcode;
  uint32_t modifier = 0;
  uint8_t op_modifier = 0;
  uint64_t parameter = 0;  // where there is no input mailbox
  Mailbox input;
  size_t output_size = 0;
  // It takes something back from the device, which a stopped device has given up already.
  bool releases = false;
  Decoder decode_output = nullptr;  // for the log
};

// For HW2SW_MPT and its like.
inline Command hw2sw_command(hw::Opcode opcode, uint32_t number) {
  return {.opcode = opcode, .modifier = number, .op_modifier = hw::no_mailbox, .releases = true};
}

struct Reply {
  uint64_t value = 0;  // where there is no output mailbox
  Mailbox output;
};

class Firmware {
 public:
  using Continuation = std::function<void(const Reply&)>;

  Firmware(Device& device, Duration timeout) : device_(device), timeout_(timeout) {}
  ~Firmware() { give_up(); }

  // Takes the card, resets it, and asks for its firmware's description.
  Result<Record<hw::QueryFwOut>> connect();
  // Lets another driver take the card, also after a failure.
  void give_up();

  // The continuation runs when the job is polled and has succeeded.
  std::unique_ptr<Job> start(Command command, Continuation then = {});
  Result<Reply> run(Command command);
  Result<> execute(Command command) { return device_.run(*start(std::move(command))); }

  template <class Layout>
  Result<Record<Layout>> query(Command command) {
    command.decode_output = decode_as<Layout>;
    command.output_size = Layout::size_bytes;
    const Reply reply = RDMADEV_TRY(run(std::move(command)));
    return Record<Layout>{ConstView<Layout>{reply.output.data()}};
  }

  // As in Hca.
  bool needs_attention();
  void attend();

 private:
  struct Exchange {
    Command command;
    std::optional<Result<Reply>> outcome;
  };
  class ExchangeJob;

  uint32_t read(uint64_t offset, unsigned bar = 0) const;
  void write(uint64_t offset, uint32_t value) const;
  Result<> reset_chip();
  Result<> await_command_register();
  bool is_command_register_free() const;
  void post(const Command& command);
  std::optional<Result<Reply>> collect(const Command& command) const;
  Result<> check_health() const;

  Device& device_;
  Duration timeout_;
  bool owned_ = false;
  DmaBuffer mailboxes_;                              // for input, then for output
  reserve::Deque<std::shared_ptr<Exchange>> queue_;  // the first is with the card
  Deadline deadline_;
  bool toggle_ = false;                                        // of the last command
  std::optional<std::pair<unsigned, uint64_t>> error_buffer_;  // its BAR and offset
  std::atomic<bool> busy_ = false;
  HealthTimer health_timer_;
};

}  // namespace rdmadev::mlx4
