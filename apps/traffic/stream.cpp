// Keeps each lane's window full.
#include "apps/traffic/stream.hpp"

#include <rte_cycles.h>

#include <bit>

namespace traffic {
namespace {

constexpr uint32_t messages_on_all_lanes = 8192;
constexpr uint64_t verified_bytes_in_flight = 4 << 20;
constexpr uint32_t usual_burst = 32;
constexpr uint32_t burst_bytes = 256 << 10;

// Travels as the wr_id of a burst's last request.
struct BurstId {
  uint64_t lane : 14;
  uint64_t count : 10;
  uint64_t posted_at : 40;  // the TSC's low bits
};

}  // namespace

Flow::Flow(const Workload& workload) {
  const uint32_t size = std::max(workload.size, 1U);
  // However many lanes there are, each has room for a whole burst, unless they share a queue.
  const uint32_t least = workload.post_list != 0     ? std::bit_ceil(workload.post_list)
                         : workload.srq == Srq::none ? usual_burst
                                                     : 1;
  uint64_t most = std::min(workload.depth, std::max(messages_on_all_lanes / workload.qps, least));
  if (workload.verify) {
    most = std::bit_floor(std::min(most, verified_bytes_in_flight / workload.qps / size));
  }
  window = std::max<uint64_t>(most, 1);
  burst = std::bit_floor(std::clamp(
      std::min(workload.qps == 1 ? window / 2 : window, burst_bytes / size), 1U, usual_burst));
  if (workload.post_list != 0) {
    burst = std::min(workload.post_list, window);
  }
  slots = workload.verify ? window : 0;
}

Stream::Stream(const Setting& setting, const Shape& shape)
    : Side(setting),
      flow_(setting.workload),
      endpoint_(setting, shape),
      lanes_(workload_.qps),
      requests_(flow_.burst * max_requests_per_message + 1),
      sges_(flow_.burst) {}

void Stream::aim(uint64_t iterations) {
  Side::aim(iterations);
  // Even a short run uses every QP.
  burst_ = std::clamp<uint64_t>(iterations / workload_.qps, 1, flow_.burst);
}

void Stream::step() {
  if (started_ - completed_ < messages_on_all_lanes) {
    const uint32_t lane = next_lane_;
    next_lane_ = lane + 1 == workload_.qps ? 0 : lane + 1;
    settle(lane);
    post_burst(lane);
  }
  for (const rdmadev_wc& completion : endpoint_.poll(started_ != completed_)) {
    if (is_receive(completion)) {
      on_receive(completion);
    } else {
      complete_burst(completion.wr_id);
    }
  }
  endpoint_.flush_receives();
}

void Stream::settle(uint32_t lane) {
  Lane& counts = lanes_[lane];
  const uint64_t finished = std::clamp(consumed(lane), counts.finished, counts.completed);
  finished_ += finished - counts.finished;
  counts.finished = finished;
}

void Stream::post_burst(uint32_t lane) {
  Lane& counts = lanes_[lane];
  const uint64_t count = std::min<uint64_t>(burst_, goal_ - started_);
  if (count == 0 || counts.posted + count > counts.finished + flow_.window) {
    return;
  }
  request_count_ = 0;
  first_of_burst_ = counts.posted;
  build(lane, counts.posted, counts.posted + count);
  rdmadev_send_wr& last = requests_[request_count_ - 1];
  last.send_flags |= RDMADEV_SEND_SIGNALED;
  last.wr_id = std::bit_cast<uint64_t>(BurstId{lane, count, rte_rdtsc()});
  endpoint_.post(lane, {requests_.data(), request_count_});
  counts.posted += count;
  started_ += count;
}

void Stream::complete_burst(uint64_t wr_id) {
  const auto burst = std::bit_cast<BurstId>(wr_id);
  const BurstId elapsed{.posted_at = rte_rdtsc() - burst.posted_at};
  times_.add(elapsed.posted_at);
  Lane& counts = lanes_[burst.lane];
  on_completed(burst.lane, counts.completed, counts.completed + burst.count);
  counts.completed += burst.count;
  completed_ += burst.count;
  settle(burst.lane);
}

}  // namespace traffic
