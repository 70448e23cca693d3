// Our IP host and connection manager against Linux's, through unmodified programs.
// test_linux_cm.py runs this in a guest, where we have HCA0 and Linux has HCA1.
#include <rdmadev_mad.h>
#include <rte_eal.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "test/cm/rping.hpp"

namespace rdmadev::test {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : throw std::runtime_error(std::string{name} + " is not set");
}

std::string from_linux_port(const std::string& file) {
  std::string word;
  std::ifstream("/sys/class/infiniband/" + variable("HCA1_IBDEV") + "/ports/1/" + file) >> word;
  return word;
}

// A shell command, which runs beside the test.
class Program {
 public:
  Program(const Host& host, std::string command) : host_(host) {
    std::string shell = "sh";
    std::string option = "-ec";
    const std::array<char*, 4> words{shell.data(), option.data(), command.data(), nullptr};
    ok(-posix_spawnp(&pid_, words[0], nullptr, nullptr, words.data(), environ));
  }
  Program(const Program&) = delete;
  ~Program() {
    if (pid_ != 0) {
      kill(pid_, SIGKILL);
      waitpid(pid_, nullptr, 0);
    }
  }

  int exit_status() {
    int status = 0;
    await("a program's end", [&] {
      rdmadev_progress(host_.device);
      return waitpid(pid_, &status, WNOHANG) == pid_;
    });
    pid_ = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

 private:
  const Host& host_;
  pid_t pid_ = 0;
};

// One device for a whole suite, since an emulated CPU takes long to open it.
template <const char* Keys>
class OnCard : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    station = std::make_unique<Station>(variable("HCA0") + Keys);
    host = std::make_unique<Host>(station->device);
    await("an active port", [] {
      rdmadev_progress(station->device);
      return station->port().state == RDMADEV_PORT_ACTIVE;
    });
  }
  static void TearDownTestSuite() { station.reset(); }

  static int run(const std::string& command) { return Program{*host, command}.exit_status(); }

  // Linux refuses until its program listens.
  static std::pair<std::unique_ptr<End>, rdmadev_cm_event> connect(
      const Address& server, rdmadev_qp_type type = RDMADEV_QPT_RC) {
    const uint32_t space = type == RDMADEV_QPT_UD ? RDMADEV_CM_PS_UDP : RDMADEV_CM_PS_TCP;
    std::unique_ptr<End> end;
    rdmadev_cm_event event{};
    await("a listener", [&] {
      std::this_thread::sleep_for(std::chrono::milliseconds{300});
      end = std::make_unique<End>(*host, host->resolve(server, space), type);
      end->attach();
      ok(rdmadev_cm_connect(end->id, nullptr));
      event = host->next_event();
      return event.type == RDMADEV_CM_EVENT_ESTABLISHED;
    });
    return {std::move(end), event};
  }

  static std::unique_ptr<End> accept(rdmadev_cm_id* request) {
    auto end = std::make_unique<End>(*host, request);
    end->attach();
    ok(rdmadev_cm_accept(end->id, nullptr));
    host->expect(RDMADEV_CM_EVENT_ESTABLISHED);
    return end;
  }

  static rdmadev_cm_id* await_request(rdmadev_cm_id* listener) {
    rdmadev_cm_id* request = host->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id;
    ok(rdmadev_cm_destroy_id(listener));
    return request;
  }

  static void hang_up(End& end) {
    ok(rdmadev_cm_disconnect(end.id));
    EXPECT_EQ(host->expect(RDMADEV_CM_EVENT_DISCONNECTED).status, 0);
  }
  static void answer_hang_up(End& end) {
    EXPECT_EQ(host->expect(RDMADEV_CM_EVENT_DISCONNECTED).status, 0);
    ok(rdmadev_cm_disconnect(end.id));
  }

  static void serve_rping(
      const std::string& own_ip, const std::function<void()>& before_accepting = [] {}) {
    rdmadev_cm_id* listener = host->listen({"::", rping::port});
    Program client{*host, "exec $RPING -c" + rping::options + own_ip};
    rdmadev_cm_id* request = await_request(listener);
    EXPECT_EQ(Address{info_of(request).local}.ip(), own_ip);
    before_accepting();
    const auto end = accept(request);
    for (unsigned ping = 0; ping < rping::count; ++ping) {
      EXPECT_TRUE(rping::echo(*end).starts_with("rdma-ping-" + std::to_string(ping) + ": "));
    }
    answer_hang_up(*end);
    EXPECT_EQ(client.exit_status(), 0);
  }

  static void call_rping(const std::string& linux_ip) {
    Program server{*host, "exec $RPING -s" + rping::options + linux_ip};
    const auto end = connect({linux_ip, rping::port}).first;
    for (unsigned ping = 0; ping < rping::count; ++ping) {
      const std::string text = random_text(rping::size - 1);
      EXPECT_EQ(rping::ask(*end, text), text);
    }
    hang_up(*end);
    EXPECT_EQ(server.exit_status(), 0);
  }

  static inline std::unique_ptr<Station> station;
  static inline std::unique_ptr<Host> host;
};

constexpr char plain_keys[] = ",ip=192.0.2.1/24,ip=2001:db8::1/64,gateway=192.0.2.2";
using Ethernet = OnCard<plain_keys>;

TEST_F(Ethernet, LinuxPingsUs) {
  // A guest may take seconds over a packet, so these count answers and not losses.
  EXPECT_EQ(run("ping -q -A -c 3 -w 30 -s 1400 192.0.2.1"), 0);
  EXPECT_EQ(run("ping -q -A -c 3 -w 30 -s 1400 2001:db8::1"), 0);
  EXPECT_EQ(run("ping -q -c 1 -w 1 192.0.2.3"), 1);
}

TEST_F(Ethernet, RpingConnectsToUs) {
  for (const char* ip : {"192.0.2.1", "2001:db8::1"}) {
    ASSERT_EQ(run("ip neighbour flush dev $HCA1_NETDEV"), 0);
    serve_rping(ip);
  }
}

TEST_F(Ethernet, WeConnectToRping) {
  call_rping("192.0.2.2");
  call_rping("2001:db8::2");
}

TEST_F(Ethernet, WeConnectThroughAGateway) {
  ASSERT_EQ(run("ip address add 198.51.100.2/32 dev $HCA1_NETDEV"), 0);
  call_rping("198.51.100.2");
}

TEST_F(Ethernet, LinuxTakesOurMraAndWaits) {
  const std::string before = from_linux_port("cm_rx_msgs/mra");
  serve_rping("192.0.2.1", [&] {
    await("an MRA", [&] {
      rdmadev_progress(host->device);
      return from_linux_port("cm_rx_msgs/mra") != before;
    });
  });
}

TEST_F(Ethernet, EachUnderstandsTheOthersRejects) {
  const std::string rejected = "rping -c -a 192.0.2.1 2>&1 | grep 'REJECTED, error ";
  EXPECT_EQ(run(rejected + "8$'"), 0);

  rdmadev_cm_id* listener = host->listen({"0.0.0.0", rping::port});
  Program client{*host, rejected + "28$'"};
  const End request{*host, await_request(listener)};
  ok(rdmadev_cm_reject(request.id, "no", 2));
  EXPECT_EQ(client.exit_status(), 0);

  End caller{*host, host->resolve({"192.0.2.2", 9})};
  caller.attach();
  ok(rdmadev_cm_connect(caller.id, nullptr));
  EXPECT_EQ(host->expect(RDMADEV_CM_EVENT_REJECTED).status, RDMADEV_CM_REJECT_NO_LISTENER);
}

constexpr uint16_t udaddy_port = 7174;
constexpr size_t grh_size = 40;
constexpr size_t udaddy_size = 100;

void send_datagram(End& end, uint32_t qpn, uint32_t qkey) {
  const rdmadev_path path = info_of(end.id).path;
  rdmadev_send_wr request{.opcode = RDMADEV_WR_SEND_WITH_IMM,
                          .imm_data = rdmadev_qp_num(end.qp),
                          .wr = {.ud = {nullptr, qpn, qkey}}};
  ok(rdmadev_create_ah(end.host.pd, &path, &request.wr.ud.ah));
  end.send(random_text(udaddy_size), request);
}

TEST_F(Ethernet, WeFindUdaddysQp) {
  Program server{*host, "exec udaddy -C 1 -b 192.0.2.2"};
  const auto [end, event] = connect({"192.0.2.2", udaddy_port}, RDMADEV_QPT_UD);
  send_datagram(*end, event.qp_num, event.qkey);
  EXPECT_EQ(end->receive().size(), grh_size + udaddy_size);
  EXPECT_EQ(end->last_received.imm_data, event.qp_num);
  EXPECT_EQ(server.exit_status(), 0);
}

TEST_F(Ethernet, UdaddyFindsOurQp) {
  rdmadev_cm_id* listener = host->listen({"0.0.0.0", udaddy_port}, 0, RDMADEV_CM_PS_UDP);
  Program client{*host, "exec udaddy -C 1 -s 192.0.2.1"};
  End end{*host, await_request(listener), RDMADEV_QPT_UD};
  end.attach();
  ok(rdmadev_cm_accept(end.id, nullptr));
  EXPECT_EQ(end.receive().size(), grh_size + udaddy_size);
  send_datagram(end, end.last_received.imm_data, RDMADEV_CM_UDP_QKEY);
  EXPECT_EQ(client.exit_status(), 0);
}

constexpr char vlan_keys[] = ",ip=203.0.113.1/24,vlan=7";
using Vlan = OnCard<vlan_keys>;

TEST_F(Vlan, CarriesPingsAndRpingBothWays) {
  ASSERT_EQ(run("ip link add link $HCA1_NETDEV name vlan7 up type vlan id 7;"
                "ip address add 203.0.113.2/24 dev vlan7;"
                "ping -q -c 1 -w 30 203.0.113.1"),
            0);
  serve_rping("203.0.113.1");
  call_rping("203.0.113.2");
}

// With no IPoIB, Linux's programs must name ports by GID. ucmatose can, and its client sends back
// the message that it got.
constexpr char no_keys[] = "";
using InfiniBand = OnCard<no_keys>;
constexpr uint16_t ucmatose_port = 7471;
constexpr size_t ucmatose_size = 5000;
constexpr const char* ucmatose = "exec ucmatose -f gid -C 1 -S 5000 ";

TEST_F(InfiniBand, WeConnectToUcmatose) {
  const std::string peer = from_linux_port("gids/0");
  Program server{*host, ucmatose + ("-b " + peer)};
  const auto end = connect({peer, ucmatose_port}).first;
  EXPECT_EQ(end->receive().size(), ucmatose_size);
  end->send(random_text(ucmatose_size));
  answer_hang_up(*end);
  EXPECT_EQ(server.exit_status(), 0);
}

TEST_F(InfiniBand, TheSaGivesThePathToLinux) {
  rdmadev_gid peer{};
  inet_pton(AF_INET6, from_linux_port("gids/0").c_str(), peer.raw);
  rdmadev_sa_path found{.size = sizeof found};
  ok(rdmadev_sa_get_path(host->device, &peer, 30'000, &found));
  EXPECT_EQ(found.path.dlid, std::stoi(from_linux_port("lid"), nullptr, 16));
  EXPECT_GE(found.path_mtu, 2048);
}

TEST_F(InfiniBand, AGidThatTheSubnetLacksIsAnAddressError) {
  rdmadev_cm_id* id = host->create_id();
  ok(rdmadev_cm_resolve(id, Address{"fe80::1234", ucmatose_port}.get(), 30'000));
  const int status = host->expect(RDMADEV_CM_EVENT_ADDR_ERROR).status;
  EXPECT_LT(status, 0);
  EXPECT_NE(status, -ETIMEDOUT);
}

TEST_F(InfiniBand, UcmatoseConnectsToUs) {
  rdmadev_gid own{};
  ok(rdmadev_query_gid(host->device, 0, &own));
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(AF_INET6, own.raw, text.data(), text.size());
  rdmadev_cm_id* listener = host->listen({text.data(), ucmatose_port});
  Program client{*host, ucmatose + ("-b " + from_linux_port("gids/0")) + " -s " + text.data()};
  const auto end = accept(await_request(listener));
  const std::string message = random_text(ucmatose_size);
  end->send(message);
  EXPECT_EQ(end->receive(), message);
  hang_up(*end);
  EXPECT_EQ(client.exit_status(), 0);
}

}  // namespace
}  // namespace rdmadev::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (rte_eal_init(argc, argv) < 0) {
    return 1;
  }
  const int status = RUN_ALL_TESTS();
  rte_eal_cleanup();
  return status;
}
