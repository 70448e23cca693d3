// The neighbour cache: MACs by IP address, and when to send ARP requests and solicitations.
#pragma once

#include <functional>
#include <list>

#include "lib/base/clock.hpp"
#include "lib/base/reserve.hpp"
#include "lib/net/interface.hpp"

namespace rdmadev::net {

enum class Resolution { done, pending, unreachable };

class Neighbours {
 public:
  // A full table forgets the neighbour that has gone unused for longest.
  static constexpr size_t capacity = 16384;
  static constexpr unsigned questions = 6;
  static constexpr Duration question_interval = std::chrono::milliseconds{500};
  // An older MAC still serves while it is asked for again.
  static constexpr Duration fresh_time = std::chrono::seconds{30};
  // A failure is cached for this long, or until one caller has seen it (at most for fresh_time).
  // The next lookup then starts a new resolution.
  static constexpr Duration failure_time = std::chrono::seconds{1};

  using Ask = std::function<void(const Gid& neighbour)>;

  explicit Neighbours(Ask ask) : ask_(std::move(ask)) {}

  Resolution find(const Gid& ip, Mac& mac, Time now);
  // A neighbour has announced its MAC.
  void update(const Gid& ip, const Mac& mac, Time now);
  // The same, for one that is about to talk to this host. It adds an entry only if there is room.
  void learn(const Gid& ip, const Mac& mac, Time now);

  // Resends requests. Returns whether any was due.
  bool step(Time now);

 private:
  struct Entry {
    Gid ip;
    std::optional<Mac> mac;
    Time settled{};      // when the last answer came, or the questions ended
    unsigned asked = 0;  // 0 unless an answer is awaited
    Time due{};
    bool failure_is_known = false;
  };
  using Entries = std::list<Entry>;

  void ask(Entry& entry, Time now);
  void settle(Entry& entry, std::optional<Mac> mac, Time now);

  Ask ask_;
  Entries entries_;  // the most recently used comes first
  reserve::Map<Gid, Entries::iterator> places_;
  reserve::Map<std::pair<Time, Gid>, Entry*> questions_;
};

}  // namespace rdmadev::net
