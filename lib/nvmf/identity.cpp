#include "lib/nvmf/identity.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/loop.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <span>

namespace nvmf {
namespace {

using Lifetime = Identity::Lifetime;

// Empty if there is no such file.
std::string first_line_of(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

// The handle by which an NFS server would name the file. On the file systems listed here it lasts
// across mounts, and has a generation number that changes when the inode is reused.
std::string handle_of(int descriptor) {
  constexpr uint32_t trusted[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                  F2FS_SUPER_MAGIC, TMPFS_MAGIC,     NFS_SUPER_MAGIC};
  struct statfs system{};
  alignas(file_handle) unsigned char space[sizeof(file_handle) + MAX_HANDLE_SZ]{};
  auto* handle = reinterpret_cast<file_handle*>(space);
  handle->handle_bytes = MAX_HANDLE_SZ;
  int mount = 0;
  if (fstatfs(descriptor, &system) != 0 ||
      std::ranges::count(trusted, static_cast<uint32_t>(system.f_type)) == 0 ||
      name_to_handle_at(descriptor, "", handle, &mount, AT_EMPTY_PATH) != 0) {
    return {};
  }
  return fmt::format("{:02x}",
                     fmt::join(std::span(space + sizeof(file_handle), handle->handle_bytes), ""));
}

// The inode number alone is not enough: a new file often gets that of one just deleted. The device
// number is left out, as it may change at a reboot.
Identity identity_of_file(int descriptor, const struct statx& facts) {
  const std::string handle = handle_of(descriptor);
  const bool has_birth = (facts.stx_mask & STATX_BTIME) != 0 && facts.stx_btime.tv_sec != 0;
  if (handle.empty() && !has_birth) {
    return {};
  }
  const statx_timestamp birth = has_birth ? facts.stx_btime : statx_timestamp{};
  return {fmt::format("inode {} born {}.{:09} handle {}", facts.stx_ino, birth.tv_sec,
                      birth.tv_nsec, handle),
          Lifetime::permanent};
}

Identity part_of(Identity whole, std::string_view part) {
  if (whole.lifetime != Lifetime::unknown) {
    whole.text += part;
  }
  return whole;
}

// Unknown if it is no loop device, or if the path in sysfs no longer leads to its file.
Identity identity_of_loop(int descriptor, const std::filesystem::path& disk) {
  const std::string path = first_line_of(disk / "loop/backing_file");
  loop_info64 loop{};
  if (path.empty() || ioctl(descriptor, LOOP_GET_STATUS64, &loop) != 0) {
    return {};
  }
  const int backing = open(path.c_str(), O_PATH | O_CLOEXEC);
  if (backing < 0) {
    return {};
  }
  struct stat facts{};
  const bool is_same = fstat(backing, &facts) == 0 && facts.st_dev == loop.lo_device &&
                       facts.st_ino == loop.lo_inode;
  Identity identity = is_same ? identity_of(backing) : Identity{};
  close(backing);
  return part_of(std::move(identity), fmt::format(" loop at {}", loop.lo_offset));
}

// `disk` is a whole disk's folder in sysfs.
Identity identity_of_disk(int descriptor, const std::filesystem::path& disk) {
  // A drive's serial number says nothing about the medium that is in it.
  if (first_line_of(disk / "removable") != "1") {
    // Of device-mapper, MD RAID, NVMe, SCSI and ATA, virtio, and MMC.
    for (const char* name : {"dm/uuid", "md/uuid", "wwid", "device/wwid", "serial", "device/cid"}) {
      const std::string value = first_line_of(disk / name);
      if (value.find_first_not_of("0- ") != value.npos) {
        return {fmt::format("{} {}", name, value), Lifetime::permanent};
      }
    }
  }
  if (Identity loop = identity_of_loop(descriptor, disk); loop.lifetime != Lifetime::unknown) {
    return loop;
  }
  // Linux numbers each disk and medium that appears, and uses no number twice in one boot.
  const std::string sequence = first_line_of(disk / "diskseq");
  const std::string boot = first_line_of("/proc/sys/kernel/random/boot_id");
  if (sequence.empty() || boot.empty()) {
    return {};
  }
  return {fmt::format("disk {} of boot {}", sequence, boot), Lifetime::until_reboot};
}

}  // namespace

Identity identity_of(int descriptor) {
  struct statx facts{};
  if (statx(descriptor, "", AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_BTIME, &facts) != 0) {
    return {};
  }
  if (!S_ISBLK(facts.stx_mode)) {
    return identity_of_file(descriptor, facts);
  }
  const std::filesystem::path device =
      fmt::format("/sys/dev/block/{}:{}", facts.stx_rdev_major, facts.stx_rdev_minor);
  // A partition is known by where it starts, since it may grow or be renumbered.
  const std::string start = first_line_of(device / "start");
  return start.empty()
             ? identity_of_disk(descriptor, device)
             : part_of(identity_of_disk(descriptor, device / ".."), " partition at " + start);
}

}  // namespace nvmf
