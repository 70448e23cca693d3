// What a target has done. One thread writes a counter, and any may read it.
#pragma once

#include <rdmadev_counters.h>

#include <iterator>

namespace nvmf {

inline uint64_t read_counter(const uint64_t& counter) {
  return __atomic_load_n(&counter, __ATOMIC_RELAXED);
}

// The part that a subsystem's health log shows too.
struct Usage {
  uint64_t reads;
  uint64_t read_bytes;
  uint64_t writes;
  uint64_t written_bytes;
  uint64_t media_errors;

  Usage& operator+=(const Usage& other) {
    for (const auto member : {&Usage::reads, &Usage::read_bytes, &Usage::writes,
                              &Usage::written_bytes, &Usage::media_errors}) {
      this->*member += read_counter(other.*member);
    }
    return *this;
  }
};

struct Counters {
  // Since the start.
  Usage usage;
  uint64_t flushes;
  uint64_t commands;
  uint64_t failed_commands;
  uint64_t accepted_connections;
  uint64_t refused_connections;
  uint64_t transport_errors;
  uint64_t keep_alive_timeouts;
  // Now.
  uint64_t controllers;
  uint64_t connections;
  uint64_t commands_in_flight;
  uint64_t buffer_bytes_in_use;
  uint64_t receive_bytes;
};

inline constexpr const char* counter_names[] = {
    "nvmf_read_commands",
    "nvmf_read_bytes",
    "nvmf_write_commands",
    "nvmf_written_bytes",
    "nvmf_media_errors",
    "nvmf_flush_commands",
    "nvmf_commands",
    "nvmf_failed_commands",
    "nvmf_accepted_connections",
    "nvmf_refused_connections",
    "nvmf_transport_errors",
    "nvmf_keep_alive_timeouts",
    "nvmf_controllers",
    "nvmf_connections",
    "nvmf_commands_in_flight",
    "nvmf_buffer_bytes_in_use",
    "nvmf_receive_bytes",
};
static_assert(sizeof(Counters) == std::size(counter_names) * sizeof(uint64_t));

inline void count(uint64_t& counter, int64_t amount = 1) { rdmadev_count(&counter, amount); }

}  // namespace nvmf
