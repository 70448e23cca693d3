// The fixture of every test. At the end it destroys what the test made, each of which must go
// cleanly, and checks that no buffer has a byte that the test did not expect.
#pragma once

#include <cerrno>
#include <deque>
#include <list>
#include <optional>

#include "test/conformance/request.hpp"
#include "test/conformance/target.hpp"

#define REQUIRE(capabilities)                             \
  if (!target.can(capabilities)) {                        \
    GTEST_SKIP() << "the device lacks " << #capabilities; \
  }

// For a test that registers other memory than a Mapping, or remaps or protects single pages.
#define REQUIRE_ORDINARY_MEMORY()                            \
  if (target.takes_only_hugepages()) {                       \
    GTEST_SKIP() << "noiommu=1 allows only whole hugepages"; \
  }

namespace conformance {

constexpr auto success = RDMADEV_WC_SUCCESS;
constexpr auto flushed = RDMADEV_WC_WR_FLUSH_ERR;
constexpr uint32_t local_write = RDMADEV_ACCESS_LOCAL_WRITE;
constexpr uint32_t remote_read = RDMADEV_ACCESS_REMOTE_READ;
constexpr uint32_t remote_write = RDMADEV_ACCESS_REMOTE_WRITE;
constexpr uint32_t remote_atomic = RDMADEV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t writable = local_write | remote_write;
constexpr uint32_t test_qkey = 0x1234abcd;

// Every remote right that the device has.
uint32_t all_remote();

// How to make and connect a QP. A null or a zero takes the fixture's choice.
struct Plan {
  rdmadev_qp_type type = RDMADEV_QPT_RC;
  rdmadev_qp_cap cap = {64, 64, 4, 4, 64};
  uint32_t flags = 0;
  rdmadev_pd* pd = nullptr;
  rdmadev_cq* cq = nullptr;
  rdmadev_srq* srq = nullptr;
  rdmadev_xrcd* xrcd = nullptr;
  uint32_t access = all_remote();
  uint32_t mtu = 0;
  uint32_t psn = rdmadev_random_psn();  // of what it sends
  uint8_t reads = 4;
  uint8_t timeout = 19;
  uint8_t retry = 7;
  uint8_t rnr_retry = 7;
  uint8_t rnr_timer = 1;
};

struct Pair {
  Qp a;  // by custom the requester
  Qp b;
};

struct Step {
  rdmadev_qp_attr attr;
  uint32_t mask;
};

// To INIT, to RTR and, but for an XRC target, to RTS.
std::vector<Step> steps_to_connect(const Plan& plan, uint32_t peer_qpn, uint32_t peer_psn);

testing::AssertionResult fails_with(int result, int expected, std::string_view words = {});

class Verbs : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // For this test alone, and before it makes anything.
  void reopen_with(std::string_view keys);

  rdmadev_pd* make_pd();
  rdmadev_cq* make_cq(uint32_t entries = 256, void* context = nullptr);
  rdmadev_xrcd* make_xrcd();
  rdmadev_srq* make_srq(rdmadev_srq_attr attr, rdmadev_pd* in = nullptr);
  rdmadev_ah* make_ah(const rdmadev_path& path = target.path);
  rdmadev_mr* make_mr(void* start, size_t length, uint32_t access, rdmadev_pd* in = nullptr);
  rdmadev_mr* make_fast_mr(uint32_t pages, rdmadev_pd* in = nullptr);
  rdmadev_mw* make_mw(rdmadev_mw_type type, rdmadev_pd* in = nullptr);

  Buffer& unregistered(size_t size, size_t page_offset = 0);
  Buffer& buffer(size_t size, uint32_t access = local_write | all_remote(),
                 rdmadev_pd* in = nullptr);
  std::span<std::byte> huge_memory(size_t size);

  rdmadev_qp_init_attr init_attr(const Plan& plan);
  Qp make_qp(const Plan& plan = {});
  static void join(const Qp& qp, const Plan& plan, uint32_t peer_qpn, uint32_t peer_psn);
  static void join(const Pair& pair, const Plan& a, const Plan& b);
  Pair connect(const Plan& a, const Plan& b);
  Pair connect(const Plan& both = {}) { return connect(both, both); }

  // The status of the request on a connection of its own, whose responder is in that domain.
  rdmadev_wc_status attempt(const Request& request, rdmadev_pd* responder_pd = nullptr);

  // Waits for an event of this type, and passes over others.
  static rdmadev_event await_event(rdmadev_event_type type);
  static std::vector<uint32_t> waiting_events();

  // Objects go in this order.
  enum class Kind : uint8_t { qp, ah, srq, mw, fast_mr, mr, cq, xrcd, pd };
  template <class Object>
  Object* own(Kind kind, Object* object, int (*destroy)(Object*)) {
    owned_.push_back({kind, object, [=] { return destroy(object); }});
    return object;
  }
  // Tries now, and gives the result.
  int destroy(const void* object);
  // The test has closed the device, and with it all objects.
  void disown_all() { owned_.clear(); }

  rdmadev_pd* pd = nullptr;

 private:
  struct Owned {
    Kind kind;
    const void* object;
    std::function<int()> destroy;
  };

  rdmadev_pd* or_default(rdmadev_pd* in) const { return in != nullptr ? in : pd; }

  std::list<Owned> owned_;
  std::deque<Buffer> buffers_;
  std::deque<Mapping> mappings_;
  bool reopened_ = false;
};

}  // namespace conformance
