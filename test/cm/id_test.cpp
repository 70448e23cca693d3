// Which IDs may share a port, and calls that an ID refuses.
#include "test/cm/connections.hpp"

namespace rdmadev::test {
namespace {

TEST_P(Connections, APortHasOneOwnerForEachAddress) {
  plug();
  const auto bind = [&](const std::string& ip, uint16_t number, bool ipv6_only = false) {
    rdmadev_cm_id* id = near->create_id();
    ok(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_IPV6_ONLY, ipv6_only));
    return rdmadev_cm_bind(id, Address{ip, number}.get());
  };
  ok(bind("192.0.2.1", 1));
  ok(bind("2001:db8::1", 1));
  EXPECT_TRUE(refused(bind("0.0.0.0", 1), EADDRINUSE, "port 1"));
  ok(bind("0.0.0.0", 2));
  EXPECT_TRUE(refused(bind("::", 2), EADDRINUSE, "port 2"));
  ok(bind("::", 2, true));
  EXPECT_TRUE(refused(bind("192.0.2.2", 3), EADDRNOTAVAIL, "192.0.2.2 is not an address"));
  near->listen({"0.0.0.0", 2}, 0, RDMADEV_CM_PS_UDP);
  ok(rdmadev_cm_destroy_id(near->listen({"::", 4})));
  ok(bind("::", 4));
}

TEST_P(Connections, IdsThatReuseAnAddressShareItUntilOneListens) {
  plug();
  const auto reusing_id = [&] {
    rdmadev_cm_id* id = near->create_id();
    ok(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_REUSE_ADDRESS, 1));
    return id;
  };
  const Address shared{"192.0.2.1", port};
  rdmadev_cm_id* const first = reusing_id();
  rdmadev_cm_id* const second = reusing_id();
  ok(rdmadev_cm_bind(first, shared.get()));
  ok(rdmadev_cm_bind(second, shared.get()));
  EXPECT_EQ(rdmadev_cm_bind(near->create_id(), shared.get()), -EADDRINUSE);
  EXPECT_EQ(rdmadev_cm_listen(first, 0), -EADDRINUSE);
  ok(rdmadev_cm_destroy_id(second));
  ok(rdmadev_cm_listen(first, 0));
  EXPECT_EQ(rdmadev_cm_bind(reusing_id(), shared.get()), -EADDRINUSE);
}

TEST_P(Connections, MistakesAreNamedAndLeaveTheIdUsable) {
  plug();
  far->listen({"0.0.0.0", port});
  client = std::make_unique<End>(*near, near->create_id());
  rdmadev_cm_id* id = client->id;
  const sockaddr unix_socket{.sa_family = AF_UNIX};
  EXPECT_TRUE(refused(rdmadev_cm_bind(id, &unix_socket), EAFNOSUPPORT, "AF_INET"));
  EXPECT_TRUE(refused(rdmadev_cm_connect(id, nullptr), EINVAL, "ROUTE_RESOLVED"));
  EXPECT_TRUE(refused(rdmadev_cm_connect(nullptr, nullptr), EINVAL, "NULL"));
  EXPECT_TRUE(refused(rdmadev_cm_accept(id, nullptr), EINVAL, "no request"));
  EXPECT_TRUE(refused(rdmadev_cm_disconnect(id), ENOTCONN, "not been connected"));
  EXPECT_TRUE(refused(rdmadev_cm_listen(id, 65537), EINVAL, "backlog"));
  EXPECT_TRUE(
      refused(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_ACK_TIMEOUT, 32), EINVAL, "0 to 31"));
  EXPECT_TRUE(refused(rdmadev_cm_set_option(id, 99, 0), EOPNOTSUPP, "option 99"));
  EXPECT_TRUE(refused(rdmadev_cm_resolve(id, Address{"2001:db9::7", port}.get(), 1), ENETUNREACH,
                      "gateway="));

  ok(rdmadev_cm_resolve(id, Address{"192.0.2.2", port}.get(), 30'000));
  near->expect(RDMADEV_CM_EVENT_ROUTE_RESOLVED);
  EXPECT_TRUE(refused(rdmadev_cm_connect(id, nullptr), EINVAL, "no QP attached"));
  client->attach();
  const std::string too_long(RDMADEV_CM_MAX_CONNECT_DATA + 1, 'x');
  rdmadev_cm_param param = offering(too_long);
  EXPECT_TRUE(refused(rdmadev_cm_connect(id, &param), EINVAL, "from 0 to 56"));
  param = offering("");
  param.initiator_depth = 254;
  EXPECT_TRUE(refused(rdmadev_cm_connect(id, &param), EINVAL, "initiator_depth"));
  ok(rdmadev_cm_connect(id, nullptr));
  accept(*far);
  near->expect(RDMADEV_CM_EVENT_ESTABLISHED);
}

}  // namespace
}  // namespace rdmadev::test
