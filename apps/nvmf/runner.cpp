#include "apps/nvmf/runner.hpp"

#include <algorithm>

#include "apps/nvmf/idler.hpp"
#include "lib/nvmf/failure.hpp"

namespace nvmf {
namespace {

constexpr size_t stamped_bytes = 512;
constexpr std::chrono::seconds answer_timeout{30};
constexpr std::chrono::milliseconds upkeep_interval{10};

// Each 512 bytes open with their write's stamp, and the rest follows from that and their place. So
// a later run can check them too, whatever its block size.
uint64_t pattern_word(uint64_t stamp, uint64_t offset) {
  return offset % stamped_bytes == 0 ? stamp : (stamp + offset) * 0x9e3779b97f4a7c15 ^ offset;
}

}  // namespace

Runner::Runner(Host& host, const Workload& workload) : host_(host), workload_(workload) {
  const nvme_id_ns space = host.identify_namespace(workload.nsid);
  const nvme_lbaf& format = space.lbaf[space.flbas & NVME_NS_FLBAS_LOWER_MASK];
  if (space.nsze == 0 || format.ms != 0 || format.ds < 9 || format.ds > 20) {
    fail("namespace {} is absent, or has metadata", workload.nsid);
  }
  const uint64_t capacity = space.nsze << format.ds;
  const unsigned mdts = host.controller().mdts;
  if (workload.block_bytes % (1U << format.ds) != 0) {
    fail("--bs must be a multiple of the namespace's {} bytes", 1U << format.ds);
  }
  if (mdts != 0 && mdts < 16 && workload.block_bytes > page_size << mdts) {
    fail("--bs is above the target's limit of {} bytes", page_size << mdts);
  }
  if (workload.depth > host.deepest_queue()) {
    fail("--depth is above the target's limit of {}", host.deepest_queue());
  }
  sectors_per_block_ = workload.block_bytes >> format.ds;
  blocks_ = (workload.size != 0 ? workload.size : capacity) / workload.block_bytes;
  if (workload.size > capacity || blocks_ == 0) {
    fail("--size must lie between --bs and the namespace's {} bytes", capacity);
  }

  for (std::span data = host.data(); queues_.size() < workload.queues;) {
    queues_.push_back(&host.add_queue(workload.depth));
    queues_.back()->set_in_capsule_limit(host.in_capsule_limit());
    for (uint32_t lane = 0; lane < workload.depth; ++lane) {
      lanes_.push_back({queues_.back(), data.first(workload.block_bytes)});
      data = data.subspan(workload.block_bytes);
    }
  }
  // Two I/Os to one block could end in either order.
  if (workload.verify && lanes_.size() > blocks_) {
    lanes_.resize(blocks_);
  }
}

template <class Next>
Figures Runner::run(Next next) {
  Figures figures;
  size_t active = 0;
  Time now = Clock::now();
  const auto start_next = [&](Lane& lane) {
    if (const std::optional<Io> io = next(figures.ios + active, now)) {
      start(lane, *io, now);
      ++active;
    }
  };
  std::ranges::for_each(lanes_, start_next);
  // A queue's first commands allocate their regions, and nothing has been sent yet.
  const Time begin = now = Clock::now();
  std::ranges::for_each(lanes_, [&](Lane& lane) { lane.start = now; });

  Idler idler;
  for (Time last_answer = now, next_upkeep = now; active != 0;) {
    Activity activity = Activity::waiting;
    for (HostQueue* queue : queues_) {
      const std::span done = queue->poll();
      now = Clock::now();
      for (const auto& [tag, completion] : done) {
        Lane& lane = lanes_[tag];
        figures.nanoseconds.add(std::chrono::nanoseconds(now - lane.start).count());
        ++figures.ios;
        --active;
        finish(lane, completion.status());
        start_next(lane);
        activity = Activity::busy;
        last_answer = now;
      }
    }
    if (now >= next_upkeep) {
      next_upkeep = now + upkeep_interval;
      host_.keep_alive(now);
      std::ranges::for_each(queues_, &HostQueue::check_connection);
      if (now - last_answer > answer_timeout) {
        fail("the target has not answered in {} s", answer_timeout.count());
      }
    }
    idler.after(activity, now);
  }
  figures.seconds = std::chrono::duration<double>(now - begin).count();
  return figures;
}

void Runner::fill() {
  run([&](uint64_t started, Time) {
    return started < blocks_ ? std::optional(Io{started, true}) : std::nullopt;
  });
}

Figures Runner::measure() {
  const bool is_random = workload_.is_random();
  const bool writes = workload_.writes();
  const bool is_mixed = writes && workload_.reads();
  const auto end = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                      std::chrono::duration<double>(workload_.seconds));
  std::uniform_int_distribution<uint64_t> any_block(0, blocks_ - 1);
  uint64_t block = blocks_ - 1;
  return run([&](uint64_t started, Time now) -> std::optional<Io> {
    if (workload_.ios != 0 ? started == workload_.ios : started != 0 && now >= end) {
      return std::nullopt;
    }
    do {
      block = is_random ? any_block(random_) : (block + 1) % blocks_;
    } while (workload_.verify && in_flight_.contains(block));
    return Io{block, is_mixed ? random_() % 2 == 0 : writes};
  });
}

void Runner::read_back() {
  auto next = stamps_.begin();
  run([&](uint64_t, Time) {
    return next != stamps_.end() ? std::optional(Io{next++->first, false}) : std::nullopt;
  });
}

void Runner::start(Lane& lane, Io io, Time now) {
  lane.io = io;
  lane.start = now;
  if (workload_.verify) {
    in_flight_.insert(io.block);
    // A read gets a new pattern too, which only the data's arrival can replace.
    const uint64_t stamp = random_();
    const uint64_t base = io.block * lane.data.size() + (io.writes ? 0 : 1);
    for (size_t at = 0; at < lane.data.size(); at += sizeof stamp) {
      const uint64_t word = pattern_word(stamp, base + at);
      std::memcpy(&lane.data[at], &word, sizeof word);
    }
  }
  lane.queue->submit(block_command(io.writes ? nvme_cmd_write : nvme_cmd_read, workload_.nsid,
                                   io.block * sectors_per_block_, sectors_per_block_),
                     lane.data, &lane - lanes_.data());
}

void Runner::finish(Lane& lane, Status status) {
  if (status != success) [[unlikely]] {
    note_error(lane, describe(status));
  }
  if (!workload_.verify) {
    return;
  }
  in_flight_.erase(lane.io.block);
  if (!lane.io.writes) {
    if (status == success) {
      check_data(lane);
    }
  } else if (status == success) {
    stamps_[lane.io.block] = load<uint64_t>(lane.data.data());
  } else {
    stamps_.erase(lane.io.block);
  }
}

void Runner::check_data(const Lane& lane) {
  const auto written = stamps_.find(lane.io.block);
  const bool is_known = written != stamps_.end();
  if (!is_known && workload_.writes()) {
    return;  // whatever was there before
  }
  const uint64_t base = lane.io.block * lane.data.size();
  for (size_t at = 0; at < lane.data.size(); at += sizeof(uint64_t)) {
    const uint64_t stamp =
        is_known ? written->second : load<uint64_t>(&lane.data[at - at % stamped_bytes]);
    if (load<uint64_t>(&lane.data[at]) != pattern_word(stamp, base + at)) {
      return note_error(lane, is_known ? "the data are not what was written"
                                       : "the data are not those of --rw write --verify");
    }
  }
  ++verified_;
}

void Runner::note_error(const Lane& lane, std::string_view what) {
  if (errors_++ == 0) {
    first_error_ = fmt::format("{} at byte {}: {}", lane.io.writes ? "writing" : "reading",
                               lane.io.block * lane.data.size(), what);
  }
}

}  // namespace nvmf
