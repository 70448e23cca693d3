// The thread that reloads the configuration file. Opening and closing disks may take any time, so
// no lcore does it.
#pragma once

#include <thread>

#include "lib/nvmf/target.hpp"

namespace nvmf {

class Reloader {
 public:
  // With no file it does nothing.
  Reloader(Target& target, std::filesystem::path file);
  Reloader(const Reloader&) = delete;
  ~Reloader() { stop(); }

  // It does not wait. The target's log tells the outcome.
  void ask() { is_asked_ = true; }
  void stop();

 private:
  void run();
  void reload();

  Target& target_;
  std::filesystem::path file_;
  std::atomic<bool> is_asked_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace nvmf
