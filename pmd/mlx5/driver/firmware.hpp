// The driver's interface to the firmware: commands, events, pages and health.
#pragma once

#include <functional>

#include "lib/rdmadev/device.hpp"
#include "lib/rdmadev/health_timer.hpp"
#include "pmd/mlx5/driver/command_queue.hpp"
#include "pmd/mlx5/driver/event_ring.hpp"
#include "pmd/mlx5/driver/firmware_pages.hpp"
#include "pmd/mlx5/driver/health.hpp"
#include "pmd/mlx5/hw/hca.hpp"

namespace rdmadev::mlx5 {

class Firmware {
 public:
  using EventHandler = std::function<void(const hw::Eqe&)>;
  // Runs once a command has succeeded.
  using Continuation = std::function<void(const Command&)>;

  // A timeout, if given, holds for every wait.
  Firmware(Device& device, std::optional<Duration> timeout, EventHandler on_event);

  // Waits for the firmware to boot, and opens the command queue.
  Result<> connect();

  // Waits for the command, serving events meanwhile, and returns it with its reply.
  Result<Command> run(Command command);
  Result<> execute(Command command) { return complete(command); }
  // For a command that takes no argument: one field of its reply.
  template <class In = hw::MboxIn, class Out>
  Result<uint32_t> ask(hw::Opcode opcode, Field<Out> field) {
    const Command reply = RDMADEV_TRY(run(Command::make<In, Out>(opcode)));
    return reply.out<Out>().get(field);
  }
  // For a command that a virtual function may not be allowed. Empty if the firmware declines it.
  Result<std::optional<Command>> attempt(Command command);
  // For a command that destroys something. On a stopped device it counts as a success.
  Result<> release(Command command) { return wait(*start_release(std::move(command))); }

  std::unique_ptr<Job> start(Command command, Continuation then = {});
  std::unique_ptr<Job> start_release(Command command, Continuation then = {});
  Result<> wait(Job& job) { return device_.run(job, *this); }

  Result<> give_pages(hw::QueryPagesOpMod stage);
  Result<> reclaim_pages();

  Result<> open_events(uint32_t uar, uint32_t log_size, uint64_t event_mask);
  Result<> close_events();
  // Stops using the EQ without destroying it, before TEARDOWN_HCA.
  void abandon_events() { events_.detach(); }
  uint32_t event_queue() const { return events_.number(); }

  // As in Hca.
  bool needs_attention();
  void attend();

  // Stops the device, and ends every command with this error.
  void fail(const Error& cause);

  const Registers& registers() const { return registers_; }
  Timeouts& timeouts() { return timeouts_; }
  // Whether the function is one of a BlueField's Arm cores. It is known once connected.
  bool is_on_embedded_cpu() const { return is_on_embedded_cpu_; }

 private:
  class CommandJob;

  void submit(Command& command);
  Result<> complete(Command& command);
  Result<> await_ready(Duration timeout);
  Result<> settle_pages();
  Result<> check_health();
  Error diagnose(Error symptom);

  Device& device_;
  Timeouts timeouts_;
  EventHandler on_event_;
  Registers registers_;
  CommandQueue commands_;
  FirmwarePages pages_;
  EventRing events_;
  std::optional<Error> page_error_;  // the first since it was last taken
  std::atomic<bool> busy_ = false;
  bool is_on_embedded_cpu_ = false;
  Health health_;
  HealthTimer health_timer_;
};

}  // namespace rdmadev::mlx5
