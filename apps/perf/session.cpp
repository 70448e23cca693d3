// Sets up the sides, runs them and judges the run.
#include "apps/perf/session.hpp"

#include <unistd.h>

#include <deque>
#include <numeric>
#include <thread>

#include "apps/perf/bare_port.hpp"
#include "apps/perf/catalog.hpp"
#include "apps/perf/crew.hpp"
#include "apps/perf/eal.hpp"
#include "apps/perf/runner.hpp"

namespace perf {
namespace {

using namespace std::chrono_literals;

std::unique_ptr<Adapter> open_adapter(const Options& options, const std::string& spec) {
  if (options.test->has(Test::bare_wire)) {
    return std::make_unique<BarePort>(spec);
  }
  return std::make_unique<Device>(spec);
}

void await_link(Adapter& adapter, const Options& options, const std::function<void()>& watch) {
  const auto deadline = Clock::now() + std::chrono::seconds(options.timeout_s);
  while (!adapter.link_is_up()) {
    if (Clock::now() > deadline) {
      fail("the link of {} is still down after {} s; check the cable and its other end",
           adapter.name(), options.timeout_s);
    }
    watch();
    adapter.progress();
    usleep(1000);
  }
}

uint32_t choose_mtu(const Options& options, uint32_t largest) {
  if (largest < 256 || options.mtu > largest) {
    fail("the ports carry a path MTU of at most {} bytes; see --mtu", largest);
  }
  return options.mtu != 0 ? options.mtu : largest;
}

// The times are the first direction's, and the rate is that of all, over the longest time.
Result judge(const TestSetting& setting, const std::vector<Finished>& directions,
             uint64_t checked) {
  const Options& options = setting.options;
  const unsigned per_iteration = options.test->messages_per_iteration();
  Figures figures = directions.front().figures;
  figures.iters = 0;
  uint64_t messages = 0;
  for (const Finished& direction : directions) {
    figures.iters += direction.figures.iters;
    figures.seconds = std::max(figures.seconds, direction.figures.seconds);
    messages +=
        per_iteration * std::reduce(direction.iterations.begin(), direction.iterations.end());
  }
  if (options.verify && checked != messages) {
    fail("verification failed: {} of {} messages were checked", checked, messages);
  }
  const double rate = static_cast<double>(figures.iters * per_iteration) / figures.seconds;
  return {.device = setting.adapter.name(),
          .mtu = setting.mtu,
          .size = options.size,
          .figures = figures,
          .histogram = directions.front().histogram,
          .mmsg_per_s = rate / 1e6,
          .gbyte_per_s = rate * options.size / 1e9,
          .verified = checked == messages};
}

// A handshake needs both its ends, so the sides take turns.
void finish_handshakes(const Crew& crew, const Options& options,
                       const std::function<void()>& watch) {
  uint64_t before = UINT64_MAX;
  for (auto last_advance = Clock::now(); before != 0; watch()) {
    uint64_t left = 0;
    for (const Role role : {Role::client, Role::server}) {
      for (const auto& side : crew.sides(role)) {
        left += side->shake_hands();
      }
    }
    if (std::exchange(before, left) != left) {
      last_advance = Clock::now();
    } else if (Clock::now() > last_advance + patience(options)) {
      fail("{} QPs are not connected after {} s (see --timeout)", left, patience(options) / 1s);
    } else {
      std::this_thread::yield();
    }
  }
}

Result measure_loopback(const TestSetting& setting, const Eal& eal) {
  Crew crew(setting, {Role::client, Role::server}, eal, [] {});
  for (unsigned lcore = 0; lcore < setting.options.lcores; ++lcore) {
    Side& client = *crew.sides(Role::client)[lcore];
    Side& server = *crew.sides(Role::server)[lcore];
    client.connect(server.address());
    server.connect(client.address());
  }
  finish_handshakes(crew, setting.options, [] {});
  crew.start();
  const Finished finished = crew.measure();
  crew.stop();
  crew.await(finished);
  crew.close();
  return judge(setting, {finished}, crew.checked());
}

void check_agreement(const Options& options, const Hello& peer) {
  std::string differences;
  for (const auto& [name, here] : options.shared()) {
    const auto found = peer.options.find(name);
    const std::string there = found == peer.options.end() ? "unknown" : found->second;
    if (here != there) {
      differences += fmt::format("{}{} is {} here and {} there", differences.empty() ? "" : "; ",
                                 name, here, there);
    }
  }
  if (!differences.empty()) {
    fail("the two ends disagree: {}", differences);
  }
}

// One end's half of the conversation in messages.hpp.
class End {
 public:
  End(const Options& options, Role role, const std::string& spec)
      : options_(options), role_(role), spec_(spec), eal_(options, role) {
    // The server's port comes first, because a memif client needs its server.
    if (role_ == Role::server) {
      adapter_ = open_adapter(options_, spec_);
    }
  }

  void run(Channel& channel, const OnResult& on_result) {
    channel_ = &channel;
    check_agreement(options_, exchange(Hello{options_.shared()}));
    if (role_ == Role::client) {
      adapter_ = open_adapter(options_, spec_);
    }
    await_link(*adapter_, options_, [this] { watch(); });
    const uint32_t own_mtu = adapter_->largest_mtu();
    const uint32_t peer_mtu = exchange(PortUp{own_mtu}).largest_mtu;
    const uint32_t mtu = choose_mtu(options_, std::bit_floor(std::min(own_mtu, peer_mtu)));
    const std::vector<Options> runs = options_.runs(mtu);
    for (const Options& run : runs) {
      running_ = &run;
      const Result result = measure({role_, *adapter_, run, mtu});
      if (&run == &runs.back()) {
        close();
      }
      on_result(result);
    }
  }

 private:
  // The client closes first, while the server still answers its goodbyes.
  void close() {
    if (role_ == Role::server) {
      receive<Closed>();
    }
    std::exchange(adapter_, nullptr)->close();
    channel_->send(encode(Closed{}));
    if (role_ == Role::client) {
      receive<Closed>();
    }
  }

  // Addresses can be longer than a socket holds, so the ends take turns.
  void connect(const Crew& crew) {
    exchange(Ready{});
    const auto sides = [&](Role first, Role second) {
      std::vector<Side*> all;
      for (const Role role : {first, second}) {
        std::ranges::transform(crew.sides(role), std::back_inserter(all),
                               &std::unique_ptr<Side>::get);
      }
      return all;
    };
    const std::vector<Side*> own = role_ == Role::client ? sides(Role::client, Role::server)
                                                         : sides(Role::server, Role::client);
    for (Side* side : own) {
      if (role_ == Role::client) {
        side->connect(exchange(side->address()));
      } else {
        const auto peer = receive<Address>();
        channel_->send(encode(side->address()));
        side->connect(peer);
      }
    }
    finish_handshakes(crew, *running_, [this] { watch(); });
    exchange(Ready{});
  }

  // The end that has the clients watches over the traffic.
  Result measure(const TestSetting& setting) {
    Crew crew = options_.bidir
                    ? Crew(setting, {Role::client, Role::server}, eal_, [this] { watch(); })
                    : Crew(setting, {role_}, eal_, [this] { watch(); });
    connect(crew);
    const auto has_news = [this] { return !waiting_.empty(); };
    std::vector<Finished> directions;
    crew.start();
    if (!crew.sides(Role::client).empty()) {
      channel_->send(encode(directions.emplace_back(crew.measure())));
    }
    crew.run_until(has_news);
    crew.stop();
    if (!crew.sides(Role::server).empty()) {
      const auto theirs = receive<Finished>();
      crew.await(theirs);
      directions.insert(role_ == Role::client ? directions.end() : directions.begin(), theirs);
    }
    const uint64_t checked = crew.checked() + exchange(Checked{crew.checked()}).messages;
    crew.close();
    return judge(setting, directions, checked);
  }

  // Fails if the peer has failed, gone or fallen silent.
  void watch(std::chrono::milliseconds wait = 0ms) {
    channel_->keep_alive();
    if (waiting_.size() == most_waiting) {
      return;
    }
    if (const auto line = channel_->receive(wait)) {
      fail_if_abort(*line);
      waiting_.push_back(*line);
    } else if (channel_->silence() > patience(*running_)) {
      fail("the other end has been silent for {} s (see --timeout)", patience(*running_) / 1s);
    }
  }

  template <class Message>
  Message receive() {
    const auto deadline = Clock::now() + 4 * patience(*running_);
    while (waiting_.empty()) {
      if (Clock::now() > deadline) {
        fail("the other end is alive but does not go on (see --timeout)");
      }
      watch(1ms);
      if (adapter_) {
        adapter_->progress();
      }
    }
    const std::string line = std::move(waiting_.front());
    waiting_.pop_front();
    return decode<Message>(line);
  }

  template <class Message>
  Message exchange(const Message& own) {
    channel_->send(encode(own));
    return receive<Message>();
  }

  static constexpr size_t most_waiting = 2;

  const Options& options_;
  const Options* running_ = &options_;
  const Role role_;
  const std::string& spec_;
  Channel* channel_ = nullptr;
  const Eal eal_;
  std::unique_ptr<Adapter> adapter_;
  std::deque<std::string> waiting_;  // the peer's next messages
};

// The end may be made already. If anything fails, the other end is told why.
void converse(std::optional<End>& end, const Options& options, Role role, const std::string& spec,
              Channel channel, const OnResult& on_result) {
  try {
    (end ? *end : end.emplace(options, role, spec)).run(channel, on_result);
  } catch (const std::exception& error) {
    channel.send(encode(Abort{error.what()}));
    end.reset();
    channel.hang_up();
    throw;
  }
}

}  // namespace

void listen_and_run(const Options& options, const OnResult& on_result) {
  std::optional<End> end{std::in_place, options, Role::server, options.dev};
  converse(end, options, Role::server, options.dev, Channel::accept(options), on_result);
}

void run_end(const Options& options, Role role, const std::string& spec, Channel channel,
             const OnResult& on_result) {
  std::optional<End> end;
  converse(end, options, role, spec, std::move(channel), on_result);
}

void run_loopback(const Options& options, const OnResult& on_result) {
  const Eal eal(options, Role::client);
  Device device(options.dev);
  await_link(device, options, [] {});
  const uint32_t mtu = choose_mtu(options, device.largest_mtu());
  const std::vector<Options> runs = options.runs(mtu);
  for (const Options& run : runs) {
    const Result result = measure_loopback({Role::client, device, run, mtu}, eal);
    if (&run == &runs.back()) {
      device.close();
    }
    on_result(result);
  }
}

}  // namespace perf
