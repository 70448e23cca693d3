// Starts the lcores together, and adds up what they measured.
#include "apps/perf/crew.hpp"

#include <rte_lcore.h>

#include "apps/perf/catalog.hpp"

namespace perf {
namespace {

// Ends an lcore's run from its watch.
struct Stopped {};

}  // namespace

Crew::Crew(const TestSetting& setting, std::initializer_list<Role> roles, const Eal& eal,
           const std::function<void()>& watch)
    : options_(setting.options), eal_(eal), timings_(options_.lcores) {
  // Role by role, so that the CQs of one lcore get the same engine of an emulated device.
  for (const Role role : roles) {
    auto& made = role == Role::client ? clients_ : servers_;
    while (made.size() < options_.lcores) {
      made.push_back(options_.test->make_side({role, setting.adapter, options_, setting.mtu}));
    }
  }
  for (unsigned lcore = 0; lcore < options_.lcores; ++lcore) {
    std::vector<Side*> own;
    for (const auto* made : {&clients_, &servers_}) {
      if (!made->empty()) {
        own.push_back((*made)[lcore].get());
      }
    }
    runners_.emplace_back(options_, own, eal.shares_cpus(), lcore == 0, [this, lcore, watch] {
      if (lcore == 0) {
        watch();
        watch_others();
      } else if (stopping_) {
        throw Stopped{};
      }
    });
  }
}

Crew::~Crew() { stopping_ = true; }

void Crew::start() {
  for (const auto& server : servers_) {
    server->aim(Side::endless);
  }
  for (unsigned lcore = 1; lcore < options_.lcores; ++lcore) {
    others_.push_back(std::async(std::launch::async, [this, lcore] { work(lcore); }));
  }
}

void Crew::work(unsigned lcore) {
  eal_.run_as(lcore);
  rte_thread_register();  // for a cache in each mempool
  const std::shared_ptr<void> registered{nullptr, [](void*) { rte_thread_unregister(); }};
  try {
    if (!clients_.empty()) {
      timings_[lcore] = lead(lcore);
      ++timed_;
    }
    runners_[lcore].run_until([] { return false; });
  } catch (const Stopped&) {
    return;
  }
}

// An lcore ends before it is stopped only by failing.
void Crew::watch_others() {
  for (auto& other : others_) {
    if (other.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
      other.get();
    }
  }
}

void Crew::stop() {
  stopping_ = true;
  for (auto& other : std::exchange(others_, {})) {
    other.get();
  }
}

Timing Crew::lead(unsigned lcore) {
  Runner& runner = runners_[lcore];
  runner.warm_up();
  ++warm_;
  runner.step_until([this] { return warm_ == options_.lcores; });
  return runner.measure((options_.iters + lcore) / options_.lcores);
}

Finished Crew::measure() {
  timings_.front() = lead(0);
  run_until([this] { return timed_ == options_.lcores - 1; });

  Finished all;
  Timing whole = timings_.front();
  app::Histogram times;
  for (unsigned lcore = 0; lcore < options_.lcores; ++lcore) {
    const Timing& timing = timings_[lcore];
    all.iterations.push_back(options_.warm_up() + timing.iterations);
    all.figures.iters += timing.iterations;
    whole.start = std::min(whole.start, timing.start);
    whole.end = std::max(whole.end, timing.end);
    times.merge(timing.times);
  }
  const double us_per_tick = whole.us_per_tick / options_.test->messages_per_iteration();
  all.figures.seconds = std::chrono::duration<double>(whole.end - whole.start).count();
  all.figures.p50_us = times.percentile(0.5) * us_per_tick;
  all.figures.p99_us = times.percentile(0.99) * us_per_tick;
  all.figures.p999_us = times.percentile(0.999) * us_per_tick;
  all.figures.min_us = times.least() * us_per_tick;
  all.figures.mean_us = times.mean() * us_per_tick;
  all.figures.max_us = times.most() * us_per_tick;
  all.figures.is_inline = options_.test->has(Test::inlines) && clients_.front()->sends_inline();
  if (options_.histogram) {
    for (const auto [below, count] : times.bins()) {
      all.histogram.push_back({below * us_per_tick, count});
    }
  }
  return all;
}

void Crew::await(const Finished& clients) {
  if (clients.iterations.size() != servers_.size()) {
    fail("the other end did not run on {} lcores", servers_.size());
  }
  for (unsigned lcore = 0; lcore < servers_.size(); ++lcore) {
    servers_[lcore]->stop_at(clients.iterations[lcore]);
    Runner(options_, {servers_[lcore].get()}, eal_.shares_cpus(), false, [] {
    }).finish(*servers_[lcore]);
  }
}

void Crew::close() {
  for (const auto* sides : {&clients_, &servers_}) {
    std::ranges::for_each(*sides, &Side::destroy_queues);
  }
}

uint64_t Crew::checked() const {
  uint64_t checked = 0;
  for (const auto* made : {&clients_, &servers_}) {
    for (const auto& side : *made) {
      checked += side->checked();
    }
  }
  return checked;
}

}  // namespace perf
