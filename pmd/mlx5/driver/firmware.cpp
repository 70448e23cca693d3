#include "pmd/mlx5/driver/firmware.hpp"

#include "lib/base/log.hpp"
#include "lib/rdmadev/jobs.hpp"
#include "pmd/common/poll_until.hpp"

namespace rdmadev::mlx5 {
namespace {

constexpr unsigned events_per_step = 64;

}  // namespace

class Firmware::CommandJob final : public Job {
 public:
  CommandJob(Firmware& firmware, Command command, Continuation then, bool releases)
      : firmware_(firmware),
        command_(std::move(command)),
        then_(std::move(then)),
        releases_(releases) {
    firmware.submit(command_);
  }

  std::optional<Result<>> poll() override {
    const auto& outcome = command_.outcome();
    if (!outcome) {
      return std::nullopt;
    }
    if (!*outcome) {
      Error cause = firmware_.diagnose(outcome->error());
      if (!releases_ || !firmware_.device_.failure()) {
        return tl::unexpected(std::move(cause));
      }
    }
    if (then_) {
      then_(command_);
    }
    return Result<>{};
  }

 private:
  Firmware& firmware_;
  Command command_;
  Continuation then_;
  bool releases_;
};

Firmware::Firmware(Device& device, std::optional<Duration> timeout, EventHandler on_event)
    : device_(device),
      timeouts_(timeout),
      on_event_(std::move(on_event)),
      registers_(device.function()),
      commands_(registers_, device.memory(), timeouts_),
      pages_(commands_, device.memory()),
      events_(registers_),
      health_(registers_, device.info().name) {}

Result<> Firmware::connect() {
  RDMADEV_TRY(await_ready(timeouts_.boot()));
  const uint32_t revision = registers_.read(hw::InitialSeg::cmd_interface_rev);
  if (revision != hw::command_interface_revision) {
    return rdmadev::fail(ENODEV,
                         "the firmware has command interface {}, and the driver {}: update the "
                         "older of the two",
                         revision, hw::command_interface_revision);
  }
  RDMADEV_TRY(commands_.attach());
  timeouts_.read_from(registers_);
  RDMADEV_TRY(await_ready(timeouts_.command_queue()));
  is_on_embedded_cpu_ = registers_.read(hw::InitialSeg::embedded_cpu) != 0;
  return {};
}

Result<> Firmware::await_ready(Duration timeout) {
  const auto is_ready = [this]() -> Result<bool> {
    if (registers_.read(hw::InitialSeg::initializing) == 0) {
      return true;
    }
    return health_.check_presence().map([] { return false; });
  };
  if (RDMADEV_TRY(poll_until(device_, timeout, std::chrono::microseconds{200}, is_ready))) {
    return {};
  }
  RDMADEV_TRY(health_.check_syndrome());
  return rdmadev::fail(ETIMEDOUT,
                       "the firmware was still initialising after {} ms: allow more time with "
                       "timeout_ms=, or power-cycle the card",
                       timeout / std::chrono::milliseconds{1});
}

void Firmware::submit(Command& command) {
  if (device_.failure()) {
    command.abort(
        rdmadev::fail(EIO, "the device has been stopped: {}", device_.failure()->message).value());
    return;
  }
  commands_.submit(command);
  busy_ = true;
}

Result<> Firmware::complete(Command& command) {
  page_error_.reset();
  submit(command);
  JobUntil answered{[&] { return command.outcome().has_value(); }};
  RDMADEV_TRY(wait(answered));
  if (*command.outcome()) {
    return {};
  }
  // If we could not give the firmware pages, report that: the command's failure only follows.
  return tl::unexpected(page_error_.value_or(diagnose(command.outcome()->error())));
}

Result<Command> Firmware::run(Command command) {
  RDMADEV_TRY(complete(command));
  return command;
}

Result<std::optional<Command>> Firmware::attempt(Command command) {
  const Result<> done = complete(command);
  const bool declined = command.status() != hw::CommandStatus::ok &&
                        command.status() != hw::CommandStatus::internal_error;
  if (done || !declined || device_.has_failed()) {
    return done.map([&] { return std::optional{std::move(command)}; });
  }
  log(LogLevel::info, "{}: going on without {}, which the firmware declined: {}",
      device_.info().name, command.name(), name_of(command.status()));
  return std::nullopt;
}

// A failed command may be the first sign that the firmware has crashed.
Error Firmware::diagnose(Error symptom) {
  if (!device_.has_failed()) {
    if (const Result<> healthy = health_.check(); !healthy) {
      fail(healthy.error());
      return healthy.error();
    }
  }
  return symptom;
}

std::unique_ptr<Job> Firmware::start(Command command, Continuation then) {
  return std::make_unique<CommandJob>(*this, std::move(command), std::move(then), false);
}

std::unique_ptr<Job> Firmware::start_release(Command command, Continuation then) {
  return std::make_unique<CommandJob>(*this, std::move(command), std::move(then), true);
}

Result<> Firmware::settle_pages() {
  page_error_.reset();
  JobUntil settled{[this] { return pages_.idle() || device_.has_failed(); }};
  RDMADEV_TRY(wait(settled));
  const std::optional<Error>& error = page_error_ ? page_error_ : device_.failure();
  return error ? tl::unexpected(*error) : Result<>{};
}

Result<> Firmware::give_pages(hw::QueryPagesOpMod stage) {
  using Out = hw::QueryPagesOut;
  Command query = Command::make<hw::QueryPagesIn, Out>(hw::Opcode::query_pages);
  query.set_op_mod(stage);
  query.in<hw::QueryPagesIn>().set(hw::QueryPagesIn::embedded_cpu_function, is_on_embedded_cpu_);
  const Command reply = RDMADEV_TRY(run(std::move(query)));
  pages_.request({reply.out<Out>().get<uint16_t>(Out::function_id), is_on_embedded_cpu_},
                 reply.out<Out>().get<int32_t>(Out::num_pages));
  return settle_pages();
}

Result<> Firmware::reclaim_pages() {
  // The firmware returns pages as they fall idle, so it may take several rounds.
  constexpr size_t pages_per_round = 4096;
  RDMADEV_TRY(settle_pages());
  Deadline deadline{timeouts_.reclaim_pages()};
  while (const size_t lent = pages_.lent()) {
    pages_.request({0, is_on_embedded_cpu_},
                   -static_cast<int32_t>(std::min(lent, pages_per_round)));
    RDMADEV_TRY(settle_pages());
    if (pages_.lent() < lent) {
      deadline = Deadline{timeouts_.reclaim_pages()};
    } else if (deadline.has_passed()) {
      return rdmadev::fail(ETIMEDOUT, "the firmware kept {} pages, so the device was reset", lent);
    }
  }
  return {};
}

Result<> Firmware::open_events(uint32_t uar, uint32_t log_size, uint64_t event_mask) {
  Command creation = RDMADEV_TRY(events_.prepare(device_.memory(), uar, log_size, event_mask));
  events_.attach(RDMADEV_TRY(run(std::move(creation))));
  return {};
}

Result<> Firmware::close_events() {
  if (events_.attached()) {
    // Consuming an event rings the queue's doorbell, which must not follow its destruction.
    events_.detach();
    RDMADEV_TRY(release(events_.destruction()));
  }
  return {};
}

Result<> Firmware::check_health() {
  RDMADEV_TRY(health_.check());
  // A command that is under way has its own time limit, which may be longer.
  return commands_.idle() ? health_.check_counter(Clock::now(), timeouts_.health_poll())
                          : Result<>{};
}

bool Firmware::needs_attention() {
  if (device_.has_failed()) {
    return false;
  }
  if (health_timer_.take_turn() && !health_.looks_well()) {
    health_timer_.give_back_turn();
    return true;
  }
  return busy_.load(std::memory_order_relaxed) || events_.has_event();
}

void Firmware::attend() {
  // Others may stop the device too.
  if (const auto& failure = device_.failure()) {
    return commands_.abort_all(*failure);
  }
  // Commands come first: an event that was raised before a reply is then seen in the same step.
  Result<> alive = commands_.poll();
  if (alive && health_timer_.take_turn()) {
    alive = check_health();
  }
  if (!alive) {
    return fail(alive.error());
  }
  for (unsigned step = 0; step < events_per_step; ++step) {
    const std::optional<hw::Eqe> event = events_.pop();
    if (!event) {
      break;
    }
    if (event->type == hw::EventType::page_request) {
      const hw::EqePageReq& request = event->data.req_pages;
      pages_.request({request.func_id, (request.ec_function & hw::page_request_embedded_cpu) != 0},
                     static_cast<int32_t>(request.num_pages));
    } else {
      on_event_(*event);
    }
  }
  if (const Result<> answered = pages_.poll(); !answered && !page_error_) {
    page_error_ = answered.error();
    log(LogLevel::warning, "{}: {}", device_.info().name, page_error_->message);
  }
  busy_ = !commands_.idle() || !pages_.idle();
}

void Firmware::fail(const Error& cause) {
  device_.fail(cause);
  commands_.abort_all(cause);
}

}  // namespace rdmadev::mlx5
