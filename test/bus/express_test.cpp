// Whether atomic operations reach the root port, on folders that look like those of sysfs.
#include "lib/bus/vfio/express.hpp"

#include <gtest/gtest.h>
#include <linux/pci_regs.h>

#include <fstream>

namespace rdmadev::vfio {
namespace {

struct Bridge {
  unsigned type;
  uint16_t capabilities = PCI_EXP_DEVCAP2_ATOMIC_ROUTE;
  uint16_t control = 0;
  unsigned version = 2;
  std::streamsize readable = PCI_CFG_SPACE_SIZE;
};

// From the root down. The PCI Express capability is the second in each one's list.
std::optional<bool> reach_through(std::initializer_list<Bridge> bridges) {
  constexpr unsigned power_at = 0x40;
  constexpr unsigned express_at = 0x90;
  const std::filesystem::path top = testing::TempDir() + "rdmadev_pci_" + std::to_string(getpid());
  std::filesystem::path folder = top;
  for (const Bridge& bridge : bridges) {
    std::array<uint16_t, PCI_CFG_SPACE_SIZE / 2> words{};
    words[PCI_CAPABILITY_LIST / 2] = power_at;
    words[power_at / 2] = PCI_CAP_ID_PM | express_at << 8;
    words[express_at / 2] = PCI_CAP_ID_EXP;
    words[(express_at + PCI_EXP_FLAGS) / 2] = bridge.version | bridge.type << 4;
    words[(express_at + PCI_EXP_DEVCAP2) / 2] = bridge.capabilities;
    words[(express_at + PCI_EXP_DEVCTL2) / 2] = bridge.control;
    create_directories(folder /= "bridge");
    std::ofstream{folder / "config"}.write(reinterpret_cast<const char*>(words.data()),
                                           bridge.readable);
  }
  create_directories(folder / "card");
  create_directory_symlink(folder / "card", top / "link");
  const std::optional<bool> reach = atomics_reach_root_port(top / "link");
  remove_all(top);
  return reach;
}

constexpr Bridge root{PCI_EXP_TYPE_ROOT_PORT, PCI_EXP_DEVCAP2_ATOMIC_COMP64};
constexpr Bridge upstream{PCI_EXP_TYPE_UPSTREAM};
constexpr Bridge downstream{PCI_EXP_TYPE_DOWNSTREAM};

TEST(AtomicOperations, TheRootPortMustCompleteThemAtTheirSize) {
  EXPECT_EQ(reach_through({root}), true);
  EXPECT_EQ(reach_through({{root.type, PCI_EXP_DEVCAP2_ATOMIC_COMP32}}), false);
  EXPECT_EQ(reach_through({{.type = root.type, .capabilities = root.capabilities, .version = 1}}),
            false);
}

TEST(AtomicOperations, EachSwitchMustPassThemOn) {
  EXPECT_EQ(reach_through({root, upstream, downstream}), true);
  EXPECT_EQ(reach_through({root, {upstream.type, 0}, downstream}), false);
  EXPECT_EQ(reach_through({root, upstream, {downstream.type, 0}}), false);
  EXPECT_EQ(reach_through({root,
                           {.type = upstream.type, .control = PCI_EXP_DEVCTL2_ATOMIC_EGRESS_BLOCK},
                           downstream}),
            false);
}

TEST(AtomicOperations, NothingIsKnownWithoutARootPortThatCanBeRead) {
  EXPECT_EQ(reach_through({}), std::nullopt);
  Bridge hidden = root;
  hidden.readable = PCI_STD_HEADER_SIZEOF;
  EXPECT_EQ(reach_through({hidden}), std::nullopt);
}

}  // namespace
}  // namespace rdmadev::vfio
