// Sets up the sides, runs them and judges the run.
#include "apps/perf/session.hpp"

#include <thread>

#include "apps/perf/bare_port.hpp"
#include "apps/perf/catalog.hpp"
#include "apps/perf/device.hpp"
#include "apps/perf/eal.hpp"
#include "apps/perf/failure.hpp"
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
    std::this_thread::sleep_for(1ms);
  }
}

uint32_t choose_mtu(const Options& options, uint32_t largest) {
  if (largest < 256 || options.mtu > largest) {
    fail("the ports carry a path MTU of at most {} bytes; see --mtu", largest);
  }
  return options.mtu != 0 ? options.mtu : largest;
}

uint64_t all_iterations(const Options& options) { return options.warm_up() + options.iters; }

Result judge(const Setting& setting, const Figures& figures, uint64_t checked) {
  const Options& options = setting.options;
  const unsigned per_iteration = options.test->messages_per_iteration();
  const uint64_t messages = all_iterations(options) * per_iteration;
  if (options.verify && checked != messages) {
    fail("verification failed: {} of {} messages were checked", checked, messages);
  }
  const double rate = static_cast<double>(options.iters * per_iteration) / figures.seconds;
  return {.device = setting.adapter.name(),
          .mtu = setting.mtu,
          .figures = figures,
          .mmsg_per_s = rate / 1e6,
          .gbyte_per_s = rate * options.size / 1e9,
          .verified = checked == messages};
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
  End(const Options& options, Role role, Channel& channel)
      : options_(options), role_(role), channel_(channel), eal_(options, role) {}

  Result run(const std::string& spec) {
    open(spec);
    const uint32_t own_mtu = adapter_->largest_mtu();
    const uint32_t peer_mtu = exchange(PortUp{own_mtu}).largest_mtu;
    const Setting setting{role_, *adapter_, options_,
                          choose_mtu(options_, std::bit_floor(std::min(own_mtu, peer_mtu)))};
    const std::unique_ptr<Side> side = options_.test->make_side(setting);
    side->connect(exchange(side->address()));
    exchange(Ready{});

    Runner runner(options_, {side.get()}, eal_.has_one_cpu(), [this] { watch(); });
    const Finished both = role_ == Role::client ? lead(runner, *side) : follow(runner, *side);
    Result result = judge(setting, both.figures, both.checked);
    close();
    return result;
  }

 private:
  // The server's port comes first, because a memif client needs its server.
  void open(const std::string& spec) {
    if (role_ == Role::server) {
      adapter_ = open_adapter(options_, spec);
    }
    check_agreement(options_, exchange(Hello{options_.shared()}));
    if (role_ == Role::client) {
      adapter_ = open_adapter(options_, spec);
    }
    await_link(*adapter_, options_, [this] { watch(); });
    if (spec.find("net_memif") != std::string::npos) {
      interrupts_.emplace();
    }
  }

  // One after the other, because closing polls the port too.
  void close() {
    if (role_ == Role::server) {
      receive<Closed>();
    }
    interrupts_.reset();
    std::exchange(adapter_, nullptr)->close();
    channel_.send(encode(Closed{}));
    if (role_ == Role::client) {
      receive<Closed>();
    }
  }

  Finished lead(Runner& runner, const Side& client) {
    const Finished own{runner.measure(), client.checked()};
    channel_.send(encode(own));
    runner.run_until([this] { return waiting_.has_value(); });
    return {own.figures, own.checked + receive<Finished>().checked};
  }

  // The client watches over the traffic.
  Finished follow(Runner& runner, Side& server) {
    server.aim(all_iterations(options_));
    runner.run_until([this] { return waiting_.has_value(); });
    const auto client = receive<Finished>();
    runner.finish(server);
    channel_.send(encode(Finished{.checked = server.checked()}));
    return {client.figures, client.checked + server.checked()};
  }

  // Fails if the peer has failed, gone or fallen silent.
  void watch(std::chrono::milliseconds wait = 0ms) {
    channel_.keep_alive();
    if (waiting_) {
      return;
    }
    waiting_ = channel_.receive(wait);
    if (waiting_) {
      fail_if_abort(*waiting_);
    } else if (channel_.silence() > patience(options_)) {
      fail("the other end has been silent for {} s (see --timeout)", patience(options_) / 1s);
    }
  }

  template <class Message>
  Message receive() {
    const auto deadline = Clock::now() + 4 * patience(options_);
    while (!waiting_) {
      if (Clock::now() > deadline) {
        fail("the other end is alive but does not go on (see --timeout)");
      }
      watch(1ms);
      if (adapter_) {
        adapter_->progress();
      }
    }
    return decode<Message>(*std::exchange(waiting_, std::nullopt));
  }

  template <class Message>
  Message exchange(const Message& own) {
    channel_.send(encode(own));
    return receive<Message>();
  }

  const Options& options_;
  const Role role_;
  Channel& channel_;
  const Eal eal_;
  std::unique_ptr<Adapter> adapter_;
  std::optional<app::InterruptHold> interrupts_;
  std::optional<std::string> waiting_;  // the peer's next message
};

}  // namespace

Result run_end(const Options& options, Role role, const std::string& spec, Channel channel) {
  try {
    return End(options, role, channel).run(spec);
  } catch (const std::exception& error) {
    channel.send(encode(Abort{error.what()}));
    throw;
  }
}

Result run_loopback(const Options& options) {
  const Eal eal(options, Role::client);
  Device device(options.dev);
  await_link(device, options, [] {});
  const Setting setting{Role::client, device, options, choose_mtu(options, device.largest_mtu())};
  const auto client = options.test->make_side(setting);
  const auto server = options.test->make_side({Role::server, device, options, setting.mtu});
  client->connect(server->address());
  server->connect(client->address());

  server->aim(all_iterations(options));
  Runner runner(options, {client.get(), server.get()}, false, [] {});
  const Figures figures = runner.measure();
  runner.finish(*server);
  Result result = judge(setting, figures, client->checked() + server->checked());
  device.close();
  return result;
}

}  // namespace perf
