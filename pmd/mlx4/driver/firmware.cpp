#include "pmd/mlx4/driver/firmware.hpp"

#include <rte_atomic.h>

#include "lib/base/capitals.hpp"
#include "lib/base/log.hpp"
#include "pmd/common/poll_until.hpp"
#include "pmd/mlx4/hw/registers.hpp"

namespace rdmadev::mlx4 {
namespace {

using hw::CommandStatus;
using hw::Hcr;

std::string capitals(hw::Opcode opcode) { return rdmadev::capitals(name_of(opcode)); }

std::pair<int, std::string_view> code_and_remedy(CommandStatus status) {
  using enum CommandStatus;
  if (status == exceed_lim) {
    return {ENOMEM, "destroy objects that are no longer needed"};
  }
  if (status == reg_bound || status == resource_busy) {
    return {EBUSY, "unbind or destroy what uses it first"};
  }
  if (status == bad_op) {
    return {EOPNOTSUPP, "update the card's firmware"};
  }
  if (std::ranges::count(std::array{bad_param, bad_resource, bad_res_state, bad_index, bad_qp_state,
                                    bad_size, bad_pkt},
                         status) != 0) {
    return {EINVAL, "check the call's arguments and the object's state"};
  }
  return {EIO, "reopen the device, which resets it"};
}

void log_exchange(const Command& command, const Result<Reply>& reply) {
  const auto fields = [](Decoder decode, const Mailbox& mailbox) {
    return decode != nullptr ? decode(mailbox.data()) : "";
  };
  log_if_enabled(LogLevel::debug, [&] {
    return fmt::format(
        "{} op_modifier={:#x} modifier={:#x} parameter={:#x}{} -> {}", capitals(command.opcode),
        command.op_modifier, command.modifier, command.parameter,
        fields(command.input.decode, command.input),
        reply ? "ok" + fields(command.decode_output, reply->output) : reply.error().message);
  });
}

}  // namespace

class Firmware::ExchangeJob final : public Job {
 public:
  ExchangeJob(const Device& device, std::shared_ptr<Exchange> exchange, Continuation then)
      : device_(device), exchange_(std::move(exchange)), then_(std::move(then)) {}

  std::optional<Result<>> poll() override {
    auto& outcome = exchange_->outcome;
    if (const auto& failure = device_.failure(); failure && !(outcome && *outcome)) {
      outcome = exchange_->command.releases ? Result<Reply>{} : tl::unexpected(*failure);
    }
    if (!outcome) {
      return std::nullopt;
    }
    return outcome->map([&](const Reply& reply) {
      if (then_) {
        then_(reply);
      }
    });
  }

 private:
  const Device& device_;
  std::shared_ptr<Exchange> exchange_;
  Continuation then_;
};

uint32_t Firmware::read(uint64_t offset, unsigned bar) const {
  return Be32::from_raw(device_.function().read32(bar, offset));
}

// The device may act on memory, and on the earlier words, as soon as it sees the write.
void Firmware::write(uint64_t offset, uint32_t value) const {
  rte_io_wmb();
  device_.function().write32(hw::control_bar, offset, Be32{value}.raw());
}

// The start of Linux's mlx4_load_one(). Reading the semaphore takes it: mlx4_get_ownership().
Result<Record<hw::QueryFwOut>> Firmware::connect() {
  using hw::QueryFwOut;
  const PciFunction& function = device_.function();
  if (function.bar_size(hw::control_bar) <= hw::flash_semaphore_offset ||
      function.bar_size(hw::doorbell_bar) == 0) {
    return fail(ENODEV, "it lacks its control or its doorbell BAR: see the kernel log");
  }
  RDMADEV_TRY(check_health());
  if (read(hw::owner_semaphore_offset) != 0) {
    return fail(
        EBUSY,
        "another driver owns the card, or died with it: stop that one, or power-cycle the card");
  }
  owned_ = true;
  RDMADEV_TRY(reset_chip());
  RDMADEV_TRY(await_command_register());
  mailboxes_ =
      RDMADEV_TRY(device_.memory().allocate(uint64_t{2} * hw::mailbox_size, "command mailboxes"));
  const auto record = RDMADEV_TRY(query<QueryFwOut>({hw::Opcode::query_fw}));
  const auto reply = record.view();
  if (reply.get(QueryFwOut::cmd_if_rev) != hw::command_interface_revision) {
    return fail(
        ENODEV,
        "the firmware has command interface {}, and the driver {}: update the older of the two",
        reply.get(QueryFwOut::cmd_if_rev), hw::command_interface_revision);
  }
  const unsigned bar = 2 * reply.get(QueryFwOut::err_bar);
  const uint64_t offset = align_down(reply.get(QueryFwOut::err_start), sizeof(uint32_t));
  if (bar > hw::doorbell_bar || offset >= function.bar_size(bar)) {
    return fail(EIO, "the firmware's error buffer lies outside its BAR: power-cycle the card");
  }
  error_buffer_ = {bar, offset};
  return record;
}

// As Linux's mlx4_reset(), whatever reset the bus has done: a boot ROM may have left the chip in an
// undefined state.
Result<> Firmware::reset_chip() {
  using namespace std::chrono_literals;
  const auto has_locked_flash = [this] { return read(hw::flash_semaphore_offset) == 0; };
  if (!RDMADEV_TRY(poll_until(device_, timeout_, 1ms, has_locked_flash))) {
    return fail(EBUSY, "its flash is being written: try again when that has ended");
  }
  write(hw::reset_offset, hw::reset_value);
  RDMADEV_TRY(device_.function().recover_from_chip_reset(1s));
  // The bus may have reset the function once more, and so have freed the semaphore.
  read(hw::owner_semaphore_offset);
  return device_.function().set_bus_master(true);
}

// The go bit alone may read as clear while a command is still on its way.
bool Firmware::is_command_register_free() const {
  Record<Hcr> record;
  const auto hcr = record.view();
  store(&hcr.bytes()[hw::hcr_control_offset - hw::hcr_offset], Be32{read(hw::hcr_control_offset)});
  return !hcr.get<bool>(Hcr::go) && hcr.get<bool>(Hcr::toggle) == toggle_;
}

// Each later command is posted when the one before it has freed the register.
Result<> Firmware::await_command_register() {
  using namespace std::chrono_literals;
  const auto is_free = [this] {
    return check_health().map([this] { return is_command_register_free(); });
  };
  if (!RDMADEV_TRY(poll_until(device_, timeout_, 1ms, is_free))) {
    return fail(ETIMEDOUT,
                "its command register is still busy {} ms after the reset: give a larger "
                "timeout_ms=, or power-cycle the card",
                timeout_ / 1ms);
  }
  return {};
}

void Firmware::give_up() {
  if (std::exchange(owned_, false)) {
    write(hw::owner_semaphore_offset, 0);
  }
}

std::unique_ptr<Job> Firmware::start(Command command, Continuation then) {
  auto exchange = reserve::make_shared<Exchange>(Exchange{std::move(command)});
  auto job = std::make_unique<ExchangeJob>(device_, exchange, std::move(then));
  if (!device_.has_failed()) {
    queue_.push_back(exchange);
    busy_ = true;
    if (queue_.size() == 1) {
      post(exchange->command);
    }
  }
  return job;
}

Result<Reply> Firmware::run(Command command) {
  Reply kept;
  RDMADEV_TRY(device_.run(*start(std::move(command), [&](const Reply& reply) { kept = reply; })));
  return kept;
}

// As Linux's mlx4_cmd_post(). The word with the go bit is the last.
void Firmware::post(const Command& command) {
  if (!command.input.empty()) {
    // The firmware may read more than a layout here declares.
    std::memset(mailboxes_.data(), 0, hw::mailbox_size);
    std::ranges::copy(command.input, mailboxes_.data());
  }
  toggle_ = !toggle_;
  Record<Hcr> record;
  const auto hcr = record.view();
  hcr.set(Hcr::in_param, command.input.empty() ? Iova{command.parameter} : mailboxes_.iova())
      .set(Hcr::in_modifier, command.modifier)
      .set(Hcr::out_param, command.output_size == 0 ? Iova{} : mailboxes_.iova(hw::mailbox_size))
      .set(Hcr::token, hw::polling_token)
      .set(Hcr::go, true)
      .set(Hcr::toggle, toggle_)
      .set(Hcr::op_modifier, command.op_modifier)
      .set(Hcr::opcode, command.opcode);
  for (size_t offset = 0; offset < Hcr::size_bytes; offset += sizeof(Be32)) {
    write(hw::hcr_offset + offset, load<Be32>(&hcr.bytes()[offset]));
  }
  deadline_ = Deadline{timeout_};
}

std::optional<Result<Reply>> Firmware::collect(const Command& command) const {
  if (!is_command_register_free()) {
    return std::nullopt;
  }
  Record<Hcr> record;
  const auto hcr = record.view();
  const auto fetch = [&](uint64_t bit) {
    const size_t offset = bit / 32 * sizeof(Be32);
    store(&hcr.bytes()[offset], Be32{read(hw::hcr_offset + offset)});
  };
  fetch(Hcr::status.bit);
  if (const auto status = hcr.get<CommandStatus>(Hcr::status); status != CommandStatus::ok) {
    return catch_bad_alloc([&, verdict = code_and_remedy(status)]() -> Result<Reply> {
      return fail(verdict.first, "firmware command {} failed: status {} ({:#x}); {}",
                  capitals(command.opcode), name_of(status), to_underlying(status), verdict.second);
    });
  }
  fetch(Hcr::out_param.bit);
  fetch(Hcr::out_param.bit + 32);
  rte_io_rmb();
  const std::byte* const output = mailboxes_.data() + hw::mailbox_size;
  return Reply{hcr.get(Hcr::out_param), {output, output + command.output_size}};
}

// Linux's poll_catas() reads the same word of the error buffer.
Result<> Firmware::check_health() const {
  if (read(hw::hcr_control_offset) == UINT32_MAX) {
    return fail(EIO,
                "the device has left the bus (its registers read as all ones): check its slot and "
                "the kernel log");
  }
  if (const uint32_t error =
          error_buffer_ ? read(error_buffer_->second, error_buffer_->first) : 0) {
    return fail(EIO, "the firmware has failed with error {:#x}; reopen the device, which resets it",
                error);
  }
  return {};
}

bool Firmware::needs_attention() {
  if (health_timer_.take_turn() && !check_health()) {
    health_timer_.give_back_turn();
    return true;
  }
  return busy_.load(std::memory_order_relaxed);
}

void Firmware::attend() {
  bool overdue = false;
  if (!queue_.empty()) {
    Exchange& first = *queue_.front();
    // The clock comes first: this thread may be held up after it has looked.
    overdue = deadline_.has_passed();
    first.outcome = collect(first.command);
    if (first.outcome) {
      log_exchange(first.command, *first.outcome);
      overdue = false;
      queue_.pop_front();
      busy_ = !queue_.empty();
      if (busy_) {
        post(queue_.front()->command);
      }
    }
  }
  if (const Result<> healthy = overdue || health_timer_.take_turn() ? check_health() : Result<>{};
      !healthy) {
    device_.fail(healthy.error());
  } else if (overdue) {
    device_.fail(
        {ETIMEDOUT, fmt::format("the firmware did not answer {} in {} ms: reopen the device, which "
                                "resets it, with a larger timeout_ms= if need be",
                                capitals(queue_.front()->command.opcode),
                                timeout_ / std::chrono::milliseconds{1})});
  }
}

}  // namespace rdmadev::mlx4
