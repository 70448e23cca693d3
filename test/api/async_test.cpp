// Destroying without waiting for the firmware, and polls that do not wait for it either.
#include <rdmadev_counters.h>

#include <map>

#include "test/api/rig.hpp"

namespace rdmadev::test {
namespace {

// A firmware command times out only after 64 looks at its deadline, and one call that does not wait
// takes few looks. So against silent firmware there are more calls than this on any machine, and
// far fewer if one of them waits.
constexpr unsigned least_calls_while_silent = 16;

struct Outcome {
  int result;
  unsigned calls;
};

Outcome finish(rdmadev_op* op) {
  Outcome outcome{};
  await("the operation", [&] {
    ++outcome.calls;
    return (outcome.result = rdmadev_op_poll(op)) != -EINPROGRESS;
  });
  return outcome;
}

template <class Object>
Outcome destroy(int (*start)(Object*, rdmadev_op**), Object* object) {
  rdmadev_op* op = nullptr;
  ok(start(object, &op));
  return finish(op);
}

// The names that stall= takes.
struct Commands {
  std::string qp, cq, srq, mr;
  std::string to_error;
  std::string to_rtr;  // of the first QP after the management QPs
};

class Async : public testing::TestWithParam<const char*> {
 protected:
  static Commands commands() {
    const std::map<std::string, Commands> all{
        {"emu_mlx5",
         {"destroy_qp", "destroy_cq", "destroy_rmp", "destroy_mkey", "to_err_qp", "init2rtr_qp:2"}},
        {"emu_mlx4",
         {"to_rst_qp", "hw2sw_cq", "hw2sw_srq", "hw2sw_mpt", "to_err_qp", "init2rtr_qp:4"}},
        {"emu_qedr",
         {"destroy_qp", "destroy_cq", "destroy_srq", "deregister_mr", "modify_qp", "create_qp"}}};
    return all.at(GetParam());
  }

  static std::string spec(const std::string& keys = "") {
    return GetParam() + (",ip=192.0.2.1/24" + keys);
  }
  static std::string silent_at(const std::string& command) {
    return ",timeout_ms=100,stall=" + command;
  }

  // Counts the host's polls until its next event.
  static std::pair<rdmadev_cm_event, unsigned> next_event_and_polls(Host& host) {
    unsigned polls = 0;
    const auto before = host.meanwhile;
    host.meanwhile = [&] {
      ++polls;
      before();
    };
    const rdmadev_cm_event event = host.next_event();
    host.meanwhile = before;
    return {event, polls};
  }
};

INSTANTIATE_TEST_SUITE_P(Families, Async, testing::ValuesIn(three_families), family_name);

TEST_P(Async, EachKindOfObjectGoesWhileOthersWork) {
  const Station station{spec(",firmware=awkward")};
  const Part working{station.device};
  rdmadev_qp* const busy = working.add_qp();
  const Part part{station.device};
  const uint64_t capabilities = info_of(station.device).capabilities;

  std::vector<rdmadev_op*> ops(8);
  std::vector<rdmadev_qp*> qps;
  for (size_t index = 0; index < ops.size(); ++index) {
    qps.push_back(part.add_qp());
    (void)rdmadev_enable_qp_counters(qps.back());  // where the device has them
    part.send_to_itself(qps.back());
  }
  for (size_t index = 0; index < ops.size(); ++index) {
    ok(rdmadev_destroy_qp_async(qps[index], &ops[index]));
  }
  rdmadev_op* op = nullptr;
  EXPECT_TRUE(refused(rdmadev_destroy_cq_async(part.cq, &op), EBUSY, "still use it"));
  EXPECT_EQ(rdmadev_destroy_qp_async(qps[0], &op), -EBUSY);
  for (rdmadev_op* each : ops) {
    working.send_to_itself(busy);
    EXPECT_EQ(working.next_completion().status, RDMADEV_WC_SUCCESS);
    EXPECT_EQ(working.next_completion().status, RDMADEV_WC_SUCCESS);
    EXPECT_EQ(finish(each).result, 0);
  }
  rdmadev_wc completion;
  EXPECT_EQ(rdmadev_poll(part.cq, &completion, 1), 0);

  if ((capabilities & RDMADEV_CAP_MW_TYPE_2) != 0) {
    rdmadev_mw* window = nullptr;
    ok(rdmadev_alloc_mw(part.pd, RDMADEV_MW_TYPE_2, &window));
    EXPECT_EQ(destroy(rdmadev_dealloc_mw_async, window).result, 0);
  }
  if ((capabilities & RDMADEV_CAP_XRC) != 0) {
    rdmadev_xrcd* domain = nullptr;
    ok(rdmadev_alloc_xrcd(station.device, &domain));
    EXPECT_EQ(destroy(rdmadev_dealloc_xrcd_async, domain).result, 0);
  }
  rdmadev_mr* fast = nullptr;
  ok(rdmadev_alloc_mr(part.pd, 4096 / 16, &fast));
  EXPECT_EQ(destroy(rdmadev_dereg_mr_async, fast).result, 0);
  EXPECT_EQ(destroy(rdmadev_destroy_srq_async, part.srq).result, 0);
  EXPECT_EQ(destroy(rdmadev_destroy_cq_async, part.cq).result, 0);
  EXPECT_EQ(destroy(rdmadev_dereg_mr_async, part.mr).result, 0);
  EXPECT_EQ(destroy(rdmadev_dealloc_pd_async, part.pd).result, 0);
  // Closing the device ends this one.
  ok(rdmadev_destroy_qp_async(busy, &op));
}

// The firmware may hand the number out again before the operation has been polled.
TEST_P(Async, ANewQpDoesNotSufferFromTheEndOfAnOldOne) {
  const Station station{spec()};
  const Part part{station.device};
  rdmadev_qp* const old = part.add_qp();
  const rdmadev_qp_attr reset{.size = sizeof reset, .qp_state = RDMADEV_QPS_RESET};
  ok(rdmadev_modify_qp(old, &reset, RDMADEV_QP_STATE));
  rdmadev_op* op = nullptr;
  ok(rdmadev_destroy_qp_async(old, &op));
  const int first = rdmadev_op_poll(op);
  int connection = 0;
  rdmadev_qp* const qp = part.add_qp(&connection);
  EXPECT_EQ(first == -EINPROGRESS ? finish(op).result : first, 0);
  part.send_to_itself(qp);
  const rdmadev_wc completion = part.next_completion();
  EXPECT_EQ(rdmadev_wc_qp_context(part.cq, &completion), &connection);
}

TEST_P(Async, AnObjectThatTheFirmwareKeepsIsStillWhole) {
  const Station station{spec(",fail=" + commands().srq)};
  const Part part{station.device};
  EXPECT_LT(destroy(rdmadev_destroy_srq_async, part.srq).result, 0);
  part.send_to_itself(part.add_qp());
  EXPECT_EQ(part.next_completion().status, RDMADEV_WC_SUCCESS);
}

// Silence ends with the device stopped, and then it holds nothing.
TEST_P(Async, NoCallWaitsForSilentFirmware) {
  const auto check_with = [&](const std::string& command, const auto& destroy_one) {
    const Station station{spec(silent_at(command))};
    const Part part{station.device};
    const Outcome outcome = destroy_one(part);
    EXPECT_EQ(outcome.result, 0) << command;
    EXPECT_GE(outcome.calls, least_calls_while_silent) << command;
  };
  check_with(commands().qp,
             [](auto& part) { return destroy(rdmadev_destroy_qp_async, part.add_qp()); });
  check_with(commands().cq, [](auto& part) { return destroy(rdmadev_destroy_cq_async, part.cq); });
  check_with(commands().srq,
             [](auto& part) { return destroy(rdmadev_destroy_srq_async, part.srq); });
  check_with(commands().mr, [](auto& part) { return destroy(rdmadev_dereg_mr_async, part.mr); });
}

TEST_P(Async, NoPollWaitsWhileAClientsQpIsMadeReady) {
  TwoHosts hosts{GetParam(), silent_at(commands().to_rtr), ""};
  hosts.far.listen({"0.0.0.0", service_port});
  const Link link{hosts.near, hosts.far, "192.0.2.2"};
  const auto [event, polls] = next_event_and_polls(hosts.near);
  EXPECT_EQ(event.type, RDMADEV_CM_EVENT_CONNECT_ERROR);
  EXPECT_GE(polls, least_calls_while_silent);
}

TEST_P(Async, NoPollWaitsWhileAnAttachedQpIsStopped) {
  TwoHosts hosts{GetParam(), "", silent_at(commands().to_error)};
  hosts.far.listen({"0.0.0.0", service_port});
  Link link{hosts.near, hosts.far, "192.0.2.2"};
  ok(rdmadev_cm_reject(link.client.id, nullptr, 0));
  const auto [event, polls] = next_event_and_polls(hosts.far);
  EXPECT_EQ(event.type, RDMADEV_CM_EVENT_REJECTED);
  EXPECT_GE(polls, least_calls_while_silent);
  EXPECT_EQ(link.server.qp_attr().qp_state, RDMADEV_QPS_ERR);
}

// Each round interrupts the making of the connection one step later.
TEST_P(Async, TheApplicationNeverFindsAnAttachedQpBusy) {
  TwoHosts hosts{GetParam(), ",firmware=awkward", ""};
  hosts.far.listen({"0.0.0.0", service_port});
  for (int round = 0; round < 48; ++round) {
    Link link{hosts.near, hosts.far, "192.0.2.2"};
    for (int step = 0; step < round / 4; ++step) {
      rdmadev_progress(hosts.far.device);
      rdmadev_progress(hosts.near.device);
    }
    End& client = link.client;
    switch (round % 4) {
      case 0:
        EXPECT_EQ(destroy(rdmadev_destroy_qp_async, std::exchange(client.qp, nullptr)).result, 0);
        break;
      case 1:
        EXPECT_EQ(rdmadev_destroy_qp(std::exchange(client.qp, nullptr)), 0);
        break;
      case 2:
        move_to_error(client.qp);
        break;
      default:
        EXPECT_EQ(rdmadev_cm_destroy_id(std::exchange(client.id, nullptr)), 0);
        EXPECT_NE(client.qp_attr().qp_state, RDMADEV_QPS_RESET);
    }
  }
}

TEST_P(Async, ADisconnectThatFollowsTheReplyAtOnceIsNotLost) {
  TwoHosts hosts{GetParam(), ",firmware=awkward", ""};
  hosts.far.listen({"0.0.0.0", service_port});
  const Link link{hosts.near, hosts.far, "192.0.2.2"};
  ok(rdmadev_cm_disconnect(link.server.id));
  hosts.near.expect(RDMADEV_CM_EVENT_ESTABLISHED);
  hosts.near.expect(RDMADEV_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(hosts.near_station.counter("cm_ignored"), 0U);
}

}  // namespace
}  // namespace rdmadev::test
