// A fixture with hosts and a target on a cable, all on one thread.
#pragma once

#include <gmock/gmock.h>
#include <rdmadev_emu.h>

#include "lib/nvmf/target.hpp"
#include "test/nvmf/scratch.hpp"

namespace nvmf::test {

struct Rig {
  const char* emulator;
  Backing backing;
};

class Wire : public testing::TestWithParam<Rig> {
 protected:
  unsigned threads = 2;

  Wire() { await_link(host_device.get()); }

  void await_link(rdmadev_device* device) {
    await([&] {
      rdmadev_port_info port{.size = sizeof port};
      rdmadev_query_port(device, &port);
      return port.state == RDMADEV_PORT_ACTIVE;
    });
  }

  static rdmadev::Device open_end(unsigned host) {
    return rdmadev::open((std::string(GetParam().emulator) + ",cable=nvmf,ip=192.0.2." +
                          std::to_string(host) + "/24")
                             .c_str());
  }

  virtual void poll_target() {
    for (unsigned thread = 0; thread < threads; ++thread) {
      target->poll(thread, now);
    }
  }

  // The target's clock runs fast, so that no test waits for its timers.
  void step() {
    now += 100us;
    poll_target();
    rdmadev_progress(host_device.get());
    sched_yield();
  }

  void await(const std::function<bool()>& condition) {
    for (const Time deadline = Clock::now() + 60s; !condition(); step()) {
      if (Clock::now() > deadline) {
        throw std::runtime_error("timed out");
      }
    }
  }

  Route route() {
    return {host_device.get(), host_pd.get(), parse_address("192.0.2.1", NVME_RDMA_IP_PORT), 60s,
            [this] { step(); }};
  }

  std::unique_ptr<Host> connect(const char* name = host_nqn, uint32_t keep_alive_ms = 0,
                                size_t data_bytes = 2 * max_transfer) {
    return std::make_unique<Host>(
        route(), HostConfig{disk_nqn, name, keep_alive_ms, data_bytes, max_transfer});
  }

  uint64_t counter(const std::string& name) {
    std::vector<rdmadev_counter> all(256);
    uint32_t count = all.size();
    rdmadev::check(rdmadev_port_counters(target_device.get(), all.data(), &count));
    const auto found =
        std::ranges::find_if(all, [&](const auto& one) { return "nvmf_" + name == one.name; });
    return all.at(found - all.begin()).value;
  }

  void await_nothing_held() {
    await([&] { return counter("connections") == 0; });
    for (const char* gauge : {"controllers", "commands_in_flight", "buffer_bytes_in_use"}) {
      EXPECT_EQ(counter(gauge), 0) << gauge;
    }
  }

  void drain(HostQueue& queue, size_t commands) {
    await([&] {
      for (const auto& done : queue.poll()) {
        EXPECT_EQ(done.completion.status(), success);
        --commands;
      }
      return commands == 0;
    });
  }

  void expect_service(Host& host, HostQueue& queue) {
    const auto written = host.data().first(8192);
    const auto read = host.data().subspan(8192, 8192);
    randomize(written);
    EXPECT_EQ(queue.run(write_command(disk_sectors - 16, 16), written).status(), success);
    EXPECT_EQ(queue.run(read_command(disk_sectors - 16, 16), read).status(), success);
    EXPECT_TRUE(same(read, written));
  }

  Bytes contents() { return contents_of(*target->subsystems().find(disk_nqn)->find(1), file); }

  static std::span<std::byte> capsule_of(Host& host, const Command& command, size_t size) {
    std::memcpy(host.data().data(), &command, sizeof command);
    return host.data().first(size);
  }

  ScratchFile file{GetParam().backing};
  rdmadev::Device target_device = open_end(1);
  rdmadev::Device host_device = open_end(2);
  rdmadev::Pd host_pd = rdmadev::alloc_pd(host_device.get());
  std::optional<Target> target{
      std::in_place, target_device.get(),
      TargetConfig{.subsystems = {{disk_nqn,
                                   {host_nqn, other_host_nqn},
                                   {namespace_on(GetParam().backing, file)}}},
                   .threads = threads}};
  Time now;
};

}  // namespace nvmf::test
