// A fabric has numbered slots for its members, called places. Each has a FIFO in the fabric's
// folder. Writing to it wakes the member, and locks on it say that the place is taken. The kernel
// drops them when their process ends.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <climits>
#include <optional>
#include <string>

#include "lib/base/file_descriptor.hpp"

namespace rdmadev::emu::fabric {

// Places count from 0. Users know a member by its place plus one, which is also the last byte of
// its addresses, its first LID and its port on the InfiniBand switch.
inline constexpr unsigned most_members = 250;

// The byte of the file that is locked.
enum class Hold : uint8_t {
  occupied,  // by an open device
  reserved,  // for a device that will ask for this place
};

// It makes the file if need be. On failure it returns -1, and errno is set.
inline int open_member_file(const std::string& folder, unsigned place) {
  std::array<char, PATH_MAX + 1> path{};  // not on the heap, which may be full
  fmt::format_to_n(path.data(), PATH_MAX, "{}/end{}", folder, place);
  if (mkfifo(path.data(), S_IRUSR | S_IWUSR) != 0 && errno != EEXIST) {
    return -1;
  }
  // A FIFO that is open for reading too never raises SIGPIPE.
  return ::open(path.data(), O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOFOLLOW);
}

inline struct flock lock_for(Hold hold) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(hold), .l_len = 1};
}

inline bool try_to_hold(int member_file, Hold hold) {
  struct flock lock = lock_for(hold);
  return fcntl(member_file, F_OFD_SETLK, &lock) == 0;
}

inline bool is_held_by_another(int member_file, Hold hold) {
  struct flock lock = lock_for(hold);
  return fcntl(member_file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// Takes a place that is neither occupied nor reserved. After a failure, close the descriptor.
inline bool hold_if_free(int member_file, Hold hold) {
  const Hold other = hold == Hold::occupied ? Hold::reserved : Hold::occupied;
  return !is_held_by_another(member_file, other) && try_to_hold(member_file, hold) &&
         !is_held_by_another(member_file, other);
}

// Calls the visitor with the name of each entry of the folder, and the folder's descriptor.
template <class Visit>
void each_entry_of(const std::string& folder, const Visit& visit) {
  const std::unique_ptr<DIR, int (*)(DIR*)> entries{opendir(folder.c_str()), closedir};
  while (const dirent* entry = entries ? readdir(entries.get()) : nullptr) {
    visit(entry->d_name, dirfd(entries.get()));
  }
}

// Whether any place is occupied or reserved.
inline bool is_in_use(const std::string& folder) {
  bool is_held = false;
  each_entry_of(folder, [&](const char* name, int parent) {
    if (!is_held && std::string_view{name}.starts_with("end")) {
      const FileDescriptor file{openat(parent, name, O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOFOLLOW)};
      is_held = is_held_by_another(file.get(), Hold::occupied) ||
                is_held_by_another(file.get(), Hold::reserved);
    }
  });
  return is_held;
}

// What the operator and the subnet manager have set lasts while anyone uses the fabric. Whoever
// finds it unused leaves this file, and whoever maps the shared state next removes it and starts
// afresh.
inline std::string fresh_start_mark(const std::string& folder) { return folder + "/fresh"; }

inline void start_afresh_if_unused(const std::string& folder) {
  if (!is_in_use(folder)) {
    mknod(fresh_start_mark(folder).c_str(), S_IFREG | S_IRUSR | S_IWUSR, 0);
  }
}

struct Reservation {
  unsigned place;
  FileDescriptor file;  // the reservation lasts while this or a duplicate is open
};

// The first free place, or the wanted one. On failure errno is set, to EBUSY if it is not free.
inline std::optional<Reservation> reserve_place(const std::string& folder,
                                                std::optional<unsigned> wanted = std::nullopt) {
  start_afresh_if_unused(folder);
  for (unsigned place = wanted.value_or(0); place <= wanted.value_or(most_members - 1); ++place) {
    FileDescriptor file{open_member_file(folder, place)};
    if (!file) {
      return std::nullopt;
    }
    if (hold_if_free(file.get(), Hold::reserved)) {
      return Reservation{place, std::move(file)};
    }
  }
  errno = EBUSY;
  return std::nullopt;
}

}  // namespace rdmadev::emu::fabric
