// The rules of rdmadev_counters.h and rdmadev_list.h. test_counters.py checks what is counted.
#include <rdmadev_counters.h>
#include <rdmadev_list.h>

#include <map>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

using Values = std::map<std::string, uint64_t>;

template <class Owner>
Values values_of(Owner* owner, int (*read)(Owner*, rdmadev_counter*, uint32_t*)) {
  uint32_t count = 0;
  ok(read(owner, nullptr, &count));
  std::vector<rdmadev_counter> counters(count);
  ok(read(owner, counters.data(), &count));
  Values values;
  for (const rdmadev_counter& counter : counters) {
    EXPECT_TRUE(values.emplace(counter.name, counter.value).second) << counter.name;
  }
  return values;
}

Values port_values() { return values_of(target.device, rdmadev_port_counters); }

using Counters = Verbs;

TEST_F(Counters, AShortListIsNotOverrun) {
  std::array<rdmadev_counter, 2> counters{};
  uint32_t count = 1;
  ok(rdmadev_port_counters(target.device, counters.data(), &count));
  EXPECT_EQ(count, port_values().size());
  EXPECT_STRNE(counters[0].name, "");
  EXPECT_STREQ(counters[1].name, "");
  EXPECT_TRUE(fails_with(rdmadev_port_counters(target.device, nullptr, &count), -EINVAL));
}

TEST_F(Counters, AQpThatIsRunningCountsFromWhenItIsAsked) {
  const Pair pair = connect();
  const Request empty_write = write({}, buffer(8).remote());
  ASSERT_EQ(pair.a.run(empty_write), success);
  uint32_t count = 0;
  EXPECT_TRUE(fails_with(rdmadev_qp_counters(pair.b.qp, nullptr, &count), -ENODATA));
  const uint64_t before = port_values().at("rx_write_requests");

  ok(rdmadev_enable_qp_counters(pair.b.qp));
  ASSERT_EQ(pair.a.run(empty_write), success);
  EXPECT_EQ(values_of(pair.b.qp, rdmadev_qp_counters).at("rx_write_requests"), 1U);
  EXPECT_EQ(port_values().at("rx_write_requests"), before + 1);
}

TEST_F(Counters, SetsRunOutAndComeBack) {
  const Plan small{.cap = {1, 1, 1, 1}, .cq = make_cq()};
  const Qp first = make_qp(small);
  ok(rdmadev_enable_qp_counters(first.qp));
  Qp last;
  int status = 0;
  for (int made = 0; status == 0 && made < 256; ++made) {
    last = make_qp(small);
    status = rdmadev_enable_qp_counters(last.qp);
  }
  EXPECT_TRUE(fails_with(status, -ENOMEM));
  ok(destroy(first.qp));
  EXPECT_EQ(rdmadev_enable_qp_counters(last.qp), 0);
}

TEST_F(Counters, AddedOnesAreSummedAndOutliveTheirRemoval) {
  const char* const name = "requests";
  const char* const bad_name = "\"quoted\"";
  uint64_t one = 0;
  uint64_t other = 0;
  EXPECT_TRUE(fails_with(rdmadev_add_counters(target.device, &bad_name, &one, 1), -EINVAL));
  ok(rdmadev_add_counters(target.device, &name, &one, 1));
  ok(rdmadev_add_counters(target.device, &name, &other, 1));
  rdmadev_count(&one, 2);
  rdmadev_count(&other, 3);
  ok(rdmadev_remove_counters(target.device, &one));
  rdmadev_count(&one, 100);
  EXPECT_EQ(port_values().at(name), 5U);
  ok(rdmadev_remove_counters(target.device, &other));
  EXPECT_TRUE(fails_with(rdmadev_remove_counters(target.device, &other), -ENOENT));
}

TEST(Listing, HasTheEmulators) {
  uint32_t count = 0;
  ok(rdmadev_list(nullptr, &count));
  std::vector<rdmadev_listing> devices(count);
  ok(rdmadev_list(devices.data(), &count));
  EXPECT_TRUE(std::ranges::any_of(devices, [](const rdmadev_listing& device) {
    return std::string_view{device.name} == "emu_mlx5" && std::string_view{device.driver} == "mlx5";
  }));
  EXPECT_TRUE(fails_with(rdmadev_list(nullptr, &count), -EINVAL));
}

}  // namespace
}  // namespace conformance
