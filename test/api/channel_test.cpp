// Event channels, their descriptors, and the way from a completion to its connection.
#include <poll.h>
#include <rdmadev_emu.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "test/api/rig.hpp"

namespace rdmadev::test {
namespace {

// What poll() reports. It calls nothing of the library's.
int readiness(int descriptor, int timeout_ms = 0) {
  pollfd watched{descriptor, POLLIN | POLLOUT};
  poll(&watched, 1, timeout_ms);
  return watched.revents;
}

constexpr int one_minute = 60'000;

// The values of this field of /proc's status, for each of the library's threads.
std::vector<std::string> status_of_device_threads(const std::string& field) {
  std::vector<std::string> values;
  for (const auto& task : std::filesystem::directory_iterator{"/proc/self/task"}) {
    std::ifstream status{task.path() / "status"};
    std::string line;
    std::getline(status, line);
    for (const bool is_ours = line.ends_with("rdmadev-events");
         is_ours && std::getline(status, line);) {
      if (line.starts_with(field + ":")) {
        values.push_back(line.substr(field.size() + 1));
      }
    }
  }
  return values;
}

class Channels : public testing::TestWithParam<const char*> {
 protected:
  Station station{std::string{GetParam()} + ",ip=192.0.2.1/24"};
  rdmadev_device* device = station.device;
  rdmadev_event event{};
};

INSTANTIATE_TEST_SUITE_P(Families, Channels, testing::ValuesIn(three_families), family_name);

TEST_P(Channels, EachPartHearsOnlyOfItsOwnObjects) {
  const Part one{device, create_channel(device)};
  const Part other{device, create_channel(device)};
  const Part without{device};
  while (rdmadev_get_event(device, &event) == 0) {
    EXPECT_EQ(event.type, RDMADEV_EVENT_PORT_ACTIVE);
  }
  for (const Part* part : {&one, &other, &without}) {
    const auto take = [&] {
      return part->channel != nullptr ? rdmadev_get_channel_event(part->channel, &event)
                                      : rdmadev_get_event(device, &event);
    };
    const auto next_type = [&] {
      await("an event", [&] { return take() == 0; });
      return std::string{rdmadev_event_str(event.type)};
    };
    int connection = 0;
    rdmadev_qp* const qp = part->add_qp(&connection);
    ok(rdmadev_arm_cq(part->cq, 0));
    part->send_to_itself(qp);
    EXPECT_EQ(next_type(), "COMPLETION");
    EXPECT_EQ(std::pair(event.element.cq, event.context), std::pair(part->cq, (void*)part));
    part->next_completion();
    part->next_completion();

    ok(rdmadev_modify_srq(part->srq, 4));
    part->send_to_itself(qp);
    EXPECT_EQ(next_type(), "SRQ_LIMIT_REACHED");
    EXPECT_EQ(event.element.srq, part->srq);

    move_to_error(qp);
    EXPECT_EQ(next_type(), "QP_LAST_WQE_REACHED");
    EXPECT_EQ(event.context, &connection);

    EXPECT_EQ(rdmadev_get_channel_event(one.channel, &event), -EAGAIN);
    EXPECT_EQ(rdmadev_get_channel_event(other.channel, &event), -EAGAIN);
    EXPECT_EQ(rdmadev_get_event(device, &event), -EAGAIN);
  }
}

TEST_P(Channels, AllHearOfThePort) {
  const Station near{GetParam(), "ip=192.0.2.3/24"};
  const Station far{GetParam(), "ip=192.0.2.4/24"};
  await_link(near, far);
  const std::array channels{create_channel(near.device), create_channel(near.device)};
  const auto await_link_down = [&](const auto& take) {
    await("the link to go down",
          [&] { return take() == 0 && event.type == RDMADEV_EVENT_PORT_ERR; });
  };
  ok(rdmadev_emu_set(near.device, "carrier=down"));
  for (rdmadev_event_channel* channel : channels) {
    await_link_down([&] { return rdmadev_get_channel_event(channel, &event); });
  }
  await_link_down([&] { return rdmadev_get_event(near.device, &event); });
}

TEST_P(Channels, EvenALaterOneHearsThatTheDeviceHasFailed) {
  const std::string command = GetParam() == std::string{"emu_mlx4"}   ? "sw2hw_srq"
                              : GetParam() == std::string{"emu_mlx5"} ? "create_rmp"
                                                                      : "create_srq";
  const Station failing{GetParam() + (",timeout_ms=1000,crash=" + command)};
  rdmadev_event_channel* const early = create_channel(failing.device);
  EXPECT_THROW(Part{failing.device}, std::runtime_error);
  EXPECT_EQ(next_event(early).type, RDMADEV_EVENT_DEVICE_FATAL);
  EXPECT_EQ(next_event(create_channel(failing.device)).type, RDMADEV_EVENT_DEVICE_FATAL);
}

TEST_P(Channels, OutliveTheirObjectsAndServeOneDevice) {
  rdmadev_event_channel* const channel = create_channel(device);
  const Part part{device, channel};
  rdmadev_qp* const qp = part.add_qp();
  const int descriptor = rdmadev_event_channel_fd(channel);
  move_to_error(qp);
  ASSERT_EQ(readiness(descriptor, one_minute), POLLIN);
  ok(rdmadev_destroy_qp(qp));
  EXPECT_EQ(readiness(descriptor), 0) << "the QP's event goes with it";

  const Station second{GetParam()};
  const rdmadev_cq_attr foreign{.size = sizeof foreign, .cqe = 1, .channel = channel};
  rdmadev_cq* cq = nullptr;
  EXPECT_TRUE(
      refused(rdmadev_create_cq(second.device, &foreign, &cq), EINVAL, "different devices"));

  EXPECT_EQ(rdmadev_destroy_event_channel(channel), -EBUSY);
  ok(rdmadev_destroy_srq(part.srq));
  EXPECT_EQ(rdmadev_destroy_event_channel(channel), -EBUSY);
  ok(rdmadev_destroy_cq(part.cq));
  ok(rdmadev_destroy_event_channel(channel));
  EXPECT_EQ(readiness(descriptor), POLLNVAL);
}

TEST_P(Channels, ADescriptorIsReadableJustWhileAnEventWaits) {
  const Part part{device, create_channel(device)};
  const Part bystander{device, create_channel(device)};
  rdmadev_qp* const qp = part.add_qp();
  const int descriptor = rdmadev_event_channel_fd(part.channel);
  const int other = rdmadev_event_channel_fd(bystander.channel);
  EXPECT_EQ(rdmadev_event_channel_fd(part.channel), descriptor);
  for (int round = 0; round < 10; ++round) {
    EXPECT_EQ(readiness(descriptor), 0);
    ok(rdmadev_arm_cq(part.cq, 0));
    part.send_to_itself(qp);
    ASSERT_EQ(readiness(descriptor, one_minute), POLLIN);
    EXPECT_EQ(readiness(other), 0);
    ok(rdmadev_get_channel_event(part.channel, &event));
    EXPECT_EQ(event.type, RDMADEV_EVENT_COMPLETION);
    part.next_completion();
    part.next_completion();
  }
}

TEST_P(Channels, BothEndsOfAConnectionMaySleepThroughout) {
  TwoHosts hosts{GetParam(), "", ""};
  for (Host* host : {&hosts.near, &hosts.far}) {
    host->meanwhile = [descriptor = rdmadev_cm_channel_fd(host->channel)] {
      if (readiness(descriptor, one_minute) != POLLIN) {
        throw std::runtime_error("the descriptor did not become readable");
      }
    };
  }
  hosts.far.listen({"0.0.0.0", service_port});
  Link link{hosts.near, hosts.far, "192.0.2.2"};
  link.await_established();
  EXPECT_EQ(readiness(rdmadev_cm_channel_fd(hosts.near.channel)), 0);
  ok(rdmadev_cm_disconnect(link.client.id));
  hosts.far.expect(RDMADEV_CM_EVENT_DISCONNECTED);
  ok(rdmadev_cm_disconnect(link.server.id));
  hosts.near.expect(RDMADEV_CM_EVENT_DISCONNECTED);
  // Only a timer brings this one.
  hosts.near.expect(RDMADEV_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_P(Channels, OneThreadServesAllDescriptorsAndSleepsWhileIdle) {
  const Host host{device};
  rdmadev_event_channel* const channel = create_channel(device);
  EXPECT_TRUE(status_of_device_threads("Pid").empty());
  ASSERT_GE(rdmadev_cm_channel_fd(host.channel), 0);
  const int descriptor = rdmadev_event_channel_fd(channel);
  const std::vector<std::string> masks = status_of_device_threads("SigBlk");
  ASSERT_EQ(masks.size(), 1U);
  EXPECT_NE(std::stoull(masks[0], nullptr, 16) & (1U << (SIGTERM - 1)), 0U);

  const std::clock_t cpu_time = std::clock();
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(readiness(descriptor, 300), 0);
  const std::chrono::duration<double> passed = std::chrono::steady_clock::now() - start;
  EXPECT_LT(static_cast<double>(std::clock() - cpu_time) / CLOCKS_PER_SEC, passed.count() / 10);
}

TEST_P(Channels, ACompletionLeadsToItsConnection) {
  const Part part{device};
  std::array<rdmadev_qp*, 20> qps{};
  for (rdmadev_qp*& qp : qps) {
    qp = part.add_qp(&qp);
  }
  for (rdmadev_qp*& qp : qps) {
    part.send_to_itself(qp);
    for (const rdmadev_wc& completion : {part.next_completion(), part.next_completion()}) {
      EXPECT_EQ(rdmadev_wc_qp_context(part.cq, &completion), &qp);
    }
  }
  move_to_error(qps[3]);
  part.send_to_itself(qps[3]);
  const rdmadev_wc flushed = part.next_completion();
  EXPECT_EQ(flushed.status, RDMADEV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(rdmadev_wc_qp_context(part.cq, &flushed), &qps[3]);
  ok(rdmadev_destroy_qp(qps[3]));
  EXPECT_EQ(rdmadev_wc_qp_context(part.cq, &flushed), nullptr);
}

TEST(EventNames, AnUnknownOneHasText) { EXPECT_STREQ(rdmadev_event_str(99), "an unknown event"); }

}  // namespace
}  // namespace rdmadev::test
