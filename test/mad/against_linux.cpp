// Our RMPP against the kernel's, in a guest: against-linux SPEC IBDEV PEER [GID_INDEX]
// The peer is Linux's LID, or its IPv6 address and where that lies in its GID table.
#include <fmt/core.h>

#include <thread>

#include "apps/common/device.hpp"
#include "apps/common/eal.hpp"
#include "test/mad/umad_peer.hpp"
#include "test/net/station.hpp"

namespace rdmadev::test {
namespace {

constexpr uint32_t many_retries = 1000;
constexpr std::chrono::seconds patience{240};

struct Testbed {
  const app::Device* ours;
  const char* linux_device;
  rdmadev_mad_address linux_address;
  uint8_t gid_index;
} testbed;

class Linux : public testing::Test {
 protected:
  ~Linux() override { leave(); }

  void join(uint8_t wanted) {
    leave();
    mgmt_class = wanted;
    const rdmadev_mad_agent_attr attr = serving(wanted, {get, send_only}, RDMADEV_MAD_AGENT_RMPP);
    ok(rdmadev_mad_register(testbed.ours->handle(), &attr, &agent));
    kernel.join(wanted);
  }

  void leave() {
    if (agent != nullptr) {
      rdmadev_mad_unregister(agent);
    }
  }

  // The active flag is how libibumad is asked for RMPP.
  Bytes transfer(uint8_t method, size_t size, uint64_t transaction = ++transactions) const {
    return with(message(mgmt_class, method, transaction, size), at::rmpp_flags, 1);
  }

  void we_send(const Bytes& bytes, uint32_t timeout_ms, uint32_t flags = RDMADEV_MAD_SEND_RMPP) {
    const iovec whole{const_cast<uint8_t*>(bytes.data()), bytes.size()};
    const rdmadev_mad_send_attr attr{.size = sizeof attr,
                                     .flags = flags,
                                     .to = testbed.linux_address,
                                     .iov = &whole,
                                     .iov_count = 1,
                                     .timeout_ms = timeout_ms,
                                     .retries = many_retries};
    ok(rdmadev_mad_send(agent, &attr));
  }

  // Empty for the end of a send that has no response.
  Bytes we_receive() {
    rdmadev_mad_event event{};
    await("our event", [&] { return rdmadev_mad_poll(agent, &event, 1) == 1; }, patience);
    EXPECT_EQ(event.status, 0) << "RMPP status " << +event.rmpp_status;
    Bytes bytes = event.message != nullptr ? bytes_of(event.message) : Bytes{};
    rdmadev_mad_free(event.message);
    return bytes;
  }

  // It is cancelled otherwise.
  bool our_send_ends_within(std::chrono::seconds time) {
    const auto deadline = std::chrono::steady_clock::now() + time;
    rdmadev_mad_event event{};
    await("the end of our send", [&] {
      if (std::chrono::steady_clock::now() > deadline) {
        (void)rdmadev_mad_cancel(agent, 0);  // it may just have ended
      }
      return rdmadev_mad_poll(agent, &event, 1) == 1;
    });
    EXPECT_TRUE(event.status == 0 || event.status == -ECANCELED) << event.status;
    return event.status == 0;
  }

  Bytes linux_receives() {
    std::optional<Bytes> bytes;
    await("Linux's message", [&] {
      rdmadev_progress(testbed.ours->handle());
      return (bytes = kernel.receive()).has_value();
    });
    return bytes.value_or(Bytes{});
  }

  void to_linux(size_t size) {
    const Bytes ours = transfer(send_only, size);
    we_send(ours, 0);
    EXPECT_EQ(we_receive(), Bytes{});
    EXPECT_TRUE(same_data(linux_receives(), ours));
  }

  void from_linux(size_t size) {
    // It resends after 2 s. Given a shorter timeout, Linux 6.1 resends only the first segment.
    const Bytes theirs = transfer(send_only, size);
    kernel.send(theirs, 0, many_retries);
    EXPECT_TRUE(same_data(we_receive(), theirs));
  }

  static inline uint32_t transactions = 0;
  UmadPeer kernel{testbed.linux_device, testbed.gid_index, testbed.ours->path()};
  rdmadev_mad_agent* agent = nullptr;
  uint8_t mgmt_class = 0;
};

TEST_F(Linux, ExchangesSmallTransfersWithEachLengthOfHeader) {
  for (const uint8_t each_class : {vendor_class, sa_class, device_class}) {
    join(each_class);
    const size_t segment = RDMADEV_MAD_SIZE - rdmadev_mad_header_size(mgmt_class);
    for (const size_t size : {0UL, 1UL, segment, segment + 1, 65 * segment}) {
      SCOPED_TRACE(testing::Message() << "class " << +mgmt_class << ", " << size << " bytes");
      to_linux(size);
      from_linux(size);
    }
  }
}

TEST_F(Linux, Receives4MiB) {
  join(vendor_class);
  to_linux(4 << 20);
}

TEST_F(Linux, Sends4MiB) {
  join(vendor_class);
  // Otherwise Linux would wait in its send for our MAC, while nobody polls our device.
  to_linux(0);
  from_linux(4 << 20);
}

TEST_F(Linux, AnswersATransferWithATransfer) {
  join(vendor_class);
  const Bytes request = transfer(get, 3000);
  we_send(request, 2000);
  const Bytes asked = linux_receives();
  ASSERT_TRUE(same_data(asked, request));
  const Bytes response = transfer(get_response, 4000, field(asked, at::transaction));
  kernel.send(response, 0, many_retries);
  EXPECT_TRUE(same_data(we_receive(), response));
}

TEST_F(Linux, TakesOurTransferAsTheAnswerToItsOwn) {
  join(vendor_class);
  // Linux ignores a response that it has whole, so a last ACK that is lost never comes again.
  bool acknowledged = false;
  for (int exchange = 0; exchange < 4 && !acknowledged; ++exchange) {
    const Bytes request = transfer(get, 3000);
    kernel.send(request, 30'000, many_retries);
    const Bytes asked = we_receive();
    ASSERT_TRUE(same_data(asked, request));
    const Bytes response = transfer(get_response, 4000, field(asked, at::transaction));
    we_send(response, 0);
    EXPECT_TRUE(same_data(linux_receives(), response));
    acknowledged = our_send_ends_within(std::chrono::seconds{2});
  }
  EXPECT_TRUE(acknowledged);
}

TEST_F(Linux, RefusesAMethodThatNobodyServesAsWeDo) {
  join(vendor_class);
  we_send(message(vendor_class, set, ++transactions), 1000, 0);
  const Bytes theirs = we_receive();
  kernel.send(message(vendor_class, set, ++transactions, 216), 1000, many_retries);
  const Bytes ours = linux_receives();
  for (const Bytes* refusal : {&theirs, &ours}) {
    EXPECT_EQ(field(*refusal, at::method), get_response);
    EXPECT_EQ(field(*refusal, at::status), 0x0c);
  }
}

// The last, since it changes the limits. tshark reads the refusals.
TEST_F(Linux, IsStoppedPastOurLimitAndAbortedPastOurTime) {
  join(sa_class);
  rdmadev_device* const device = testbed.ours->handle();
  const auto await_count = [&](const char* counter) {
    await(counter, [&] {
      rdmadev_progress(device);
      return counter_of(device, counter) != 0;
    });
  };
  const auto send_under = [&](uint64_t max_transfer) {
    rdmadev_mad_limits limits{sizeof limits, 1, max_transfer};
    ok(rdmadev_mad_set_limits(device, &limits));
    kernel.send(transfer(send_only, 50'000), 0, 1);
  };
  send_under(1000);
  await_count("rmpp_stops");
  send_under(100'000);
  await_count("rmpp_reassembly_bytes");
  std::this_thread::sleep_for(std::chrono::milliseconds{100});
  await_count("rmpp_aborts");
}

}  // namespace
}  // namespace rdmadev::test

int main(int argc, char** argv) try {
  using namespace rdmadev::test;
  testing::InitGoogleTest(&argc, argv);
  if (argc != 4 && argc != 5) {
    throw std::invalid_argument("usage: against-linux SPEC IBDEV PEER [GID_INDEX]");
  }
  const app::Eal eal({.program = argv[0], .devices = {argv[1]}});
  eal.unpin();
  const app::Device device(argv[1]);
  device.await_link(std::chrono::seconds{60});
  // On a busy machine the guest's kernel may need longer than the usual 40 s.
  rdmadev_mad_limits limits{.size = sizeof limits, .transfer_timeout_ms = 600'000};
  ok(rdmadev_mad_set_limits(device.handle(), &limits));
  testbed = {.ours = &device, .linux_device = argv[2]};
  if (argc == 5) {
    testbed.linux_address.path.dgid = gid(argv[3]);
    testbed.gid_index = std::stoi(argv[4]);
  } else {
    testbed.linux_address.path.dlid = std::stoi(argv[3]);
  }
  const int status = RUN_ALL_TESTS();
  fmt::print("Segments: {} resent, {} duplicate\n",
             counter_of(device.handle(), "rmpp_resent_segments"),
             counter_of(device.handle(), "rmpp_duplicate_segments"));
  return status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "against-linux: %s\n", error.what());
  return 1;
}
