// Our driver against Linux's, in a guest: interop ADDRESS PEER_IBDEV PEER_MAC clean|lossy
#include <gtest/gtest.h>
#include <rte_eal.h>

#include <array>

#include "test/interop/peer.hpp"

interop::Testbed& interop::testbed() {
  static Testbed instance;
  return instance;
}

int main(int argc, char** argv) try {
  using namespace interop;
  testing::InitGoogleTest(&argc, argv);
  if (argc != 5) {
    throw std::invalid_argument("usage: interop ADDRESS PEER_IBDEV PEER_MAC clean|lossy");
  }
  std::array<std::string, 3> words{"--no-pci", "--in-memory", "--no-telemetry"};
  std::array eal{argv[0], words[0].data(), words[1].data(), words[2].data()};
  if (rte_eal_init(eal.size(), eal.data()) < 0) {
    return 1;
  }
  const std::string spec = std::string{argv[1]} + ",mtu=4200,ip=" + our_ipv4 + ",ip=" + our_ipv6;
  testbed() = {open_our_device(spec, argv[3]), open_linux_device(argv[2]),
               std::string_view{argv[2]}.starts_with("rxe"), std::string_view{argv[4]} == "lossy"};
  const int status = RUN_ALL_TESTS();
  testbed() = {};
  rte_eal_cleanup();
  return status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "interop: %s\n", error.what());
  return 1;
}
