#include "lib/compat/verbs/reporting.hpp"

#include "lib/compat/run_report.hpp"
#include "lib/compat/verbs/objects.hpp"
#include "lib/rdmadev/device.hpp"

namespace compat::reporting {
namespace {

struct ReportedCounter {
  std::string_view name;
  std::atomic<uint64_t> RunReport::* total;
};

std::atomic<RunReport*> run_report = nullptr;
constexpr std::array reported_counters{ReportedCounter{"emu_packets_sent", &RunReport::packets},
                                       ReportedCounter{"emu_retries", &RunReport::retries},
                                       ReportedCounter{"emu_failed_requests", &RunReport::errors}};

struct ReportedTraffic {
  std::mutex mutex;
  std::array<uint64_t, reported_counters.size()> values{};
  std::atomic<rdmadev::Time> next_count;
};

// In the order of RunReport::object_kinds.
template <class... Kinds>
size_t index_among(const Resource& object) {
  const std::array<bool, sizeof...(Kinds)> matches{typeid(object) == typeid(Kinds)...};
  return std::ranges::find(matches, true) - matches.begin();
}

}  // namespace

void count_opening() {
  if (run_report == nullptr) {
    run_report = map_run_report();
  }
  if (RunReport* const report = run_report) {
    ++report->openings;
  }
  per_device<ReportedTraffic>().values = {};
}

void count_traffic(rdmadev_device* device) {
  using namespace std::chrono_literals;
  RunReport* const report = run_report;
  const rdmadev::Time now = rdmadev::Clock::now();
  ReportedTraffic& reported = per_device<ReportedTraffic>();
  if (report == nullptr || (now < reported.next_count.load() && !is_exiting())) {
    return;
  }
  const std::lock_guard lock{reported.mutex};
  for (const auto& [name, value] : device->function().own_counters()) {
    const auto counter = std::ranges::find(reported_counters, name, &ReportedCounter::name);
    // A reset of the card starts them again.
    if (counter != reported_counters.end()) {
      uint64_t& before = reported.values[counter - reported_counters.begin()];
      report->*counter->total += value - std::min(value, std::exchange(before, value));
    }
  }
  // A process may be killed, and must by then have told of the run's first packet.
  reported.next_count = now + (report->packets == 0 ? 1ms : 100ms);
}

void count_object(Resource& object, bool is_living) {
  RunReport* const report = run_report;
  if (report != nullptr && std::exchange(object.is_in_run_report, is_living) != is_living) {
    report->living_objects[index_among<Qp, Cq, Srq, Mr, Mw, Ah, Pd>(object)] += is_living ? 1 : -1;
  }
}

void leave_out(ibv_pd* pd) { count_object(self(pd), false); }

}  // namespace compat::reporting
