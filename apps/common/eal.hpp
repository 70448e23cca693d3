// DPDK's environment, with defaults under which an emulated device needs no root or hugepages.
#pragma once

#include <sched.h>

#include <string>
#include <vector>

namespace app {

struct EalOptions {
  std::string program;
  std::vector<std::string> words;  // the user's, which override the defaults
  std::vector<std::string>
      devices;             // that will be opened: with a card, buffers are best in hugepages
  bool telemetry = false;  // for a program that runs long enough to be asked
};

// Devices must close before it goes.
class Eal {
 public:
  explicit Eal(const EalOptions& options);
  Eal(const Eal&) = delete;
  ~Eal();

  // The EAL pins its caller to the first CPU, which two programs on one host would then share.
  void unpin() const;
  int cpu_count() const { return CPU_COUNT(&allowed_); }

 private:
  cpu_set_t allowed_{};
};

}  // namespace app
