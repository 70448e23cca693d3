// Which agent gets a single MAD, and how a request waits.
#include "test/mad/bench.hpp"

namespace rdmadev::test {
namespace {

class Routing : public testing::Test, public Bench {};

TEST_F(Routing, ARequestGoesToTheAgentOfItsClassVersionMethodAndOui) {
  std::vector<rdmadev_mad_agent_attr> attrs(5, serving(vendor_class, {get}));
  attrs[1].mgmt_class += 1;
  attrs[2].class_version = 2;
  attrs[3] = serving(vendor_class, {0x7f});
  attrs[4].oui += 1;
  std::vector<mad::AgentId> agents;
  for (const auto& attr : attrs) {
    agents.push_back(add(attr));
    EXPECT_TRUE(fails_with(try_add(attr), EADDRINUSE));
  }
  const Bytes request = message(vendor_class, get, 1);
  for (const Bytes& mad : {request, with(request, at::mgmt_class, vendor_class + 1),
                           with(request, at::class_version, 2), with(request, at::method, 0x7f),
                           with(request, at::oui, test_oui + 1)}) {
    EXPECT_TRUE(take(mad).empty());
  }
  EXPECT_TRUE(std::ranges::equal(heard, agents, {}, &Heard::agent));

  dispatcher.remove_agent(agents[0], now);
  EXPECT_TRUE(try_add(attrs[0]));
}

TEST_F(Routing, AnImpossibleAgentIsRefused) {
  auto without_oui = serving(vendor_class, {get});
  without_oui.oui = 0;
  EXPECT_TRUE(fails_with(try_add(without_oui), EINVAL, "OUI"));
  EXPECT_TRUE(fails_with(try_add(serving(0, {get})), EINVAL, "needs a class"));
  EXPECT_TRUE(
      fails_with(try_add(serving(plain_class, {}, RDMADEV_MAD_AGENT_RMPP)), EINVAL, "RMPP"));
  EXPECT_TRUE(fails_with(try_add(serving(plain_class, {}, 2)), EINVAL, "flags"));
}

TEST_F(Routing, AGetOrSetThatNobodyServesIsRefusedAndTheRestIsDropped) {
  add(serving(plain_class, {get}));
  const Bytes request = message(plain_class, set, 9, 232);
  EXPECT_EQ(only(take(request)), with(with(request, at::method, get_response), at::status, 0x0c));
  EXPECT_EQ(field(only(take(with(request, at::class_version, 2))), at::status), 0x04);
  EXPECT_EQ(field(only(take(with(request, at::mgmt_class, 0x0c))), at::status), 0x0c);
  EXPECT_TRUE(take(with(request, at::method, send_only)).empty());
  EXPECT_TRUE(take(with(request, at::method, get_response)).empty());
  EXPECT_TRUE(take(with(request, at::base_version, 2)).empty());
  EXPECT_TRUE(heard.empty());
}

TEST_F(Routing, AResponseMustMatchTheTransactionClassAndPeer) {
  const mad::AgentId one = add(serving(0, {}));
  const mad::AgentId other = add(serving(0, {}));
  const Bytes request = message(plain_class, get, 5);
  const Bytes for_one = with(only(send(request, {one, 1, 1s})), at::method, get_response);
  const Bytes for_other = with(only(send(request, {other, 2, 1s})), at::method, get_response);
  take(with(for_other, at::low_transaction, 6));
  take(with(for_other, at::mgmt_class, plain_class + 1));
  take(for_other, peer_lid + 1);
  EXPECT_TRUE(heard.empty());
  for (const Bytes* response : {&for_other, &for_other, &for_one}) {
    take(*response);
  }
  pass(1h);
  EXPECT_TRUE(std::ranges::equal(heard, std::array{other, one}, {}, &Heard::agent));
  EXPECT_EQ(dispatcher.counters().unmatched, 4);
}

TEST_F(Routing, ARequestIsRepeatedAtEachTimeoutAndThenEnds) {
  const Bytes sent = only(send(message(plain_class, get, 5), {add(serving(0, {})), 1, 100ms, 2}));
  for (int retry = 0; retry < 2; ++retry) {
    EXPECT_TRUE(pass(99ms).empty());
    EXPECT_EQ(only(pass(1ms)), sent);
  }
  pass(99ms);
  EXPECT_TRUE(heard.empty());
  EXPECT_TRUE(pass(1ms).empty());
  take(with(sent, at::method, get_response));
  ASSERT_EQ(heard.size(), 1);
  EXPECT_EQ(heard[0].code, ETIMEDOUT);
}

TEST_F(Routing, ADeadChannelEndsEverySend) {
  const mad::AgentId agent = add(serving(0, {}));
  send(message(plain_class, get, 5), {agent, 1, 1s});
  dispatcher.fail(Error{EIO});
  pass(0s);
  ASSERT_EQ(heard.size(), 1);
  EXPECT_EQ(heard[0].code, EIO);
  EXPECT_TRUE(fails_with(dispatcher.send({.ticket = {agent}}, now), EIO));
}

}  // namespace
}  // namespace rdmadev::test
