// What a program finds for itself when it runs from the build tree.
#pragma once

#include <cstdlib>
#include <filesystem>

namespace app {

// Lets qedr's driver find what scripts/fetch-firmware has put there. Call it before threads start.
inline void use_fetched_firmware() {
  std::error_code absent;
  const auto folder = std::filesystem::canonical(
      std::filesystem::read_symlink("/proc/self/exe", absent).parent_path() / "../..", absent);
  if (exists(folder / "build.ninja", absent) && exists(folder / "firmware/qed", absent)) {
    setenv("RDMADEV_FIRMWARE", (folder / "firmware").c_str(), 0);
  }
}

}  // namespace app
