// The public interface, on emulated devices.
#include <rte_launch.h>
#include <rte_service.h>

#include "test/mad/ports.hpp"

namespace rdmadev::test {
namespace {

constexpr uint32_t with_rmpp = RDMADEV_MAD_AGENT_RMPP;
constexpr rdmadev_mad_send_attr by_rmpp{.flags = RDMADEV_MAD_SEND_RMPP, .retries = 30};
constexpr rdmadev_mad_send_attr asking_by_rmpp{
    .flags = RDMADEV_MAD_SEND_RMPP, .timeout_ms = 2000, .retries = 30};

using Agents = Ports;

TEST_P(Agents, AnswerAtTheSourceOfARequest) {
  for (const std::string& link : links()) {
    SCOPED_TRACE(link);
    plug(link);
    rdmadev_mad_agent* client = agent(*a, serving(0, {}));
    for (const Station* station : {&*b, &*a}) {
      rdmadev_mad_agent* server = agent(*station, serving(plain_class, {get}));
      const Bytes request = message(plain_class, get, 7, 232);
      ok(send(client, address_of(*station), request, {.wr_id = 42, .timeout_ms = 30'000}));
      const Polled asked = next(server);
      EXPECT_EQ(asked.event.type, RDMADEV_MAD_EVENT_MESSAGE);
      EXPECT_TRUE(same_data(asked.bytes, request));
      EXPECT_EQ(field(asked.bytes, at::low_transaction), 7);
      EXPECT_EQ(asked.source.qp_num, 1);

      const Bytes response = with(asked.bytes, at::method, get_response);
      ok(send(server, asked.source, response));
      const Polled answered = next(client);
      EXPECT_EQ(answered.event.type, RDMADEV_MAD_EVENT_DONE);
      EXPECT_EQ(answered.event.wr_id, 42);
      EXPECT_EQ(answered.bytes, response);
    }
  }
}

using AgentsOnInfiniBand = Ports;

TEST_P(AgentsOnInfiniBand, AnswerWithAGlobalHeaderWhenAskedWithOne) {
  plug("ib");
  rdmadev_mad_agent* server = agent(*b, serving(plain_class, {send_only}));
  rdmadev_mad_address to = address_of(*b);
  to.path.sl = 3;
  to.path.flow_label = 0x12345;
  ok(rdmadev_query_gid(b->device, 0, &to.path.dgid));
  ok(send(agent(*a, serving(0, {})), to, message(plain_class, send_only, 1)));
  const rdmadev_path from = next(server).source.path;
  rdmadev_gid own{};
  ok(rdmadev_query_gid(a->device, 0, &own));
  EXPECT_EQ(std::to_array(from.dgid.raw), std::to_array(own.raw));
  EXPECT_EQ(from.sl, 3);
  EXPECT_EQ(from.flow_label, 0x12345);
}

TEST_P(Agents, ExchangeTwoSidedTransfersOfAnySize) {
  for (const std::string& link : links()) {
    plug(link);
    uint32_t transaction = 0;
    for (const uint8_t mgmt_class : {vendor_class, sa_class, device_class}) {
      rdmadev_mad_agent* client = agent(*a, serving(mgmt_class, {}, with_rmpp));
      rdmadev_mad_agent* server = agent(*b, serving(mgmt_class, {set}, with_rmpp));
      const size_t each = RDMADEV_MAD_SIZE - rdmadev_mad_header_size(mgmt_class);
      for (const size_t size : {0UL, 1UL, each, each + 1, 300 * each, 1UL << 20}) {
        SCOPED_TRACE(testing::Message() << link << ", class " << +mgmt_class << ", " << size);
        const Bytes request = message(mgmt_class, set, ++transaction, size);
        ok(send(client, address_of(*b), request, asking_by_rmpp));
        const Polled asked = next(server);
        ASSERT_TRUE(same_data(asked.bytes, request));
        const Bytes response =
            message(mgmt_class, get_response, field(asked.bytes, at::transaction), size + 5);
        ok(send(server, asked.source, response, by_rmpp));
        EXPECT_TRUE(same_data(next(client).bytes, response));
        EXPECT_EQ(next(server).event.status, 0);
      }
    }
    EXPECT_EQ(b->counter("rmpp_received"), transaction);
  }
}

TEST_P(Agents, SendFromPiecesAndReadInPieces) {
  plug("ipv4");
  rdmadev_mad_agent* server = agent(*b, serving(vendor_class, {send_only}, with_rmpp));
  Bytes whole = message(vendor_class, send_only, 1, 5000);
  const std::array<iovec, 4> pieces{
      {{&whole[0], 3}, {nullptr, 0}, {&whole[3], 1000}, {&whole[1003], 4037}}};
  const rdmadev_mad_send_attr attr{.size = sizeof attr,
                                   .flags = RDMADEV_MAD_SEND_RMPP,
                                   .to = address_of(*b),
                                   .iov = pieces.data(),
                                   .iov_count = pieces.size(),
                                   .retries = 30};
  ok(rdmadev_mad_send(agent(*a, serving(0, {}, with_rmpp)), &attr));
  rdmadev_mad_message* received = next_event(server).message;
  Bytes joined;
  size_t length = 0;
  while (const auto* piece =
             static_cast<const uint8_t*>(rdmadev_mad_piece(received, joined.size(), &length))) {
    EXPECT_LE(length, RDMADEV_MAD_SIZE);
    joined.insert(joined.end(), piece, piece + length);
  }
  EXPECT_TRUE(same_data(joined, whole));

  // A buffer that is too short gets what fits, and the length says how much there is.
  Bytes part(300);
  EXPECT_EQ(rdmadev_mad_read(received, 100, part.data(), part.size()), 300);
  EXPECT_EQ(part, Bytes(&whole[100], &whole[400]));
  EXPECT_EQ(rdmadev_mad_length(received), 5040);
  EXPECT_EQ(rdmadev_mad_read(received, 5000, part.data(), part.size()), 40);
  EXPECT_EQ(rdmadev_mad_read(received, SIZE_MAX, part.data(), part.size()), 0);
  rdmadev_mad_free(received);
}

TEST_P(Agents, GiveEachSegmentItsOwnHeaderAndPadWithZeros) {
  struct Vector {
    size_t size, segments, first_length, last_length;
  };
  plug(links().front());
  rdmadev_mad_agent* client = agent(*a, serving(0, {}, with_rmpp));
  rdmadev_mad_agent* by_hand = agent(*b, serving(sa_class, {send_only}));
  // The longest comes first, so that the others get buffers that it has filled.
  for (const auto [size, segments, first_length, last_length] :
       {Vector{1000, 5, 1100, 220}, {201, 2, 241, 21}, {200, 1, 220, 220}, {0, 1, 20, 20}}) {
    Bytes sent = message(sa_class, send_only, size, size);
    ok(send(client, address_of(*b), sent, by_rmpp));
    sent.resize(56 + 200 * segments);
    for (uint64_t wanted = 1; wanted <= segments;) {
      const Polled got = next(by_hand);
      if (got.bytes.empty() || field(got.bytes, at::low_transaction) != size ||
          field(got.bytes, at::segment) != wanted) {
        continue;  // the end of an ACK's send, or a resent segment
      }
      const bool first = wanted == 1;
      const bool last = wanted == segments;
      EXPECT_EQ(field(got.bytes, at::rmpp_flags), 0xf9 | first << 1 | last << 2);
      EXPECT_EQ(field(got.bytes, at::length), last ? last_length : first ? first_length : 0);
      EXPECT_TRUE(std::equal(&got.bytes[56], &got.bytes[56] + 200, &sent[56 + 200 * (wanted - 1)]));
      ok(send(by_hand, got.source, ack(got.bytes, wanted++, 10)));
    }
    EXPECT_EQ(next(client).event.status, 0);
  }
}

TEST_P(Agents, SurviveLossDuplicationAndReordering) {
  plug(links().front(), ",drop=0.03,dup=0.03,reorder=0.03");
  rdmadev_mad_agent* client = agent(*a, serving(0, {}, with_rmpp));
  rdmadev_mad_agent* server = agent(*b, serving(vendor_class, {send_only}, with_rmpp));
  const Bytes sent = message(vendor_class, send_only, 1, 2 << 20);
  ok(send(client, address_of(*b), sent, by_rmpp));
  EXPECT_TRUE(same_data(next(server).bytes, sent));
  EXPECT_EQ(next(client).event.status, 0);
  EXPECT_GT(a->counter("rmpp_resent_segments"), 100);
  EXPECT_GT(b->counter("rmpp_duplicate_segments"), 100);
}

TEST_P(Agents, HoldAReceivedTransferInLessThanTwiceItsSizeAndThenGiveItBack) {
  plug(links().front());
  constexpr size_t size = 8 << 20;
  rdmadev_mad_agent* server = agent(*b, serving(device_class, {send_only}, with_rmpp));
  const uint64_t idle = b->counter("mad_buffer_bytes");
  ok(send(agent(*a, serving(0, {}, with_rmpp)), address_of(*b),
          message(device_class, send_only, 1, size), by_rmpp));
  rdmadev_mad_message* received = next_event(server).message;
  EXPECT_GT(b->counter("mad_buffer_bytes"), size);
  EXPECT_LT(b->counter("mad_buffer_bytes"), 2 * size);
  rdmadev_mad_free(received);
  await("the buffers to be freed", [&] {
    progress();
    return b->counter("mad_buffer_bytes") <= 3 * idle && a->counter("mad_buffer_bytes") <= 3 * idle;
  });
  EXPECT_EQ(b->counter("rmpp_reassembly_bytes"), 0);
}

TEST_P(Agents, KeepToTheirLimits) {
  plug(links().front());
  rdmadev_mad_limits limits{.size = sizeof limits};
  ok(rdmadev_mad_set_limits(b->device, &limits));
  EXPECT_EQ(limits.max_transfer, 256 << 20);
  EXPECT_EQ(limits.max_reassembly, 1 << 30);
  EXPECT_EQ(limits.transfer_timeout_ms, 40'000);
  limits = {.size = sizeof limits, .max_transfer = 1000};
  ok(rdmadev_mad_set_limits(b->device, &limits));

  rdmadev_mad_agent* client = agent(*a, serving(0, {}, with_rmpp));
  rdmadev_mad_agent* server = agent(*b, serving(vendor_class, {send_only}, with_rmpp));
  ok(send(client, address_of(*b), message(vendor_class, send_only, 1, 1001), by_rmpp));
  const rdmadev_mad_event stopped = next(client).event;
  EXPECT_EQ(stopped.status, -ENOBUFS);
  EXPECT_EQ(stopped.rmpp_status, 1);
  ok(send(client, address_of(*b), message(vendor_class, send_only, 2, 1000), by_rmpp));
  EXPECT_EQ(next(server).bytes.size(), 1040);
  EXPECT_TRUE(refused(send(server, address_of(*a), message(vendor_class, set, 3, 1001), by_rmpp),
                      EMSGSIZE, "max_transfer is 1000"));
  limits.max_transfer = uint64_t{4} << 30;
  EXPECT_TRUE(refused(rdmadev_mad_set_limits(b->device, &limits), EINVAL, "max_transfer"));
}

TEST_P(Agents, RefuseWhatCannotBeSent) {
  plug("ipv4");
  rdmadev_mad_agent* plain = agent(*a, serving(0, {}));
  rdmadev_mad_agent* rmpp = agent(*a, serving(0, {}, with_rmpp));
  const rdmadev_mad_address to = address_of(*b);
  Bytes short_of_its_header = message(sa_class, get, 1);
  short_of_its_header.resize(40);
  EXPECT_TRUE(refused(send(rmpp, to, short_of_its_header, by_rmpp), EINVAL, "alone has 56"));
  EXPECT_TRUE(refused(send(plain, to, short_of_its_header), EINVAL, "alone has 56"));
  EXPECT_TRUE(refused(send(plain, to, {}), EINVAL, "has 0 bytes"));
  EXPECT_TRUE(refused(send(rmpp, to, message(sa_class, get, 1, 201)), EINVAL, "at most 256"));
  EXPECT_TRUE(refused(send(plain, to, message(sa_class, get, 1), by_rmpp), EINVAL, "AGENT_RMPP"));
  EXPECT_TRUE(refused(send(rmpp, to, message(plain_class, get, 1), by_rmpp), EINVAL, "a class"));
  EXPECT_TRUE(refused(send(plain, {}, message(plain_class, get, 1)), EINVAL, "dgid"));
  EXPECT_TRUE(refused(send(plain, to, message(subnet_class, get, 1)), EOPNOTSUPP, "Ethernet"));

  ok(send(plain, to, message(plain_class, get, 1), {.wr_id = 5, .timeout_ms = 30'000}));
  EXPECT_TRUE(refused(send(plain, to, message(plain_class, get, 1)), EEXIST, "under way"));
  ok(rdmadev_mad_cancel(plain, 5));
  EXPECT_TRUE(refused(rdmadev_mad_cancel(plain, 5), ENOENT, "wr_id 5"));
  EXPECT_EQ(next(plain).event.status, -ECANCELED);

  rdmadev_subnet_info subnet{.size = sizeof subnet};
  EXPECT_TRUE(refused(rdmadev_query_subnet(a->device, &subnet), EOPNOTSUPP, "Ethernet"));
  rdmadev_sa_path path{.size = sizeof path};
  EXPECT_TRUE(
      refused(rdmadev_sa_get_path(a->device, &to.path.dgid, 9, &path), EOPNOTSUPP, "Ether"));
}

TEST_P(Agents, HearOfAPeerThatHasNoMac) {
  plug("ipv4");
  rdmadev_mad_agent* client = agent(*a, serving(0, {}));
  ok(send(client, {.path = {.dgid = gid("192.0.2.9")}}, message(plain_class, send_only, 1)));
  EXPECT_EQ(next(client).event.status, -EHOSTUNREACH);
}

TEST_P(Agents, LoseNoEndingWhenTheirRingIsFull) {
  plug(links().front());
  constexpr uint64_t count = 6000;
  rdmadev_mad_agent* client = agent(*a, serving(0, {}));
  const rdmadev_mad_address to = address_of(*b);
  for (uint64_t id = 0; id < count; ++id) {
    ok(send(client, to, message(plain_class, send_only, id), {.wr_id = id}));
    progress();
  }
  for (uint64_t id = 0; id < count; ++id) {
    ASSERT_EQ(next(client).event.wr_id, id);
  }
}

TEST_P(Agents, MayBeLeftBusyWhenTheDeviceCloses) {
  plug(links().front());
  rdmadev_mad_agent* client = agent(*a, serving(0, {}, with_rmpp));
  agent(*b, serving(vendor_class, {send_only}, with_rmpp));
  ok(send(client, address_of(*b), message(vendor_class, send_only, 1, 1000), by_rmpp));
  EXPECT_EQ(next(client).event.status, 0);
  ok(send(client, address_of(*b), message(vendor_class, send_only, 2, 1 << 20), by_rmpp));
  await("part of the transfer", [&] {
    progress();
    return b->counter("mad_received") > 100;
  });
  EXPECT_EQ(b->counter("rmpp_received"), 1);
}

TEST_P(Agents, FinishATransferOnAServiceLcoreWhileTheApplicationSleeps) {
  constexpr unsigned lcore = 1;
  ASSERT_EQ(rte_service_lcore_add(lcore), 0);
  plug("ipv4");
  rdmadev_mad_agent* client = agent(*a, serving(0, {}, with_rmpp));
  rdmadev_mad_agent* server = agent(*b, serving(vendor_class, {send_only}, with_rmpp));
  const Bytes sent = message(vendor_class, send_only, 1, 4 << 20);
  ok(send(client, address_of(*b), sent, by_rmpp));
  // Reading a counter steps no agent.
  await("the transfer", [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
    return a->counter("rmpp_sent") == 1;
  });
  rdmadev_mad_event event{};
  ASSERT_EQ(rdmadev_mad_poll(server, &event, 1), 1);
  EXPECT_TRUE(same_data(bytes_of(event.message), sent));
  rdmadev_mad_free(event.message);

  b.reset();
  a.reset();
  EXPECT_EQ(rte_service_lcore_stop(lcore), 0);
  rte_eal_wait_lcore(lcore);
  EXPECT_EQ(rte_service_lcore_del(lcore), 0);
}

using Mlx5Agents = Ports;

// Each registration fails in turn: those of the agent's start, and then those of a send.
TEST_F(Mlx5Agents, SendNothingWhenMemoryCannotBeRegistered) {
  const Bytes sent = message(vendor_class, send_only, 1, 4 << 20);
  const rdmadev_mad_agent_attr attr = serving(vendor_class, {send_only}, with_rmpp);
  for (int nth = 1; nth < 20; ++nth) {
    b.reset();
    a.reset();
    a.emplace("emu_mlx5", "link=ib,fail=create_mkey:" + std::to_string(nth));
    b.emplace("emu_mlx5", "link=ib");
    await_link(*a, *b);
    rdmadev_mad_agent* client = nullptr;
    if (rdmadev_mad_register(a->device, &attr, &client) != 0) {
      ok(rdmadev_mad_register(a->device, &attr, &client));
      continue;
    }
    rdmadev_mad_agent* server = agent(*b, attr);
    EXPECT_TRUE(refused(send(client, address_of(*b), sent, by_rmpp), EIO, "CREATE_MKEY"));
    progress();
    EXPECT_EQ(a->counter("mad_sent"), 0);
    ok(send(client, address_of(*b), sent, by_rmpp));
    EXPECT_TRUE(same_data(next(server).bytes, sent));
    return;
  }
  FAIL() << "no send needed a registration";
}

INSTANTIATE_TEST_SUITE_P(, Agents, testing::ValuesIn(mad_families), family_name);
INSTANTIATE_TEST_SUITE_P(, AgentsOnInfiniBand, testing::ValuesIn(infiniband_families), family_name);

}  // namespace
}  // namespace rdmadev::test
