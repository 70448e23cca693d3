// The memory of a card behind no IOMMU, inside a guest with two NUMA nodes. $CARD is its address
// with its keys.
#include <gtest/gtest.h>
#include <numaif.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <optional>
#include <thread>

#include "test/support/loopback.hpp"

namespace rdmadev::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t hugepage = 2 << 20;
constexpr uint32_t writable = RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE;

long free_hugepages() {
  long count = 0;
  std::ifstream{"/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"} >> count;
  return count;
}

template <class Condition>
bool comes_true(const Condition& condition) {
  for (int tries = 0; tries < 6000 && !condition(); ++tries) {
    std::this_thread::sleep_for(10ms);
  }
  return condition();
}

bool moves_to_other_node(void* page) {
  int node = -1;
  move_pages(0, 1, &page, nullptr, &node, 0);
  const int other = 1 - node;
  move_pages(0, 1, &page, &other, &node, MPOL_MF_MOVE_ALL);
  move_pages(0, 1, &page, nullptr, &node, 0);
  return node == other;
}

class NoIommu : public testing::Test {
 protected:
  void SetUp() override {
    check(rdmadev_open(std::getenv("CARD"), &device_));
    check(rdmadev_alloc_pd(device_, &pd_));
    const rdmadev_cq_attr cq_attr{.size = sizeof cq_attr, .cqe = 128};
    check(rdmadev_create_cq(device_, &cq_attr, &cq_));
    const rdmadev_qp_init_attr init{.size = sizeof init,
                                    .qp_type = RDMADEV_QPT_RC,
                                    .send_cq = cq_,
                                    .recv_cq = cq_,
                                    .cap = {64, 1, 1, 1}};
    check(rdmadev_create_qp(pd_, &init, &qp_));
    connect_to(qp_, device_, qp_);
    source_ = hugepages(1);
    source_key_ = rdmadev_mr_lkey(region(source_, hugepage));
  }

  void TearDown() override {
    EXPECT_EQ(rdmadev_close(device_), 0);
    for (const std::span<char> mapping : mappings_) {
      munmap(mapping.data(), mapping.size());
    }
    EXPECT_EQ(free_hugepages(), free_at_first_);
  }

  char* hugepages(size_t count, int sharing = MAP_PRIVATE) {
    void* const start = mmap(nullptr, count * hugepage, PROT_READ | PROT_WRITE,
                             sharing | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
    if (start == MAP_FAILED) {
      throw std::runtime_error("there is no hugepage");
    }
    return mappings_.emplace_back(static_cast<char*>(start), count * hugepage).data();
  }

  rdmadev_mr* region(void* start, size_t length) {
    rdmadev_mr* mr = nullptr;
    check(rdmadev_reg_mr(pd_, start, length, writable, &mr));
    return mr;
  }

  std::string refusal(void* start, size_t length) {
    rdmadev_mr* mr = nullptr;
    return rdmadev_reg_mr(pd_, start, length, 0, &mr) == -EFAULT ? rdmadev_error() : "";
  }

  void post_write(const char* to, uint32_t length, const rdmadev_mr* mr) {
    const rdmadev_sge from{reinterpret_cast<uintptr_t>(source_), length, source_key_};
    const rdmadev_send_wr request{
        .sg_list = &from,
        .num_sge = 1,
        .opcode = RDMADEV_WR_RDMA_WRITE,
        .send_flags = RDMADEV_SEND_SIGNALED,
        .wr = {.rdma = {reinterpret_cast<uintptr_t>(to), rdmadev_mr_rkey(mr)}}};
    ASSERT_EQ(rdmadev_post_send(qp_, &request, 1), 1);
  }

  void write(const char* to, std::string_view text, const rdmadev_mr* mr) {
    text.copy(source_, text.size());
    post_write(to, text.size(), mr);
    rdmadev_wc wc{};
    bool completed = false;
    ASSERT_TRUE(
        comes_true([&] { return completed = completed || rdmadev_poll(cq_, &wc, 1) == 1; }));
    ASSERT_EQ(wc.status, RDMADEV_WC_SUCCESS);
  }

  void expect_arrives(const char* to, std::string_view text, const rdmadev_mr* mr) {
    write(to, text, mr);
    EXPECT_EQ(std::string_view(to, text.size()), text);
  }

 private:
  long free_at_first_ = free_hugepages();
  rdmadev_device* device_ = nullptr;
  rdmadev_pd* pd_ = nullptr;
  rdmadev_cq* cq_ = nullptr;
  rdmadev_qp* qp_ = nullptr;
  char* source_ = nullptr;
  uint32_t source_key_ = 0;
  std::vector<std::span<char>> mappings_;
};

TEST_F(NoIommu, ARegionSpansHugepagesThatLieApart) {
  for (const int sharing : {MAP_PRIVATE, MAP_SHARED}) {
    char* const memory = hugepages(3, sharing);
    for (const size_t index : {1, 2, 0}) {
      memory[index * hugepage] = 1;
    }
    const rdmadev_mr* const mr = region(memory + 100, 3 * hugepage - 200);
    expect_arrives(memory + hugepage - 3, "the first seam", mr);
    expect_arrives(memory + 2 * hugepage - 3, "the second", mr);
  }
}

TEST_F(NoIommu, AllOtherMemoryIsRefused) {
  constexpr auto ordinary = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  const auto is_refused = [&](void* start, size_t length) {
    return refusal(start, length).find("not in reserved hugepages") != std::string::npos;
  };
  std::vector<char> heap(100);
  int stack = 0;
  static int data = 1;
  EXPECT_TRUE(is_refused(heap.data(), heap.size()));
  EXPECT_TRUE(is_refused(&stack, sizeof stack));
  EXPECT_TRUE(is_refused(&data, sizeof data));

  // The middle is first a transparent hugepage, and then a hole.
  char* const memory = hugepages(3);
  char* const middle = memory + hugepage;
  ASSERT_EQ(mmap(middle, hugepage, PROT_READ | PROT_WRITE, ordinary, -1, 0), middle);
  madvise(middle, hugepage, MADV_HUGEPAGE);
  *middle = 1;
  EXPECT_TRUE(is_refused(middle, hugepage));
  EXPECT_TRUE(is_refused(memory, 3 * hugepage));
  ASSERT_EQ(munmap(middle, hugepage), 0);
  EXPECT_TRUE(is_refused(memory, 3 * hugepage));
  EXPECT_TRUE(comes_true([&] { return moves_to_other_node(memory); })) << "a pin was left behind";

  ASSERT_EQ(mprotect(memory, hugepage, PROT_READ), 0);
  EXPECT_NE(refusal(memory, 8).find("must be writable"), std::string::npos);
}

TEST_F(NoIommu, APageStaysInPlaceUntilItsLastRegionHasGone) {
  char* const memory = hugepages(1);
  *memory = 1;
  ASSERT_TRUE(moves_to_other_node(memory));
  rdmadev_mr* const first = region(memory, 100);
  rdmadev_mr* const second = region(memory + 8192, 100);
  check(rdmadev_dereg_mr(first));
  std::this_thread::sleep_for(2s);  // Linux drops a pin up to a second late
  EXPECT_FALSE(moves_to_other_node(memory));
  expect_arrives(memory + 8192, "still here", second);
  check(rdmadev_dereg_mr(second));
  EXPECT_TRUE(comes_true([&] { return moves_to_other_node(memory); }));
}

TEST_F(NoIommu, AnUnmappedPageGoesToNobodyElseWhileItIsRegistered) {
  char* const memory = hugepages(1);
  rdmadev_mr* const old = region(memory, hugepage);
  const long before = free_hugepages();
  ASSERT_EQ(mmap(memory, hugepage, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_FIXED, -1, 0),
            memory);
  EXPECT_EQ(free_hugepages(), before);
  expect_arrives(memory, "new", region(memory, hugepage));
  write(memory, "old", old);
  EXPECT_STREQ(memory, "new");
  check(rdmadev_dereg_mr(old));
  EXPECT_TRUE(comes_true([&] { return free_hugepages() == before; }));
}

// Otherwise the parent's store would give it a copy, and leave the card with the child's page.
TEST_F(NoIommu, TheParentKeepsItsPagesAcrossAFork) {
  char* const memory = hugepages(1);
  const rdmadev_mr* const mr = region(memory, hugepage);
  const pid_t child = fork();
  if (child == 0) {
    std::ignore = raise(SIGSTOP);
    _exit(memory[0]);
  }
  int status = 0;
  waitpid(child, &status, WUNTRACED);
  memory[1000] = 1;
  expect_arrives(memory, "for the parent", mr);
  kill(child, SIGCONT);
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

// test_no_iommu.py runs it alone, and watches what the kernel does next.
TEST_F(NoIommu, DISABLED_DiesWithDmaRunning) {
  char* const memory = hugepages(1);
  const rdmadev_mr* const mr = region(memory, hugepage);
  for (int count = 0; count < 32; ++count) {
    post_write(memory, hugepage, mr);
  }
  std::ofstream{"/sys/kernel/tracing/tracing_on"} << 1;
  std::ignore = raise(SIGKILL);
}

}  // namespace
}  // namespace rdmadev::test
