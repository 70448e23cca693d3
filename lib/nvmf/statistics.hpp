// Counts and latencies of one namespace's commands. One thread writes, and any may read.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "lib/nvmf/counters.hpp"
#include "lib/nvmf/protocol.hpp"

namespace nvmf {

struct CommandStatistics {
  uint64_t commands;  // failed ones too
  uint64_t errors;
  uint64_t bytes;
  uint64_t total_ns;
  // Bucket N counts the latencies below 2^N ns that no lower bucket takes.
  std::array<uint64_t, 48> latencies;

  void record(Status status, uint32_t length, uint64_t nanoseconds) {
    rdmadev_count(&commands, 1);
    rdmadev_count(status == success ? &bytes : &errors, status == success ? length : 1);
    rdmadev_count(&total_ns, nanoseconds);
    rdmadev_count(&latencies[std::min<size_t>(std::bit_width(nanoseconds), latencies.size() - 1)],
                  1);
  }

  void add(const CommandStatistics& other) {
    commands += read_counter(other.commands);
    errors += read_counter(other.errors);
    bytes += read_counter(other.bytes);
    total_ns += read_counter(other.total_ns);
    for (size_t bucket = 0; bucket < latencies.size(); ++bucket) {
      latencies[bucket] += read_counter(other.latencies[bucket]);
    }
  }

  // The power of two below which this fraction of the latencies lie, or 0 if there are none.
  uint64_t percentile_ns(double fraction) const {
    const uint64_t all = std::reduce(latencies.begin(), latencies.end());
    const auto rank = static_cast<uint64_t>(std::ceil(fraction * static_cast<double>(all)));
    unsigned bucket = 0;
    for (uint64_t seen = latencies[0]; seen < rank; seen += latencies[bucket]) {
      ++bucket;
    }
    return all == 0 ? 0 : uint64_t{1} << bucket;
  }
};

struct NamespaceStatistics {
  CommandStatistics reads;
  CommandStatistics writes;
  CommandStatistics others;  // Flush, Write Zeroes and Deallocate

  CommandStatistics& of(uint8_t opcode) {
    return opcode == nvme_cmd_read ? reads : opcode == nvme_cmd_write ? writes : others;
  }
};

}  // namespace nvmf
