#include "apps/testpmd/forwarding.hpp"

#include <fmt/format.h>
#include <rte_launch.h>
#include <rte_lcore.h>
#include <rte_service.h>

#include <algorithm>

#include "apps/common/failure.hpp"
#include "apps/common/memory.hpp"

namespace testpmd {
namespace {

constexpr unsigned steps_in_a_turn = 64;
constexpr uint64_t max_stream_bytes = 2ULL << 30;

std::string describe_services() {
  std::vector<uint32_t> lcores(RTE_MAX_LCORE);
  lcores.resize(rte_service_lcore_list(lcores.data(), lcores.size()));
  std::string text;
  for (const uint32_t lcore : lcores) {
    text += fmt::format("  lcore {} runs {} services: events, management and emulated cards\n",
                        lcore, rte_service_lcore_count_services(lcore));
  }
  return text.empty()
             ? "  With no service lcore, the loop that polls a device does its background work.\n"
             : text;
}

}  // namespace

Forwarding::Forwarding(const std::deque<app::Device>& devices) : devices_(devices) {
  const std::vector<unsigned> workers = free_lcores();
  settings_.lcores = {workers.empty() ? rte_get_main_lcore() : workers.front()};
}

std::vector<unsigned> Forwarding::free_lcores() {
  std::vector<unsigned> workers;
  unsigned lcore = 0;
  RTE_LCORE_FOREACH_WORKER(lcore) { workers.push_back(lcore); }
  return workers;
}

Forwarding::Settings& Forwarding::change() {
  if (is_running()) {
    app::fail("forwarding is running: stop it first");
  }
  return settings_;
}

std::vector<Forwarding::Pair> Forwarding::make_pairs() const {
  std::vector<Pair> pairs;
  for (size_t from = 0; from < devices_.size(); from += 2) {
    pairs.push_back({from, std::min(from + 1, devices_.size() - 1)});
  }
  return pairs;
}

std::string Forwarding::plan() const {
  const Traffic& traffic = settings_.traffic;
  std::string text = fmt::format(
      "{} forwarding: size {}, depth {}, qps {}, mtu {}, timeout {}, retries {}, rnr-retries {}, "
      "burst {}\n",
      traffic.mode, traffic.message_size(), traffic.depth, settings_.qps,
      traffic.tuning.mtu == 0 ? "max" : std::to_string(traffic.tuning.mtu), traffic.tuning.timeout,
      traffic.tuning.retries, traffic.tuning.rnr_retries, traffic.burst);
  const std::vector<Pair> pairs = make_pairs();
  const std::vector<unsigned>& lcores = settings_.lcores;
  for (size_t turn = 0; turn < lcores.size(); ++turn) {
    for (size_t loop = turn; loop < 2 * pairs.size() * settings_.qps; loop += lcores.size()) {
      const Pair& pair = pairs[loop / 2 / settings_.qps];
      text += fmt::format("  lcore {} runs stream {}'s {} on device {}\n", lcores[turn], loop / 2,
                          loop % 2 == 0 ? "requester" : "responder",
                          loop % 2 == 0 ? pair.from : pair.to);
    }
  }
  return text + fmt::format("  lcore {} runs the commands\n", rte_get_main_lcore()) +
         describe_services();
}

void Forwarding::start() {
  const Traffic& traffic = change().traffic;
  std::vector<Pair> pairs = make_pairs();
  const uint64_t bytes = uint64_t{traffic.message_size()} * settings_.qps * pairs.size();
  if (bytes > max_stream_bytes) {
    app::fail("size times qps, over all pairs of devices, may be 2G at most");
  }
  app::require_memory(2 * bytes, "the buffers at both ends of the streams");
  std::vector<Flow> flows;
  for (size_t pair = 0; pair < pairs.size(); ++pair) {
    const app::Device& from = devices_[pairs[pair].from];
    const app::Device& to = devices_[pairs[pair].to];
    for (uint32_t number = 0; number < settings_.qps; ++number) {
      flows.push_back({std::make_unique<Stream>(from, to, traffic, number), pair});
    }
  }
  pairs_ = std::move(pairs);
  flows_ = std::move(flows);
  last_traffic_ = traffic;
  for (Pair& pair : pairs_) {
    pair.last_look = Clock::now();
  }
  halting_ = false;
  for (const unsigned id : settings_.lcores) {
    lcores_.push_back({this, id, lcores_.size()});
  }
  const auto run = [](void* argument) {
    const Lcore& lcore = *static_cast<Lcore*>(argument);
    while (!lcore.owner->halting_) {
      lcore.step();
    }
    return 0;
  };
  for (Lcore& lcore : lcores_) {
    if (lcore.id != rte_get_main_lcore()) {
      rte_eal_remote_launch(run, &lcore, lcore.id);
    }
  }
}

void Forwarding::Lcore::step() const {
  bool worked = false;
  for (unsigned round = 0; round < steps_in_a_turn; ++round) {
    for (size_t loop = first_loop; loop < 2 * owner->flows_.size(); loop += owner->lcores_.size()) {
      Stream& stream = *owner->flows_[loop / 2].stream;
      worked = (loop % 2 == 0 ? stream.step_requester() : stream.step_responder()) || worked;
    }
  }
  if (!worked) {
    sched_yield();  // the other end may be waiting for this CPU
  }
}

bool Forwarding::step_main_lcore() {
  const auto main = std::ranges::find(lcores_, rte_get_main_lcore(), &Lcore::id);
  if (main != lcores_.end()) {
    main->step();
  }
  return main != lcores_.end();
}

std::string Forwarding::take_failures() {
  std::string text;
  for (size_t number = 0; number < flows_.size(); ++number) {
    Flow& flow = flows_[number];
    if (flow.stream->has_failed() && !std::exchange(flow.reported, true)) {
      text += fmt::format("Stream {} has stopped: {}\n", number, flow.stream->failure());
    }
  }
  return text;
}

void Forwarding::drain() {
  for (const Flow& flow : flows_) {
    flow.stream->drain();
  }
}

bool Forwarding::has_drained() const {
  return std::ranges::all_of(flows_, [](const Flow& flow) { return flow.stream->has_drained(); });
}

uint64_t Forwarding::messages() const {
  uint64_t sum = 0;
  for (const Flow& flow : flows_) {
    sum += flow.stream->messages();
  }
  return sum;
}

void Forwarding::halt() {
  halting_ = true;
  for (const Lcore& lcore : lcores_) {
    if (lcore.id != rte_get_main_lcore()) {
      rte_eal_wait_lcore(lcore.id);
    }
  }
  lcores_.clear();
}

std::string Forwarding::finish() {
  halt();
  count();
  const std::string failures = take_failures();
  const std::vector<Flow> flows = std::exchange(flows_, {});
  size_t checked = 0;
  std::optional<size_t> wrong;
  for (size_t number = 0; number < flows.size(); ++number) {
    const Stream& stream = *flows[number].stream;
    if (stream.has_drained() && !stream.has_failed()) {
      if (stream.data_is_right()) {
        ++checked;
      } else {
        wrong = number;
      }
    }
  }
  failed_streams_ += flows.size() - checked;
  if (wrong) {
    app::fail("stream {} delivered wrong data", *wrong);
  }
  for (const Flow& flow : flows) {
    if (!flow.stream->has_failed()) {
      flow.stream->close();
    }
  }
  return failures +
         (checked == flows.size()
              ? "The data arrived intact.\n"
              : fmt::format("{} of {} streams did not finish, so their data was not checked.\n",
                            flows.size() - checked, flows.size()));
}

void Forwarding::count() {
  if (!is_running()) {
    return;
  }
  last_count_ = Clock::now();
  for (Pair& pair : pairs_) {
    pair.messages = pair.errors = 0;
  }
  for (const Flow& flow : flows_) {
    pairs_[flow.pair].messages += flow.stream->messages();
    pairs_[flow.pair].errors += flow.stream->has_failed();
  }
}

std::string Forwarding::stats(std::optional<size_t> device) {
  count();
  const uint32_t size = last_traffic_.message_size();
  std::string text;
  for (Pair& pair : pairs_) {
    if (!pair.has(device)) {
      continue;
    }
    const double seconds =
        std::chrono::duration<double>(last_count_ - std::exchange(pair.last_look, last_count_))
            .count();
    const uint64_t messages = pair.messages - pair.messages_at_clear;
    text += fmt::format("Device {} to device {}, {}: {} messages, {} bytes, {} errors", pair.from,
                        pair.to, last_traffic_.mode, messages, messages * size,
                        pair.errors - pair.errors_at_clear);
    const auto recent =
        static_cast<double>(pair.messages - std::exchange(pair.messages_at_look, pair.messages));
    text += seconds > 0 ? fmt::format("; lately {:.0f} msg/s, {:.3f} GB/s\n", recent / seconds,
                                      recent * size / seconds / 1e9)
                        : "\n";
  }
  return text.empty() ? "Forwarding has not been started.\n" : text;
}

void Forwarding::clear_stats(std::optional<size_t> device) {
  stats(device);
  for (Pair& pair : pairs_) {
    if (pair.has(device)) {
      pair.messages_at_clear = pair.messages;
      pair.errors_at_clear = pair.errors;
    }
  }
}

}  // namespace testpmd
