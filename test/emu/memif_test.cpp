// Our memif, against itself and against DPDK's driver.
#include <gmock/gmock.h>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <sys/stat.h>

#include <filesystem>
#include <random>
#include <thread>

#include "lib/emu/link/kernel_interface.hpp"
#include "lib/emu/link/memif/queue.hpp"
#include "test/emu/fake_family.hpp"
#include "test/support/result.hpp"

namespace rdmadev::emu::test {
namespace {

using rdmadev::test::fails_with;
using rdmadev::test::must;

class Memif : public testing::Test {
 protected:
  std::string devargs(const std::string& role, const std::string& name = "net_memif0") const {
    return fmt::format("{},role={},socket={}", name, role, socket_);
  }

  Result<EthdevLinks> open(const std::string& role, uint16_t queues = 1) const {
    return open_ethdev_links(devargs(role), queues);
  }

  static void await(const std::function<bool()>& done) {
    for (const Time deadline = Clock::now() + std::chrono::minutes{1}; !done();) {
      if (Clock::now() > deadline) {
        throw std::runtime_error("the memif is stuck");
      }
      std::this_thread::sleep_for(std::chrono::microseconds{50});
    }
  }

  static bool is_up(const EthdevLinks& end) { return end.queues.front()->carrier(); }

  static void await_link(const EthdevLinks& one, const EthdevLinks& other) {
    await([&] { return is_up(one) + is_up(other) == 2; });
  }

  // Enough turns for several handshakes.
  static bool ever_connects(const EthdevLinks& client, const EthdevLinks& server) {
    bool connected = false;
    for (int turn = 0; turn < 20; ++turn) {
      is_up(server);
      connected = is_up(client) || connected;
    }
    return connected;
  }

  static bool offer(Link& link, const Bytes& frame) {
    std::byte* const room = link.claim();
    if (room != nullptr) {
      std::ranges::copy(frame, room);
      link.commit(frame.size());
    }
    link.flush();
    return room != nullptr;
  }

  // Frames of many sizes, enough to go round the rings.
  static Bytes frame_number(size_t number, size_t largest) {
    return pattern(largest - number * 131 % (largest - 60), number);
  }

  static void expect_frames_cross(Link& from, Link& to, size_t count, size_t largest) {
    size_t sent = 0;
    size_t received = 0;
    await([&] {
      while (sent < count && offer(from, frame_number(sent, largest))) {
        ++sent;
      }
      from.flush();
      for (const Frame frame : to.receive()) {
        EXPECT_TRUE(std::ranges::equal(frame, frame_number(received, largest))) << received;
        ++received;
      }
      return received == count;
    });
  }

  static void expect_traffic(const EthdevLinks& one, const EthdevLinks& other, size_t count = 40) {
    await_link(one, other);
    for (size_t queue = 0; queue < one.queues.size(); ++queue) {
      expect_frames_cross(*one.queues[queue], *other.queues[queue], count, max_frame_size);
      expect_frames_cross(*other.queues[queue], *one.queues[queue], count, max_frame_size);
    }
  }

  std::string socket_ = fmt::format("rdmadev-test-{}-{}", getpid(),
                                    testing::UnitTest::GetInstance()->current_test_info()->name());
};

TEST_F(Memif, EitherEndMayLeaveAndComeBack) {
  const size_t descriptors = open_descriptors().size();
  {
    std::array ends = {must(open("server", 2)), must(open("client", 2))};
    for (const unsigned leaver : {0, 1, 1, 0, 0}) {
      expect_traffic(ends[0], ends[1]);
      ends[leaver] = {};
      EXPECT_FALSE(is_up(ends[leaver ^ 1]));
      EXPECT_TRUE(offer(*ends[leaver ^ 1].queues[0], Bytes(60)));  // and is lost
      ends[leaver] = must(open(leaver == 0 ? "server" : "client", 2));
    }
    expect_traffic(ends[0], ends[1]);
  }
  EXPECT_EQ(open_descriptors().size(), descriptors);
}

TEST_F(Memif, PeersComeAndGoWhileAnotherThreadPolls) {
  const EthdevLinks server = must(open("server", 2));
  const std::jthread echo([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (const Frame frame : server.queues[1]->receive()) {
        offer(*server.queues[1], Bytes(frame.begin(), frame.end()));
      }
      std::this_thread::yield();
    }
  });
  for (int visit = 0; visit < 100; ++visit) {
    const EthdevLinks client = must(open("client,rsize=6", 2));
    await_link(client, server);
    expect_frames_cross(*client.queues[1], *client.queues[1], 1, 1000);
  }
}

TEST_F(Memif, TheLastFramesOfAPeerThatHasLeftAreDelivered) {
  const EthdevLinks server = must(open("server"));
  EthdevLinks client = must(open("client"));
  expect_traffic(client, server);
  for (int count = 0; count < 100; ++count) {
    ASSERT_TRUE(offer(*client.queues[0], Bytes(60)));
  }
  client = {};
  EXPECT_FALSE(is_up(server));
  size_t received = 0;
  while (const size_t count = server.queues[0]->receive().size()) {
    received += count;
  }
  EXPECT_EQ(received, 100);
}

TEST_F(Memif, AFrameMaySpanSeveralBuffers) {
  const EthdevLinks server = must(open("server"));
  expect_traffic(must(open("client,bsize=1000,rsize=4")), server, 300);
}

TEST_F(Memif, OnlyTheRightClientGetsIn) {
  const EthdevLinks server = must(open("server,secret=word,id=1", 2));
  EXPECT_FALSE(ever_connects(must(open("client,id=1", 2)), server));
  EXPECT_FALSE(ever_connects(must(open("client,secret=wore,id=1", 2)), server));
  EXPECT_FALSE(ever_connects(must(open("client,secret=word", 2)), server));
  EXPECT_FALSE(ever_connects(must(open("client,secret=word,id=1", 1)), server));
  EXPECT_FALSE(ever_connects(must(open("client,secret=word,id=1", 3)), server));
  const EthdevLinks client = must(open("client,secret=word,id=1", 2));
  await_link(client, server);
  EXPECT_FALSE(ever_connects(must(open("client,secret=word,id=1", 2)), server));
  expect_traffic(client, server);

  const EthdevLinks neighbour = must(open("server,id=2"));
  expect_traffic(must(open("client,id=2")), neighbour);
}

TEST_F(Memif, MistakesAreNamed) {
  EXPECT_TRUE(fails_with(open("client"), ECONNREFUSED, "role=server first"));
  EXPECT_TRUE(fails_with(open("boss"), EINVAL, "role=boss"));
  EXPECT_TRUE(fails_with(open("server,colour=red"), EINVAL, "colour"));
  EXPECT_TRUE(fails_with(open("server,bsize=0"), EINVAL, "room for a frame"));
  EXPECT_TRUE(fails_with(open("server,bsize=65535,rsize=14", 2), EINVAL, "2 GiB"));
  const EthdevLinks server = must(open("server,bsize=4416"));
  EXPECT_EQ(server.mtu, 4398);
  EXPECT_TRUE(fails_with(open("server"), EADDRINUSE, "id=0"));
}

TEST_F(Memif, ASocketFileOfADeadServerIsReplacedButNoOtherFile) {
  socket_ = testing::TempDir() + socket_;
  ASSERT_EQ(mknod(socket_.c_str(), S_IFREG | S_IRWXU, 0), 0);
  EXPECT_TRUE(fails_with(open("server,socket-abstract=no"), EADDRINUSE, socket_));
  ASSERT_TRUE(std::filesystem::remove(socket_));
  ASSERT_EQ(mknod(socket_.c_str(), S_IFSOCK | S_IRWXU, 0), 0);
  {
    const EthdevLinks server = must(open("server,socket-abstract=no"));
    expect_traffic(must(open("client,socket-abstract=no")), server);
  }
  EXPECT_FALSE(std::filesystem::exists(socket_));
}

TEST_F(Memif, NonsenseInTheRingsStaysInsideTheSharedMemory) {
  const EthdevLinks server = must(open("server"));
  {
    memif::Interface client{
        {.socket = {socket_, true}, .queues = 1, .buffer_size = 2048, .log_ring_size = 3}};
    must(client.open());
    await([&] { return is_up(server) + client.poll() == 2; });
    const auto memory = client.memory_and_generation().first;
    std::mt19937 random{1};
    const auto any = [&]() -> uint32_t { return random() >> random() % 32; };
    size_t frames = 0;
    for (int round = 0; round < 3000; ++round) {
      const memif::Ring& ring =
          memory->rings(round % 2 == 0 ? memif::to_server : memif::to_client)[0];
      ring.slot(any()) = {static_cast<uint16_t>(any() & 1), static_cast<uint16_t>(any() % 4 / 3),
                          any(), any()};
      ring.header->head = ring.header->tail + any() % 64;
      offer(*server.queues[0], Bytes(any() % max_frame_size));
      for (const Frame frame : server.queues[0]->receive()) {
        ASSERT_LE(frame.size(), max_frame_size);
        ++frames;
      }
    }
    EXPECT_GT(frames, 0);
  }
  EXPECT_FALSE(is_up(server));
  server.queues[0]->flush();
  expect_traffic(must(open("client")), server);
}

TEST_F(Memif, ItTakesThePlaceOfAPortThatTheApplicationHasMade) {
  ASSERT_EQ(rte_dev_probe(devargs("server", "net_memif_made").c_str()), 0);
  for (int round = 0; round < 2; ++round) {
    const EthdevLinks server = must(open_ethdev_links("net_memif_made", 1));
    EXPECT_TRUE(fails_with(open_ethdev_links("net_memif_made", 1), EBUSY, "in use"));
    expect_traffic(must(open("client")), server);
  }
}

// The port is never closed, since DPDK's driver cannot do that safely while its peer leaves.
uint16_t start_dpdk_port(const std::string& devargs) {
  const std::string name = devargs.substr(0, devargs.find(','));
  uint16_t port = 0;
  const rte_eth_conf configuration{};
  rte_mempool* const pool = rte_pktmbuf_pool_create(
      name.c_str(), 63, 0, 0, RTE_PKTMBUF_HEADROOM + max_frame_size, SOCKET_ID_ANY);
  if (rte_dev_probe(devargs.c_str()) != 0 ||
      rte_eth_dev_get_port_by_name(name.c_str(), &port) != 0 ||
      rte_eth_dev_configure(port, 1, 1, &configuration) != 0 ||
      rte_eth_rx_queue_setup(port, 0, 512, SOCKET_ID_ANY, nullptr, pool) != 0 ||
      rte_eth_tx_queue_setup(port, 0, 512, SOCKET_ID_ANY, nullptr) != 0 ||
      rte_eth_dev_start(port) != 0) {
    throw std::runtime_error("cannot start " + devargs);
  }
  return port;
}

TEST_F(Memif, DpdksDriverEchoesOurFramesInEitherRole) {
  for (const bool we_serve : {true, false}) {
    socket_ += "+";
    const std::string keys = ",secret=word,id=7,bsize=9280,rsize=8";
    EthdevLinks ours = we_serve ? must(open("server" + keys)) : EthdevLinks{};
    const uint16_t theirs =
        start_dpdk_port(we_serve ? devargs("client" + keys, "net_memif_client")
                                 : devargs("server" + keys, "net_memif_server"));
    if (!we_serve) {
      ours = must(open("client" + keys));
    }
    await([&] {
      rte_eth_link link{};
      return is_up(ours) && rte_eth_link_get_nowait(theirs, &link) == 0 && link.link_status != 0;
    });
    rte_mbuf* echoed = nullptr;
    rte_eth_rx_burst(theirs, 0, &echoed, 1);  // a client offers its buffers as it polls
    ASSERT_TRUE(ours.queues[0]->receive().empty());
    for (size_t number = 0; number < 600; ++number) {
      const Bytes frame = frame_number(number, max_frame_size);
      ASSERT_TRUE(offer(*ours.queues[0], frame));
      ASSERT_EQ(rte_eth_rx_burst(theirs, 0, &echoed, 1), 1);
      ASSERT_EQ(rte_eth_tx_burst(theirs, 0, &echoed, 1), 1);
      const auto frames = ours.queues[0]->receive();
      ASSERT_EQ(frames.size(), 1);
      ASSERT_TRUE(std::ranges::equal(frames[0], frame)) << number;
    }
  }
}

}  // namespace
}  // namespace rdmadev::emu::test
