// Setting up, starting and watching the streams.
#include <rte_lcore.h>

#include <algorithm>

#include "apps/testpmd/session.hpp"
#include "apps/testpmd/signals.hpp"

namespace testpmd {
namespace {

// Longer than the default retries take to report a silent peer.
constexpr std::chrono::seconds drain_patience{20};

Traffic& traffic_of(Session& session) { return session.forwarding.change().traffic; }

void set_corelist(Session& session, const Call& call) {
  std::vector<unsigned> usable = Forwarding::free_lcores();
  usable.insert(usable.begin(), rte_get_main_lcore());
  std::vector<unsigned> lcores;
  for (const std::string& item : split_at(call[0], ',')) {
    const size_t dash = item.find('-');
    const auto first = parse_quantity(item.substr(0, dash));
    const auto last = parse_quantity(item.substr(dash + 1));
    if (!first || !last || *first > *last) {
      fail("{:?} is not a list of lcores, such as 1,2 or 1-3", call[0]);
    }
    for (uint64_t lcore = *first; lcore <= *last; ++lcore) {
      if (std::ranges::find(usable, lcore) == usable.end()) {
        fail(
            "lcore {} is not one of {}, which the EAL has and no service uses; -l before -- gives "
            "more",
            lcore, fmt::join(usable, ", "));
      }
      if (std::ranges::find(lcores, lcore) != lcores.end()) {
        fail("lcore {} is named twice", lcore);
      }
      lcores.push_back(lcore);
    }
  }
  if (lcores.empty()) {
    fail("the list of lcores is empty");
  }
  session.forwarding.change().lcores = lcores;
}

// The main lcore comes last.
void set_nbcore(Session& session, const Call& call) {
  std::vector<unsigned> lcores = Forwarding::free_lcores();
  lcores.push_back(rte_get_main_lcore());
  lcores.resize(call.number(0, 1, lcores.size()));
  session.forwarding.change().lcores = lcores;
}

void start_forwarding(Session& session, const Call& /*call*/) {
  constexpr std::chrono::seconds link_patience{10};
  session.forwarding.change();
  for (size_t number = 0; number < session.devices.size(); ++number) {
    const auto is_up = [&] { return session.devices[number].port().state == RDMADEV_PORT_ACTIVE; };
    if (!is_up()) {
      fmt::print("Waiting for the link of device {}...\n", number);
    }
    if (!session.wait_until(link_patience, is_up)) {
      fail("the link of device {} is down: check the cable and its other end", number);
    }
  }
  session.forwarding.start();
  fmt::print("{}", session.forwarding.plan());
}

void stop_command(Session& session, const Call& /*call*/) {
  if (!session.forwarding.is_running()) {
    fail("forwarding has not been started");
  }
  stop_forwarding(session);
}

// Empty for all.
std::optional<size_t> chosen_device(const Session& session, const Call& call) {
  return call[0] == "all" ? std::nullopt : std::optional{session.device_number(call[0])};
}

void show_stats(Session& session, const Call& call) {
  fmt::print("{}", session.forwarding.stats(chosen_device(session, call)));
}

void clear_stats(Session& session, const Call& call) {
  session.forwarding.clear_stats(chosen_device(session, call));
}

}  // namespace

void stop_forwarding(Session& session) {
  Forwarding& forwarding = session.forwarding;
  forwarding.drain();
  // It waits for as long as messages still end, or until a second Ctrl-C.
  auto deadline = Clock::now() + drain_patience;
  for (uint64_t seen = 0; !forwarding.has_drained() && Clock::now() < deadline && !take_ctrl_c();) {
    fmt::print("{}", session.tick());
    if (const uint64_t messages = forwarding.messages();
        std::exchange(seen, messages) != messages) {
      deadline = Clock::now() + drain_patience;
    }
  }
  const std::string verdict = forwarding.finish();
  fmt::print("{}{}", forwarding.stats(), verdict);
}

std::span<const Command> forwarding_commands() {
  static const Command commands[] = {
      {"set fwd write|read|send|atomic|reg|rmpp", "What each message is",
       [](Session& session, const Call& call) { traffic_of(session).mode = call[0]; }},
      {"set size|txpkts BYTES", "Bytes in a message",
       [](Session& session, const Call& call) {
         traffic_of(session).size = call.number(1, 0, 1 << 30);
       }},
      {"set burst N", "Messages in one post, at most",
       [](Session& session, const Call& call) {
         traffic_of(session).burst = call.number(0, 1, 512);
       }},
      {"set depth N", "Messages in flight on each stream",
       [](Session& session, const Call& call) {
         traffic_of(session).depth = call.number(0, 1, 2048);
       }},
      {"set qps N", "Streams between each pair of devices",
       [](Session& session, const Call& call) {
         session.forwarding.change().qps = call.number(0, 1, traffic::max_streams);
       }},
      {"set mtu max|256|512|1024|2048|4096", "The path MTU of new connections",
       [](Session& session, const Call& call) {
         traffic_of(session).tuning.mtu = parse_quantity(call[0]).value_or(0);
       }},
      {"set timeout N", "Resend after 4.096 us * 2^N",
       [](Session& session, const Call& call) {
         traffic_of(session).tuning.timeout = call.number(0, 1, 31);
       }},
      {"set retries N", "Give up after so many resends",
       [](Session& session, const Call& call) {
         traffic_of(session).tuning.retries = call.number(0, 0, 7);
       }},
      {"set rnr-retries N", "Likewise if no receive waits; 7 is never",
       [](Session& session, const Call& call) {
         traffic_of(session).tuning.rnr_retries = call.number(0, 0, 7);
       }},
      {"set nbcore N", "How many lcores run the streams", set_nbcore},
      {"set corelist LCORES", "Which lcores do", set_corelist},
      {"show config fwd", "These settings, and which lcore runs what",
       [](Session& session, const Call&) { fmt::print("{}", session.forwarding.plan()); }},
      {"start", "Start the streams", start_forwarding},
      {"stop", "Let them finish, and check their data", stop_command},
      {"show stats all|DEV", "Their messages, bytes, errors and rates", show_stats},
      {"show port stats all|DEV", "The same, in dpdk-testpmd's words", show_stats},
      {"clear stats all|DEV", "Count them from 0", clear_stats},
      {"clear port stats all|DEV", "The same", clear_stats},
  };
  return commands;
}

}  // namespace testpmd
