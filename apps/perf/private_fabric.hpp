// A fabric for the two ends of one run.
#pragma once

#include <string>

#include "lib/base/file_descriptor.hpp"

namespace perf {

// The server is 192.0.2.1, and the client 192.0.2.2. The fabric's folder is removed when this
// process and its children have ended, even by SIGKILL. Create it before any thread.
class PrivateFabric {
 public:
  PrivateFabric();
  PrivateFabric(const PrivateFabric&) = delete;
  ~PrivateFabric();

  // The keys of one end's device.
  std::string keys(bool is_server) const;

 private:
  void start_cleaner();

  std::string folder_ = "/dev/shm/rdmadev-perf-XXXXXX";
  rdmadev::FileDescriptor lifeline_;  // the cleaner waits for every copy of it to close
};

}  // namespace perf
