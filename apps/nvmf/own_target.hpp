// The bench's own target: a RAM disk in a child process, on a link that rdmadev-perf uses.
#pragma once

#include "apps/common/pair.hpp"
#include "apps/nvmf/options.hpp"

namespace nvmf {

class OwnTarget {
 public:
  static constexpr const char* address = "192.0.2.1";

  // Before the EAL starts. It returns once the target listens.
  explicit OwnTarget(const Options& options);

  // Without mtu=, a client asks for no more than a 1500-byte link carries.
  std::string host_spec() const { return emulator_ + ",mtu=4200," + link_.keys(false); }

 private:
  [[noreturn]] void run(const Options& options, int report) const;

  std::string emulator_;
  app::PairLink link_;
  std::optional<app::Child> child_;
};

}  // namespace nvmf
