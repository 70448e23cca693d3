#include "apps/run/seat.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "apps/common/failure.hpp"

namespace run {
namespace {

namespace fs = std::filesystem;

// Out of the way of programs and scripts that choose their own low numbers.
constexpr int lowest_seat_descriptor = 100;

// Anyone may create names there, so this checks what it has opened. It holds the lock until exec.
fs::path lock_own_folder() {
  fs::path path = fmt::format("/dev/shm/rdmadev-{}", geteuid());
  const bool exists = mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST;
  const int folder =
      exists ? open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
  struct stat status{};
  if (folder < 0 || fstat(folder, &status) != 0) {
    app::fail("cannot use the folder {}: {}", path.string(), std::strerror(errno));
  }
  if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    app::fail("{} must be yours, and closed to other users: have it removed", path.string());
  }
  flock(folder, LOCK_EX);
  return path;
}

bool is_held(const fs::path& path) {
  const int file = open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
  const bool held = file >= 0 && flock(file, LOCK_EX | LOCK_NB) != 0;
  close(file);
  return held;
}

// A run may be killed, so each clears away what earlier ones have left.
void remove_idle_fabrics(const fs::path& folder) {
  for (const fs::path& fabric : fs::directory_iterator{folder}) {
    // Testing a lock takes it for a moment, so the ends, which a device tries once, come last.
    if (!fs::is_directory(fabric) || (!is_held(fabric / "seat0") && !is_held(fabric / "seat1") &&
                                      std::none_of(fs::directory_iterator{fabric}, {}, is_held))) {
      fs::remove_all(fabric);
    }
  }
}

// The device holds endN. That covers a daemon which has closed the descriptors that it inherited.
bool try_seat(const fs::path& fabric, unsigned end) {
  const fs::path seat = fabric / fmt::format("seat{}", end);
  if (is_held(seat) || is_held(fabric / fmt::format("end{}", end))) {
    return false;
  }
  const int file = open(seat.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0 || flock(file, LOCK_EX) != 0 || fcntl(file, F_DUPFD, lowest_seat_descriptor) < 0) {
    app::fail("cannot lock {}: {}", seat.string(), std::strerror(errno));
  }
  return true;
}

}  // namespace

Seat take_seat(const std::string& fabric_name) {
  const fs::path folder = lock_own_folder();
  remove_idle_fabrics(folder);
  const fs::path fabric = folder / fabric_name;
  mkdir(fabric.c_str(), S_IRWXU);
  for (const unsigned end : {0, 1}) {
    if (try_seat(fabric, end)) {
      return {fabric, end};
    }
  }
  app::fail("two runs are on the fabric '{}' already: end one, or give another --fabric NAME",
            fabric_name);
}

}  // namespace run
