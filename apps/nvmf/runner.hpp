// Keeps a host's queues full with a workload.
#pragma once

#include <random>
#include <unordered_map>
#include <unordered_set>

#include "apps/common/histogram.hpp"
#include "apps/nvmf/options.hpp"
#include "lib/nvmf/host.hpp"

namespace nvmf {

struct Figures {
  uint64_t ios = 0;
  double seconds = 0;
  app::Histogram nanoseconds;
};

class Runner {
 public:
  Runner(Host& host, const Workload& workload);

  void fill();  // writes every block
  Figures measure();
  void read_back();  // all that has been written

  uint64_t errors() const { return errors_; }
  uint64_t verified() const { return verified_; }
  const std::string& first_error() const { return first_error_; }

 private:
  struct Io {
    uint64_t block;  // of the workload's size
    bool writes;
  };

  struct Lane {
    HostQueue* queue;
    std::span<std::byte> data;
    Io io;
    Time start;
  };

  // Runs until next(now) has no more.
  template <class Next>
  Figures run(Next next);
  void start(Lane& lane, Io io, Time now);
  void finish(Lane& lane, Status status);
  void check_data(const Lane& lane);
  void note_error(const Lane& lane, std::string_view what);

  Host& host_;
  const Workload& workload_;
  std::vector<HostQueue*> queues_;
  std::vector<Lane> lanes_;
  uint64_t blocks_;
  uint32_t sectors_per_block_;
  std::mt19937_64 random_{std::random_device()()};

  std::unordered_map<uint64_t, uint64_t> stamps_;  // of the last write to each block
  std::unordered_set<uint64_t> in_flight_;
  uint64_t errors_ = 0;
  uint64_t verified_ = 0;
  std::string first_error_;
};

}  // namespace nvmf
