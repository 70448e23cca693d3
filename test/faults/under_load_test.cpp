// Whatever befalls a busy device, its owner hears of it, gets its requests back, and can clean up.
#include <gmock/gmock.h>
#include <rdmadev_cm.h>
#include <rdmadev_emu.h>
#include <rdmadev_mad.h>

#include <deque>
#include <map>

#include "test/support/loopback.hpp"
#include "test/support/meddled_card.hpp"
#include "test/support/memory_use.hpp"

namespace rdmadev::test {
namespace {

using namespace std::chrono_literals;

// Which allocation of DMA memory is to fail, counting from 1.
unsigned allocations_until_failure = 0;

struct FreedMemoryWatch : Meddler {
  // Each buffer has a mapping of its own, which goes before the buffer does.
  void before_dma(Iova /*iova*/, const emu::DmaWindow& window) override {
    EXPECT_TRUE(window.length != 0 || missed_its_reset) << "DMA to memory that is not mapped";
  }

  bool missed_its_reset = false;
};

struct Victim {
  std::string device;
  std::string query;  // the command behind rdmadev_query_qp()
};

void PrintTo(const Victim& victim, std::ostream* stream) { *stream << victim.device; }

class UnderLoad : public testing::TestWithParam<Victim> {
 protected:
  void SetUp() override { dma_bytes_at_start_ = dma_bytes_in_use(); }

  void start(const std::string& keys) {
    device = MeddledCard::open(GetParam().device + "," + keys, meddler).value();
    for (int count = 0; count < 3; ++count) {
      loads.emplace_back(device);
    }
    const rdmadev_srq_attr attr{.size = sizeof attr, .max_wr = 4, .max_sge = 1};
    check(rdmadev_create_srq(loads.front().pd, &attr, &srq_));
    check(rdmadev_alloc_mr(loads.front().pd, 16, &fast_region_));
    check(rdmadev_cm_create_channel(device, &channel_));
    check(rdmadev_cm_create_id(channel_, RDMADEV_CM_PS_TCP, nullptr, &listener_));
    check(rdmadev_cm_listen(listener_, 0));
    work_until([&] { return loads.back().completed > 200; });
  }

  // Each QP has WRITEs in flight all the time, and one receive.
  struct Load : Loopback {
    explicit Load(rdmadev_device* device) : Loopback(device) { post_receive(); }

    void post_receive() const {
      const rdmadev_recv_wr receive{.wr_id = UINT64_MAX};
      EXPECT_EQ(rdmadev_post_recv(qp, &receive, 1), 1);
    }

    void step() {
      for (rdmadev_wc done; polls && rdmadev_poll(cq, &done, 1) == 1;) {
        if (done.wr_id == UINT64_MAX) {
          ++receives_flushed;
        } else {
          EXPECT_EQ(done.wr_id, completed++);
          EXPECT_TRUE(done.status != RDMADEV_WC_SUCCESS || first_error == 0);
          first_error = first_error != 0 ? first_error : done.status;
        }
      }
      rdmadev_send_wr request = write(posted);
      request.wr.rdma = target;
      while (first_error == 0 && rdmadev_post_send(qp, &request, 1) == 1) {
        request.wr_id = ++posted;
      }
    }

    bool is_flushed() const { return completed == posted && receives_flushed == 1; }

    decltype(rdmadev_send_wr::wr.rdma) target = write(0).wr.rdma;
    bool polls = true;
    uint64_t posted = 0;
    uint64_t completed = 0;
    unsigned receives_flushed = 0;
    unsigned first_error = 0;
  };

  Load& add_load_towards(const Loopback& far) {
    Load& load = loads.emplace_back(device);
    const rdmadev_qp_attr reset{.size = sizeof reset, .qp_state = RDMADEV_QPS_RESET};
    check(rdmadev_modify_qp(load.qp, &reset, RDMADEV_QP_STATE));
    check(rdmadev_modify_qp(far.qp, &reset, RDMADEV_QP_STATE));
    connect_to(load.qp, peer, far.qp);
    connect_to(far.qp, device, load.qp);
    load.post_receive();
    load.target = far.write(0).wr.rdma;
    return load;
  }

  void work_until(const std::function<bool()>& done) {
    for (const Time deadline = Clock::now() + 60s; !done();) {
      if (Clock::now() > deadline) {
        throw std::runtime_error("it never happened");
      }
      std::ranges::for_each(loads, &Load::step);
      if (peer != nullptr) {
        rdmadev_progress(peer);
      }
      for (rdmadev_event event; rdmadev_get_event(device, &event) == 0;) {
        events.push_back(event.type);
      }
    }
  }

  void await_event(rdmadev_event_type type) {
    work_until([&] { return std::ranges::count(events, type) != 0; });
  }

  void expect_a_fatal_end() {
    await_event(RDMADEV_EVENT_DEVICE_FATAL);
    work_until([&] { return std::ranges::all_of(loads, &Load::is_flushed); });
    EXPECT_EQ(std::ranges::count(events, RDMADEV_EVENT_DEVICE_FATAL), 1);
  }

  int query() const {
    rdmadev_qp_attr attr{.size = sizeof attr};
    return rdmadev_query_qp(loads.front().qp, &attr);
  }

  void TearDown() override {
    EXPECT_EQ(rdmadev_cm_destroy_id(listener_), 0) << rdmadev_error();
    EXPECT_EQ(rdmadev_cm_destroy_channel(channel_), 0) << rdmadev_error();
    EXPECT_EQ(rdmadev_destroy_srq(srq_), 0) << rdmadev_error();
    EXPECT_EQ(rdmadev_dereg_mr(fast_region_), 0) << rdmadev_error();
    for (Load& load : loads) {
      load.buffer.front() = 1;
      EXPECT_EQ(rdmadev_destroy_qp(load.qp), 0) << rdmadev_error();
      EXPECT_EQ(rdmadev_destroy_cq(load.cq), 0) << rdmadev_error();
      EXPECT_EQ(rdmadev_dereg_mr(load.mr), 0) << rdmadev_error();
      EXPECT_EQ(rdmadev_dealloc_pd(load.pd), 0) << rdmadev_error();
      load.buffer[Loopback::message_size] = 0;
    }
    // Even a card that comes back finds nothing to write to.
    meddler.missed_its_reset = std::exchange(meddler.has_vanished, false);
    for (int step = 0; step < 100; ++step) {
      rdmadev_progress(device);
    }
    for (const Load& load : loads) {
      EXPECT_EQ(load.buffer[Loopback::message_size], 0);
    }
    EXPECT_EQ(rdmadev_close(device), 0) << rdmadev_error();
    EXPECT_EQ(dma_bytes_in_use(), dma_bytes_at_start_);

    loads.clear();
    meddler.missed_its_reset = false;
    start("seed=1");
    EXPECT_EQ(loads.back().first_error, 0);
    EXPECT_EQ(rdmadev_close(device), 0);
  }

  FreedMemoryWatch meddler;
  rdmadev_device* device = nullptr;
  rdmadev_device* peer = nullptr;
  std::deque<Load> loads;
  std::vector<uint32_t> events;

 private:
  size_t dma_bytes_at_start_ = 0;
  rdmadev_srq* srq_ = nullptr;
  rdmadev_mr* fast_region_ = nullptr;
  rdmadev_cm_channel* channel_ = nullptr;
  rdmadev_cm_id* listener_ = nullptr;
};

TEST_P(UnderLoad, TheFirmwareStalls) {
  start("timeout_ms=1000,stall=" + GetParam().query);
  EXPECT_EQ(query(), -ETIMEDOUT);
  expect_a_fatal_end();
}

TEST_P(UnderLoad, TheFirmwareReportsAHealthError) {
  start("crash=" + GetParam().query);
  EXPECT_EQ(query(), -EIO);
  expect_a_fatal_end();
}

TEST_P(UnderLoad, TheCardVanishes) {
  start("seed=1");
  meddler.has_vanished = true;
  expect_a_fatal_end();
  rdmadev_pd* pd = nullptr;
  EXPECT_EQ(rdmadev_alloc_pd(device, &pd), -EIO);
}

TEST_P(UnderLoad, TheLinkDropsAndComesBack) {
  check(rdmadev_open("emu_mlx5,cable=load,mac=02:00:00:00:00:99", &peer));
  start("cable=load");
  Loopback far{peer};
  const Load& cut = add_load_towards(far);
  work_until([&] { return cut.completed > 200; });
  EXPECT_EQ(cut.first_error, 0);

  events.clear();
  check(rdmadev_emu_set(device, "carrier=down"));
  await_event(RDMADEV_EVENT_PORT_ERR);
  work_until([&] { return cut.is_flushed(); });
  EXPECT_EQ(cut.first_error, RDMADEV_WC_RETRY_EXC_ERR);

  check(rdmadev_emu_set(device, "carrier=up"));
  await_event(RDMADEV_EVENT_PORT_ACTIVE);
  const Load& fresh = add_load_towards(far);
  work_until([&] { return fresh.completed > 200; });
  EXPECT_EQ(fresh.first_error, 0);
  check(rdmadev_close(std::exchange(peer, nullptr)));
}

TEST_P(UnderLoad, OneCqOverruns) {
  start("seed=1");
  Load& crowded = loads.emplace_back(device);
  crowded.polls = false;
  // Many QPs, each within its own queue, complete on the CQ that nobody polls.
  std::vector<Loopback> others;
  others.reserve(8);
  while (others.size() < others.capacity()) {
    const Loopback& other = others.emplace_back(device, 0, crowded.cq);
    for (rdmadev_send_wr request = other.write(0); rdmadev_post_send(other.qp, &request, 1) == 1;) {
    }
  }
  await_event(RDMADEV_EVENT_CQ_ERR);
  work_until([&, goal = loads.front().completed + 200] { return loads.front().completed > goal; });
  EXPECT_EQ(loads.front().first_error, 0);
  rdmadev_qp_attr attr{.size = sizeof attr};
  check(rdmadev_query_qp(others.back().qp, &attr));
  EXPECT_EQ(attr.qp_state, RDMADEV_QPS_ERR);
  for (const Loopback& other : others) {
    EXPECT_EQ(rdmadev_destroy_qp(other.qp), 0) << rdmadev_error();
    EXPECT_EQ(rdmadev_dereg_mr(other.mr), 0);
  }
}

struct Allocations : testing::TestWithParam<Victim> {};

TEST_P(Allocations, EachThatFailsIsNamedAndLeavesNothing) {
  const size_t before = dma_bytes_in_use();
  unsigned nth = 0;
  for (bool has_failed = true; has_failed; has_failed = allocations_until_failure == 0) {
    allocations_until_failure = ++nth;
    rdmadev_device* device = nullptr;
    std::optional<Loopback> loopback;
    try {
      check(rdmadev_open(GetParam().device.c_str(), &device));
      loopback.emplace(device, RDMADEV_QP_CREATE_MEMORY_OPS);
      rdmadev_mr* fast = nullptr;
      rdmadev_srq* srq = nullptr;
      const rdmadev_srq_attr attr{.size = sizeof attr, .max_wr = 4, .max_sge = 1};
      check(rdmadev_alloc_mr(loopback->pd, 500, &fast));
      check(rdmadev_create_srq(loopback->pd, &attr, &srq));
      check(rdmadev_mad_start(device));
      EXPECT_NE(allocations_until_failure, 0) << "allocation " << nth << " failed unnoticed";
    } catch (const CallFailed& failure) {
      EXPECT_EQ(rdmadev_errno(), -ENOMEM) << nth << ": " << failure.what();
      EXPECT_THAT(failure.what(), testing::HasSubstr("memory")) << nth;
    }
    EXPECT_TRUE(device == nullptr || rdmadev_close(device) == 0) << nth << ": " << rdmadev_error();
    EXPECT_EQ(dma_bytes_in_use(), before) << nth;
  }
  allocations_until_failure = 0;
  EXPECT_GT(nth, 10);
}

const auto victims = testing::Values(Victim{"emu_mlx5", "query_qp"}, Victim{"emu_mlx4", "query_qp"},
                                     Victim{"emu_qedr", "query_qp"});
INSTANTIATE_TEST_SUITE_P(, UnderLoad, victims, testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, Allocations, victims, testing::PrintToStringParamName());

}  // namespace

extern "C" int __real_madvise(void* start, size_t length, int advice);

// The in-process card faults in each buffer as it maps it.
extern "C" int __wrap_madvise(void* start, size_t length, int advice) {
  if (advice == MADV_POPULATE_WRITE && allocations_until_failure != 0) {
    if (--allocations_until_failure == 0) {
      errno = ENOMEM;
      return -1;
    }
  }
  return __real_madvise(start, length, advice);
}

}  // namespace rdmadev::test
