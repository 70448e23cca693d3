// What the native library does to the memory of its application and of the kernel, on the card that
// $HCA0 names.
#include <gtest/gtest.h>
#include <rdmadev.h>
#include <rte_eal.h>
#include <rte_malloc.h>
#include <rte_memory.h>

#include <array>
#include <fstream>
#include <map>
#include <sstream>
#include <vector>

namespace {

class Card : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    ASSERT_EQ(rdmadev_open(std::getenv("HCA0"), &device), 0) << rdmadev_error();
    ASSERT_EQ(rdmadev_alloc_pd(device, &pd), 0);
  }
  static void TearDownTestSuite() { EXPECT_EQ(rdmadev_close(device), 0); }

  static inline rdmadev_device* device = nullptr;
  static inline rdmadev_pd* pd = nullptr;
};

// With those on each CPU's own list, which /proc/meminfo leaves out.
long free_pages() {
  std::ifstream zones{"/proc/zoneinfo"};
  long total = 0;
  for (std::string word; zones >> word;) {
    if (long count = 0; (word == "nr_free_pages" || word == "count:") && zones >> count) {
      total += count;
    }
  }
  return total;
}

TEST_F(Card, RegisteringAgainAndAgainTakesNoKernelMemory) {
  // With a new IOVA for each, Linux would keep a page of IOMMU tables for each.
  constexpr long cycles = 1000;
  std::vector<char> buffer(1536 << 10, 1);
  const auto cycle = [&](long count) {
    for (long round = 0; round < count; ++round) {
      rdmadev_mr* mr = nullptr;
      ASSERT_EQ(rdmadev_reg_mr(pd, buffer.data(), buffer.size(), RDMADEV_ACCESS_LOCAL_WRITE, &mr),
                0);
      ASSERT_EQ(rdmadev_dereg_mr(mr), 0);
    }
  };
  cycle(100);
  const long before = free_pages();
  cycle(cycles);
  EXPECT_LT(before - free_pages(), cycles / 3);
}

// As SPDK does.
TEST_F(Card, TheApplicationMayRegisterFromDpdksHeapCallback) {
  static std::map<const void*, rdmadev_mr*> regions;
  const auto follow = [](rte_mem_event event, const void* start, size_t length, void*) {
    if (event == RTE_MEM_EVENT_ALLOC) {
      EXPECT_EQ(rdmadev_reg_mr(pd, const_cast<void*>(start), length, RDMADEV_ACCESS_LOCAL_WRITE,
                               &regions[start]),
                0);
    } else if (const auto node = regions.extract(start)) {
      EXPECT_EQ(rdmadev_dereg_mr(node.mapped()), 0);
    }
  };
  std::array<std::string, 4> words{"test", "--no-pci", "--in-memory", "--no-telemetry"};
  std::array arguments{words[0].data(), words[1].data(), words[2].data(), words[3].data()};
  ASSERT_GE(rte_eal_init(arguments.size(), arguments.data()), 0);
  ASSERT_EQ(rte_mem_event_callback_register("test", follow, nullptr), 0);

  const rdmadev_cq_attr attr{.size = sizeof attr, .cqe = 12288};
  for (int round = 0; round < 8; ++round) {
    rdmadev_cq* cq = nullptr;
    ASSERT_EQ(rdmadev_create_cq(device, &attr, &cq), 0);
  }
  void* const block = rte_malloc(nullptr, 8 << 20, 0);
  EXPECT_EQ(regions.size(), 1);
  rte_free(block);
  EXPECT_EQ(regions.size(), 0);
}

}  // namespace
