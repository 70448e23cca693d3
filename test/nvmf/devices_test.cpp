// A target on two devices, and what fails on one of them.
#include "test/nvmf/wire.hpp"
#include "test/support/loopback.hpp"

namespace nvmf::test {
namespace {

using rdmadev::test::Loopback;
using testing::HasSubstr;

class TwoDevices : public Wire {
 protected:
  TwoDevices() {
    const std::array devices{target_device.get(), second_device.get()};
    target.emplace(devices,
                   TargetConfig{.subsystems = {{disk_nqn, {host_nqn}, {{.ram_bytes = disk_bytes}}}},
                                .threads = threads,
                                .log = [this](const std::string& line) { log += line + '\n'; }});
    await_link(second_host_device.get());
  }

  ~TwoDevices() override { target.reset(); }

  void poll_target() override {
    Wire::poll_target();
    rdmadev_progress(second_host_device.get());
  }

  std::unique_ptr<Host> connect_to_second(std::string_view nqn = disk_nqn) {
    return std::make_unique<Host>(
        Route{second_host_device.get(), second_host_pd.get(),
              parse_address("198.51.100.1", NVME_RDMA_IP_PORT), 60s, [this] { step(); }},
        HostConfig{std::string(nqn), host_nqn, 0, 2 * max_transfer, max_transfer});
  }

  // Each entry's port ID and address.
  std::string discover() {
    const auto host = connect_to_second(discovery_nqn);
    host->admin().run(log_command(NVME_LOG_LID_DISCOVER, page_size), host->data().first(page_size));
    std::string found;
    for (size_t index = 1; index <= load<nvmf_discovery_log>(host->data().data()).numrec; ++index) {
      const auto entry =
          load<nvmf_disc_log_entry>(&host->data()[index * sizeof(nvmf_disc_log_entry)]);
      const std::string_view address = text_of(entry.traddr);
      found += fmt::format("{} {};", entry.portid, address.substr(0, address.find(' ')));
    }
    return found;
  }

  std::string log;
  rdmadev::Device second_device =
      rdmadev::open("emu_mlx5,cable=second,ip=2001:db8::1/64,ip=198.51.100.1/24");
  rdmadev::Device second_host_device = rdmadev::open("emu_mlx5,cable=second,ip=198.51.100.2/24");
  rdmadev::Pd second_host_pd = rdmadev::alloc_pd(second_host_device.get());
};

INSTANTIATE_TEST_SUITE_P(, TwoDevices,
                         testing::Values(Rig{"emu_mlx5,crash=query_qp", Backing::ram},
                                         Rig{"emu_mlx4,crash=query_qp", Backing::ram},
                                         Rig{"emu_qedr,crash=query_qp", Backing::ram}));

TEST_P(TwoDevices, OneServesOnWhenTheOtherFails) {
  EXPECT_EQ(discover(), "1 192.0.2.1;2 198.51.100.1;");
  const auto host = connect();
  const auto second = connect_to_second();
  EXPECT_NE(host->controller().cntlid, second->controller().cntlid);
  HostQueue& queue = second->add_queue(8);
  const auto written = host->data().first(8192);
  const auto read = second->data().first(8192);
  randomize(written);
  EXPECT_EQ(host->add_queue(8).run(write_command(0, 16), written).status(), success);

  const Loopback trigger{target_device.get()};
  rdmadev_qp_attr attr{.size = sizeof attr};
  ASSERT_EQ(rdmadev_query_qp(trigger.qp, &attr), -EIO);
  await([&] { return target->port(0).has_stopped(); });
  EXPECT_FALSE(target->has_stopped());
  EXPECT_THAT(log, testing::ContainsRegex("device 1 .* has failed"));
  EXPECT_THAT(log, HasSubstr("at 192.0.2.2 is gone: the target's device has failed"));
  EXPECT_EQ(queue.run(read_command(0, 16), read).status(), success);
  EXPECT_TRUE(same(read, written));
  EXPECT_EQ(discover(), "2 198.51.100.1;");

  // A reload must not need the device that has failed.
  target->reconfigure(
      {{disk_nqn, {host_nqn}, {{.ram_bytes = disk_bytes}, {.nsid = 2, .ram_bytes = disk_bytes}}}});
  EXPECT_EQ(queue.run(block_command(nvme_cmd_read, 2, 0, 16), read).status(), success);
}

class FailedCq : public Wire {
 protected:
  void poll_target() override {
    for (unsigned thread = 0; thread < polling_threads; ++thread) {
      target->poll(thread, now);
    }
  }

  // Overruns a CQ that nobody polls, until that ends the QP that did it.
  void overrun(rdmadev_cq* cq) {
    std::vector<Loopback> writers;
    for (rdmadev_qp_attr attr{.size = sizeof attr}; attr.qp_state != RDMADEV_QPS_ERR;) {
      const Loopback& writer = writers.emplace_back(target_device.get(), 0, cq);
      for (auto request = writer.write(0); rdmadev_post_send(writer.qp, &request, 1) == 1;) {
      }
      for (unsigned count = 0; count < 20; ++count) {
        step();
      }
      rdmadev::check(rdmadev_query_qp(writer.qp, &attr));
    }
    for (const Loopback& writer : writers) {
      rdmadev::check(rdmadev_destroy_qp(writer.qp));
    }
  }

  unsigned polling_threads = threads;
};

INSTANTIATE_TEST_SUITE_P(, FailedCq,
                         testing::Values(Rig{"emu_mlx5", Backing::ram},
                                         Rig{"emu_mlx4", Backing::ram},
                                         Rig{"emu_qedr", Backing::ram}));

TEST_P(FailedCq, EndsOnlyTheConnectionsThatUseIt) {
  const auto host = connect();
  HostQueue& spared = host->add_queue(8);
  HostQueue& doomed = host->add_queue(8);
  const rdmadev::Cq foreign = rdmadev::create_cq(target_device.get(), {.cqe = 4});
  overrun(foreign.get());
  expect_service(*host, doomed);
  // The target has left that CQ's event to its owner.
  await([&] {
    rdmadev_event event{};
    return rdmadev_get_event(target_device.get(), &event) == 0 &&
           event.type == RDMADEV_EVENT_CQ_ERR;
  });

  Poller& poller = target->port(0).io_poller(1);
  polling_threads = 1;
  overrun(poller.cq());
  polling_threads = 2;
  await([&] { return counter("connections") == 2 && poller.room() == Poller::max_connections; });
  EXPECT_THAT(failure_of([&] { doomed.run(flush_command); }), HasSubstr("connection"));
  expect_service(*host, spared);
  HostQueue& replacement = host->add_queue(8);
  EXPECT_EQ(poller.load(), 1);
  expect_service(*host, replacement);
}

TEST(EventLog, BoundsEachTopicAndCountsWhatItLeftOut) {
  std::vector<std::string> lines;
  EventLog log([&](const std::string& line) { lines.push_back(line); });
  log.advance(Time());
  for (unsigned count = 0; count < 1000; ++count) {
    log.write(Topic::refusals, "refused");
    log.advance(Time() + count * 1ms);
  }
  log.write(Topic::disks, "disk");
  log.advance(Time() + EventLog::period);
  log.write(Topic::refusals, "again");
  std::vector<std::string> expected(50, "refused");
  expected.insert(expected.end(),
                  {"disk", "left out 950 more lines about refused connections", "again"});
  EXPECT_EQ(lines, expected);
}

}  // namespace
}  // namespace nvmf::test
