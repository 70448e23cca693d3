// All that the commands work on.
#pragma once

#include <fmt/format.h>

#include "apps/common/describe.hpp"
#include "apps/common/failure.hpp"
#include "apps/testpmd/forwarding.hpp"
#include "apps/testpmd/grammar.hpp"
#include "apps/testpmd/mad_server.hpp"
#include "apps/testpmd/objects.hpp"

namespace testpmd {

using app::check;
using app::fail;

class Session {
 public:
  Session(const Grammar& language, const std::vector<std::string>& specs);

  // Unlike the destructor, reports a failure.
  void close();

  // Runs the command, and prints what followed from it.
  void run(const Call& call);

  // One step of the main lcore's loop, which naps if there is no hurry. Returns lines for the user.
  std::string tick(bool hurry = false);
  // Ticks and prints. False if the time ran out; fails on Ctrl-C.
  bool wait_until(Clock::duration limit, const std::function<bool()>& done);

  // These take a device's number, and the second also "all".
  size_t device_number(const std::string& word) const;
  std::vector<size_t> device_numbers(const std::string& word) const;
  app::Device& device(const std::string& word) { return devices[device_number(word)]; }
  Words names_for(std::string_view placeholder) const;

  const Grammar& grammar;
  // Members go in reverse order: the objects' memory outlives the devices.
  Objects objects;
  std::deque<app::Device> devices;
  std::deque<MadServer> mad_servers;
  Forwarding forwarding{devices};

  std::vector<std::map<std::string, uint64_t>> cleared_counters;
  bool hides_zeros = false;
  Clock::duration stats_period{};
  unsigned script_nesting = 0;
  bool quitting = false;
  std::optional<size_t> failed_device;

 private:
  std::string take_events(size_t device);
  std::string look_around();

  Clock::time_point next_look_;
  Clock::time_point last_stats_ = Clock::now();
};

// Whether standard input has data, or has ended.
bool input_waits();

// Sixteen bytes and their text on a line. Lines of zeros, but for the first, are left out.
std::string hex_dump(std::span<const std::byte> bytes);

// Lets the streams finish, and prints their totals.
void stop_forwarding(Session& session);

// Each area's commands.
std::span<const Command> general_commands();
std::span<const Command> forwarding_commands();
std::span<const Command> object_commands();
std::span<const Command> posting_commands();
std::span<const Command> mad_commands();

}  // namespace testpmd
