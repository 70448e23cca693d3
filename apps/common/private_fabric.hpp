// A fabric for the two ends of one run.
#pragma once

#include <string>

namespace app {

// The server is 192.0.2.1, and the client 192.0.2.2. The fabric's folder is removed when this
// process and its children have ended, even by SIGKILL. Create it before any thread.
class PrivateFabric {
 public:
  explicit PrivateFabric(const std::string& program);
  PrivateFabric(const PrivateFabric&) = delete;
  ~PrivateFabric();

  // The keys of one end's device.
  std::string keys(bool is_server) const;

 private:
  void start_cleaner();

  std::string folder_;
  int lifeline_ = -1;  // the cleaner waits for every copy of it to close
};

}  // namespace app
