// A fabric for the two ends of one run.
#pragma once

#include <string>

namespace app {

// Its folder is removed when this process and its children have ended, even by SIGKILL. Create it
// before any thread.
class PrivateFabric {
 public:
  explicit PrivateFabric(const std::string& program);
  PrivateFabric(const PrivateFabric&) = delete;
  ~PrivateFabric();

  const std::string& folder() const { return folder_; }

 private:
  void start_cleaner();

  std::string folder_;
  int lifeline_ = -1;  // the cleaner waits for every copy of it to close
};

}  // namespace app
