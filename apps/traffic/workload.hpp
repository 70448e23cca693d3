// What the traffic between two ends is like. Both ends must have the same.
#pragma once

#include <cstdint>
#include <optional>

namespace traffic {

enum class Srq : uint8_t { none, basic, xrc };

struct Workload {
  uint32_t size = 0;
  uint32_t qps = 1;
  uint32_t idle_qps = 0;
  uint32_t depth = 256;    // messages in flight on a QP
  uint32_t post_list = 0;  // messages in one post; 0 leaves it to Flow
  unsigned tos = 0;
  Srq srq = Srq::none;
  bool ud = false;
  bool uc = false;
  bool immediate = false;
  std::optional<uint32_t> inline_limit;
  bool events = false;
  bool verify = false;  // every byte of every message
  bool cm = false;
  bool qp_counters = false;
  uint8_t mad_method = 3;  // Send. RMPP streams to the same device need different ones.

  // As in rdmadev_qp_attr.
  unsigned qp_timeout = 18;
  uint8_t retries = 7;
  uint8_t rnr_retries = 7;
  uint8_t rnr_timer = 1;  // 10 us
  // How long a handshake or an RMPP transfer waits for a silent peer.
  unsigned timeout_s = 15;
  // What the user would change, if requests time out.
  const char* qp_timeout_name = "--qp-timeout";
};

}  // namespace traffic
