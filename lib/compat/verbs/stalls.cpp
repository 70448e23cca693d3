// Under --verbose, tells of a request that a QP may retry for ever. The program sees only that no
// completion comes.
#include <arpa/inet.h>

#include <chrono>
#include <unordered_map>

#include "lib/compat/verbs/objects.hpp"

namespace compat {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds time_between_looks{1};
constexpr uint8_t endless_rnr_retries = 7;

// What one look at a QP has found.
struct Sighting {
  uint64_t posts = 0;
  uint32_t room = 0;
  unsigned empty_polls = 0;
  bool was_told = false;
};

struct WatchedQps {
  std::mutex mutex;
  std::unordered_map<Qp*, Sighting> last_sightings;
  Clock::time_point next_look;
};

WatchedQps& watched_qps() { return per_device<WatchedQps>(); }

// Whether the program has waited in vain for the QP's newest request since the last look.
bool is_stalled(Qp& qp, Sighting& last) {
  const Cq& cq = self(qp.qp_base.send_cq);
  const auto lock = qp.gate.enter();
  Sighting now{qp.posts, rdmadev_send_room(qp.native), cq.empty_polls};
  const bool unchanged = now.posts == last.posts && now.room == last.room;
  const bool program_waits = cq.armed || now.empty_polls > last.empty_polls;
  now.was_told = unchanged && last.was_told;
  last = now;
  return unchanged && program_waits && qp.newest_is_signalled && now.room < qp.cap.max_send_wr;
}

Line name_of_peer(const rdmadev_qp_attr& attr) {
  if (is_infiniband()) {
    return line_of("QP {:#x} at LID {}", attr.dest_qp_num, attr.path.dlid);
  }
  std::array<char, INET6_ADDRSTRLEN> gid{};
  inet_ntop(AF_INET6, &attr.path.dgid, gid.data(), gid.size());
  return line_of("QP {:#x} at {}", attr.dest_qp_num, gid.data());
}

// Gives false if the QP cannot be asked now. Its modifier may be waiting for this thread.
bool explain_stall(Qp& qp) {
  const std::unique_lock no_modifier{qp.modifier, std::try_to_lock};
  rdmadev_qp_attr attr{.size = sizeof attr};
  if (!no_modifier || rdmadev_query_qp(qp.native, &attr) != 0) {
    return false;
  }
  const auto tell = [&](const char* setting, const char* remedy) {
    call_on(&qp.qp_base, "ibv_post_send")
        .say(line_of("a request is still incomplete; with {} it waits for ever unless {} {}",
                     setting, name_of_peer(attr).data(), remedy)
                 .data());
  };
  if (attr.timeout == 0) {
    tell("timeout 0", "answers");
  }
  if (attr.rnr_retry == endless_rnr_retries) {
    tell("rnr_retry 7", "has a receive for each SEND");
  }
  return true;
}

}  // namespace

void look_for_stalls() {
  WatchedQps& all = watched_qps();
  if (const Clock::time_point now = Clock::now(); now >= all.next_look) {
    all.next_look = now + time_between_looks;
    const std::lock_guard lock{all.mutex};
    for (auto& [qp, last] : all.last_sightings) {
      if (is_stalled(*qp, last) && !last.was_told) {
        last.was_told = explain_stall(*qp);
      }
    }
  }
}

void watch_for_stalls(Qp& qp) {
  const ibv_qp_type type = qp.qp_base.qp_type;
  if (is_verbose() && (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND)) {
    const std::lock_guard lock{watched_qps().mutex};
    watched_qps().last_sightings.try_emplace(&qp);
    qp.is_watched = true;
  }
}

void stop_watching_for_stalls(Qp& qp) {
  if (std::exchange(qp.is_watched, false)) {
    const std::lock_guard lock{watched_qps().mutex};
    watched_qps().last_sightings.erase(&qp);
  }
}

}  // namespace compat
