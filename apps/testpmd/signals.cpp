#include "apps/testpmd/signals.hpp"

#include <atomic>
#include <csignal>

namespace testpmd {
namespace {

std::atomic<bool> interrupted = false;
std::atomic<bool> terminated = false;

}  // namespace

void catch_signals() {
  struct sigaction action{};
  action.sa_handler = [](int number) { (number == SIGINT ? interrupted : terminated) = true; };
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    sigaction(number, &action, nullptr);
  }
}

bool take_ctrl_c() { return interrupted.exchange(false); }
bool is_terminated() { return terminated; }

}  // namespace testpmd
