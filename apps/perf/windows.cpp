// bind-bw, the pattern of a storage read: the client offers a window for each message, and the
// server writes through it and invalidates it.
#include <deque>

#include "apps/perf/catalog.hpp"
#include "apps/traffic/stream.hpp"

namespace perf {
namespace {

Shape shape_of(const Setting& setting) {
  const Flow flow(setting.workload);
  const bool binds = setting.role == Role::client;
  return {.send_depth = 2 * flow.window,
          .receive_depth = flow.window,
          .slots = flow.slots,
          .local_slots = !binds,
          .exposed_slots = binds,
          .empty_receives = true,
          .memory_ops = binds,
          .windows = binds};
}

class Binder final : public Stream {
 public:
  explicit Binder(const Setting& setting)
      : Stream(setting, shape_of(setting)),
        windows_(workload_.qps * flow_.window),
        answered_(workload_.qps) {
    endpoint_.device().require(RDMADEV_CAP_MW_TYPE_2, "type 2 memory windows");
    for (Window& window : windows_) {
      window.mw = rdmadev::alloc_mw(endpoint_.device().pd(), RDMADEV_MW_TYPE_2);
      window.key = rdmadev_mw_rkey(window.mw.get());
    }
  }

 private:
  struct Window {
    rdmadev::Mw mw;
    uint32_t key = 0;
  };

  Window& window_of(uint32_t lane, uint64_t message) {
    return windows_[lane * flow_.window + message % flow_.window];
  }

  void build(uint32_t lane, uint64_t first, uint64_t end) override {
    for (uint64_t message = first; message < end; ++message) {
      Window& window = window_of(lane, message);
      window.key = rdmadev_inc_rkey(window.key);
      const rdmadev_bind bind = {
          .mw = window.mw.get(),
          .mr = endpoint_.exposed_region().mr(),
          .addr = reinterpret_cast<uint64_t>(endpoint_.exposed(lane, message).data()),
          .length = workload_.size,
          .access = RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_ZERO_BASED};
      add({.opcode = RDMADEV_WR_BIND_MW, .new_rkey = window.key, .wr = {.bind = bind}});
      add(endpoint_.empty_request(RDMADEV_WR_SEND_WITH_IMM, lane)).imm_data = window.key;
    }
  }

  void on_receive(const rdmadev_wc& completion) override {
    const uint32_t lane = endpoint_.received(completion).lane;
    const uint64_t message = answered_[lane]++;
    if ((completion.wc_flags & RDMADEV_WC_WITH_INV) == 0 ||
        completion.invalidated_rkey != window_of(lane, message).key) {
      fail("verification failed: message {} on QP {} left its window valid", message, lane);
    }
    if (workload_.verify) {
      verify(endpoint_.exposed(lane, message), lane, message);
    }
    endpoint_.repost(completion.wr_id);
  }

  uint64_t consumed(uint32_t lane) const override { return answered_[lane]; }

  std::vector<Window> windows_;
  std::vector<uint64_t> answered_;
};

class WindowWriter final : public Side {
 public:
  explicit WindowWriter(const Setting& setting)
      : Side(setting),
        flow_(setting.workload),
        endpoint_(setting, shape_of(setting)),
        lanes_(workload_.qps) {}

  void step() override {
    for (const rdmadev_wc& completion : endpoint_.poll()) {
      if (is_receive(completion)) {
        offers_.push_back({endpoint_.received(completion).lane, completion.imm_data});
        endpoint_.repost(completion.wr_id);
      } else {
        lanes_[completion.wr_id >> 32].in_flight -= static_cast<uint32_t>(completion.wr_id);
      }
    }
    endpoint_.flush_receives();
    while (!offers_.empty() && answer(offers_.front().lane)) {
    }
  }

 private:
  struct Offer {
    uint32_t lane;
    uint32_t key;
  };
  struct Lane {
    uint64_t answered = 0;
    uint32_t in_flight = 0;
  };

  Link& link() override { return endpoint_; }

  // Answers the oldest offers, as long as they are of this lane, in one burst.
  bool answer(uint32_t lane) {
    Lane& counts = lanes_[lane];
    const uint32_t room = std::min(flow_.burst, flow_.window - counts.in_flight);
    requests_.clear();
    uint32_t count = 0;
    for (; count < room && !offers_.empty() && offers_.front().lane == lane; ++count) {
      add_answer(offers_.front(), counts.answered++, sges_[count]);
      offers_.pop_front();
    }
    if (count != 0) {
      requests_.back().send_flags |= RDMADEV_SEND_SIGNALED;
      requests_.back().wr_id = uint64_t{lane} << 32 | count;
      endpoint_.post(lane, requests_);
      counts.in_flight += count;
      finished_ += count;
    }
    return count != 0;
  }

  void add_answer(Offer offer, uint64_t message, rdmadev_sge& sge) {
    if (workload_.verify) {
      fill(endpoint_.local(offer.lane, message), own_pattern(offer.lane, message));
    }
    requests_.push_back(endpoint_.request(RDMADEV_WR_RDMA_WRITE, offer.lane, message, sge));
    requests_.back().wr.rdma = {0, offer.key};
    requests_.push_back(endpoint_.empty_request(RDMADEV_WR_SEND_WITH_INV, offer.lane));
    requests_.back().invalidate_rkey = offer.key;
  }

  const Flow flow_;
  Endpoint endpoint_;
  std::vector<Lane> lanes_;
  std::deque<Offer> offers_;
  std::vector<rdmadev_send_wr> requests_;
  std::vector<rdmadev_sge> sges_ = std::vector<rdmadev_sge>(flow_.burst);
};

}  // namespace

std::unique_ptr<Side> bind_bandwidth(const Setting& setting) {
  return side_for_role<Binder, WindowWriter>(setting);
}

}  // namespace perf
