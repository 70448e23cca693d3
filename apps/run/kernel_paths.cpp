#include "apps/run/kernel_paths.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "apps/common/failure.hpp"
#include "lib/compat/environment.hpp"

namespace run {
namespace {

namespace fs = std::filesystem;

constexpr int gids_shown = 32;

void insist(bool succeeded, std::string_view step) {
  if (!succeeded) {
    app::fail("--sysfs cannot {}: {}", step, std::strerror(errno));
  }
}

void write_file(const fs::path& path, const std::string& text) {
  insist(static_cast<bool>(std::ofstream{path} << text << std::flush), "write " + path.string());
}

void enter_namespace() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  insist(unshare(user == 0 ? CLONE_NEWNS : CLONE_NEWNS | CLONE_NEWUSER) == 0,
         "make a mount namespace");
  if (user != 0) {
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", fmt::format("{0} {0} 1", user));
    write_file("/proc/self/gid_map", fmt::format("{0} {0} 1", group));
  }
  insist(mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0, "keep its mounts private");
}

// Covers the folder with one that has the same entries, but an empty "infiniband" to write in.
fs::path add_infiniband_to(const fs::path& folder) {
  const int covered = open(folder.c_str(), O_PATH | O_CLOEXEC);
  const int outer =
      open_tree(AT_FDCWD, folder.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
  insist(mount("rdmadev", folder.c_str(), "tmpfs", 0, "mode=755") == 0, "cover " + folder.string());
  for (const auto& entry : fs::directory_iterator(fmt::format("/proc/self/fd/{}", covered))) {
    const fs::path copy = folder / entry.path().filename();
    if (entry.is_symlink()) {
      fs::copy_symlink(entry, copy);
    } else if (copy.filename() == "ptmx") {
      // It works only beside its "pts", on the same mount.
      fs::create_directory(folder / ".outer");
      insist(move_mount(outer, "", AT_FDCWD, (folder / ".outer").c_str(),
                        MOVE_MOUNT_F_EMPTY_PATH) == 0,
             "keep " + copy.string());
      fs::create_symlink(".outer/ptmx", copy);
    } else if (copy.filename() != "infiniband") {
      entry.is_directory() ? void(fs::create_directory(copy)) : write_file(copy, "");
      insist(mount(entry.path().c_str(), copy.c_str(), nullptr, MS_BIND | MS_REC, nullptr) == 0,
             "mount " + copy.string());
    }
  }
  close(outer);
  close(covered);
  fs::create_directory(folder / "infiniband");
  return folder / "infiniband";
}

}  // namespace

void show_kernel_paths(bool is_roce_v2) {
  enter_namespace();
  fs::create_symlink("/dev/null", add_infiniband_to("/dev") / compat::environment::device_name);
  const fs::path port =
      add_infiniband_to("/sys/class") / compat::environment::device_name / "ports/1";
  fs::create_directories(port / "pkeys");
  write_file(port / "pkeys/0", "0xffff\n");
  const fs::path types = port / "gid_attrs/types";
  fs::create_directories(types);
  for (int index = 0; index < gids_shown; ++index) {
    write_file(types / std::to_string(index), is_roce_v2 ? "RoCE v2\n" : "IB/RoCE v1\n");
  }
}

}  // namespace run
