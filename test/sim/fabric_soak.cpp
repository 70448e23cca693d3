// Real processes on a real fabric, in real time. Storms of faults, partitions, stops and kills take
// turns with calms, in which the traffic of every pair must resume.
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "test/sim/soak_member.hpp"

namespace rdmadev::sim {
namespace {

// The first of each family is never killed, so that a leak would show.
constexpr unsigned lasting_members = 3;
constexpr Duration storm_duration = 5s;
constexpr Duration time_to_resume = 60s;

class Soak {
 public:
  explicit Soak(Duration length) : length_(length) {
    insist(&board_ != MAP_FAILED, "cannot map shared memory");
    for (unsigned place = 0; place < soak_members; ++place) {
      start(place);
    }
  }

  void run() {
    await_all_pairs();
    for (start_ = Clock::now(); Clock::now() < start_ + length_; ++storms_) {
      for (const Time end = Clock::now() + storm_duration; Clock::now() < end;) {
        do_harm();
        watch_for(up_to(500ms));
      }
      fabric_.set_faults({});
      await_all_pairs();
    }
    board_.is_over = true;
    for (unsigned place = 0; place < soak_members; ++place) {
      int status = -1;
      waitpid(processes_[place], &status, 0);
      insist(status == 0, "member {} has ended with status {:#x}", place + 1, status);
    }
    report();
  }

 private:
  // The least that a member has held in each fifth of the run. Bursts of work make it swing.
  struct Lowest {
    size_t memory = SIZE_MAX;
    size_t descriptors = SIZE_MAX;
  };

  void start(unsigned place) {
    const uint64_t seed = below(UINT64_MAX);
    processes_[place] = fork();
    insist(processes_[place] >= 0, "cannot start a process");
    if (processes_[place] == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      begin_world(seed);
      run_member(place, fabric_, board_);
      _exit(0);
    }
  }

  void do_harm() {
    const unsigned victim = below(soak_members);
    if (const uint64_t lot = below(10); lot < 5) {
      fabric_.set_any_faults();
    } else if (lot < 7) {
      fabric_.cut_off(victim, Clock::now() + up_to(1s));
    } else if (lot < 8) {
      kill(processes_[victim], SIGSTOP);
      watch_for(up_to(1s));
      kill(processes_[victim], SIGCONT);
    } else {
      kill_and_replace(lasting_members + below(soak_members - lasting_members));
    }
  }

  // The successor comes before or after the others have noticed.
  void kill_and_replace(unsigned place) {
    int status = 0;
    kill(processes_[place], SIGKILL);
    waitpid(processes_[place], &status, 0);
    insist(status == SIGKILL, "member {} has ended with status {:#x}", place + 1, status);
    watch_for(happens(0.5) ? up_to(1s) : 0s);
    start(place);
    ++kills_;
  }

  void await_all_pairs() {
    const Time began = Clock::now();
    std::array<std::array<uint64_t, soak_members>, soak_members> before;
    each_pair([&](unsigned from, unsigned to, auto& pair) { before[from][to] = pair.successes; });
    each_pair([&](unsigned from, unsigned to, auto& pair) {
      while (pair.successes < before[from][to] + 3) {
        insist(Clock::now() < began + time_to_resume, "RC from member {} to {} does not resume",
               from + 1, to + 1);
        watch_for(20ms);
      }
    });
    longest_calm_ = std::max(longest_calm_, Clock::now() - began);
  }

  void each_pair(const auto& visit) {
    for (unsigned from = 0; from < soak_members; ++from) {
      for (unsigned to = 0; to < soak_members; ++to) {
        if (from != to) {
          visit(from, to, board_.pairs[from][to]);
        }
      }
    }
  }

  void watch_for(Duration time) {
    for (const Time end = Clock::now() + time; Clock::now() < end; sleep_for(20ms)) {
      fabric_.step();
      int status = 0;
      const pid_t ended = waitpid(-1, &status, WNOHANG);
      insist(ended == 0, "member {} has ended with status {:#x}",
             std::ranges::find(processes_, ended) - processes_.begin() + 1, status);
      for (unsigned place = 0; place < lasting_members; ++place) {
        note(place, board_.holdings[place]);
      }
    }
  }

  void note(unsigned place, const SoakBoard::Holdings& holdings) {
    // One each way for each peer, and one whose sender has just been replaced.
    insist(holdings.rings <= 2 * (soak_members - 1) + 1, "member {} has mapped {} rings", place + 1,
           holdings.rings.load());
    if (start_ != never) {
      Lowest& lowest = lowest_[place][std::min<size_t>(5 * (Clock::now() - start_) / length_, 4)];
      lowest.memory = std::min<size_t>(lowest.memory, holdings.memory);
      lowest.descriptors = std::min<size_t>(lowest.descriptors, holdings.descriptors);
    }
  }

  void report() {
    uint64_t successes = 0;
    uint64_t failures = 0;
    each_pair([&](unsigned /*from*/, unsigned /*to*/, auto& pair) {
      successes += pair.successes;
      failures += pair.failures;
    });
    fmt::print("{} requests succeeded and {} failures were told, in {} storms with {} kills.\n",
               successes, failures, storms_, kills_);
    fmt::print("Every pair resumed within {:.1f} s.\n",
               std::chrono::duration<double>{longest_calm_}.count());
    for (unsigned place = 0; place < lasting_members; ++place) {
      const Lowest& early = lowest_[place][1];
      const Lowest& late = lowest_[place][4];
      fmt::print("Member {}: memory went from {} to {} KiB, and descriptors from {} to {}.\n",
                 place + 1, early.memory >> 10, late.memory >> 10, early.descriptors,
                 late.descriptors);
      std::fflush(stdout);
      // The figure swings with the number of connections, and of peers that are alive.
      insist(late.memory < early.memory + (512 << 10) &&
                 late.descriptors <= early.descriptors + soak_members - lasting_members,
             "member {} has leaked", place + 1);
    }
  }

  Duration length_;
  Time start_ = never;
  Fabric fabric_{soak_members};
  SoakBoard& board_ = *static_cast<SoakBoard*>(
      mmap(nullptr, sizeof(SoakBoard), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::array<pid_t, soak_members> processes_{};
  std::array<std::array<Lowest, 5>, lasting_members> lowest_;
  Duration longest_calm_{};
  unsigned storms_ = 0;
  unsigned kills_ = 0;
};

}  // namespace
}  // namespace rdmadev::sim

int main(int argc, char** argv) try {
  using namespace rdmadev::sim;
  insist(argc == 2, "usage: fabric_soak SECONDS");
  begin_world(arc4random());
  Soak{std::chrono::seconds{std::stoul(argv[1])}}.run();
} catch (const std::exception& error) {
  rdmadev::sim::report_violation(error.what());
}
