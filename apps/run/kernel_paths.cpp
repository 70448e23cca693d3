#include "apps/run/kernel_paths.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "apps/common/failure.hpp"

namespace run {
namespace {

namespace fs = std::filesystem;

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

bool open_devices_with(const fs::path& libibverbs) {
  void* const library = dlopen(libibverbs.c_str(), RTLD_NOW);
  if (library == nullptr) {
    fmt::print(stderr, "rdmadev-run: {}\n", dlerror());
    return false;
  }
  const auto list =
      reinterpret_cast<decltype(&ibv_get_device_list)>(dlsym(library, "ibv_get_device_list"));
  const auto open = reinterpret_cast<decltype(&ibv_open_device)>(dlsym(library, "ibv_open_device"));
  int count = 0;
  static ibv_device** const devices = list(&count);
  return devices != nullptr && std::all_of(devices, devices + count, open);
}

// Whoever opens a device writes its files. A script may read them before any program has, so a
// child opens each once, and gives them up again by ending.
void describe_devices(const fs::path& libibverbs) {
  const pid_t child = fork();
  if (child == 0) {
    std::exit(open_devices_with(libibverbs) ? 0 : 1);
  }
  int status = 0;
  insist(child > 0 && waitpid(child, &status, 0) == child, "start a process");
  if (status != 0) {
    app::fail("--sysfs cannot describe the device, since it cannot be opened");
  }
}

}  // namespace

void show_kernel_paths(const std::vector<std::string>& device_names, const fs::path& libibverbs) {
  enter_namespace();
  const fs::path nodes = add_infiniband_to("/dev");
  for (const std::string& name : device_names) {
    fs::create_symlink("/dev/null", nodes / name);
  }
  add_infiniband_to("/sys/class");
  describe_devices(libibverbs);
}

}  // namespace run
