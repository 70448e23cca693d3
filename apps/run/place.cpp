#include "apps/run/place.hpp"

#include <sys/file.h>

#include <cstring>

#include "apps/fabric/names.hpp"
#include "lib/emu/fabric/member_file.hpp"

namespace run {
namespace {

namespace fs = std::filesystem;
namespace fabric = rdmadev::emu::fabric;
using rdmadev::FileDescriptor;

// Out of the way of programs and scripts that choose their own low numbers.
constexpr int lowest_reservation_descriptor = 100;

// Anyone may create names in /dev/shm, so this checks what it has opened.
FileDescriptor lock_own_folder(const fs::path& path) {
  const bool exists = mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST;
  FileDescriptor folder{exists ? open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                               : -1};
  struct stat status{};
  if (!folder || fstat(folder.get(), &status) != 0) {
    app::fail("cannot use the folder {}: {}; give --fabric another folder", path.string(),
              std::strerror(errno));
  }
  if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    app::fail("{} must be yours, and closed to other users: have it removed", path.string());
  }
  flock(folder.get(), LOCK_EX);
  return folder;
}

// A run may be killed, so each clears away what earlier ones have left.
void remove_idle_fabrics(const fs::path& folder) {
  for (const fs::path& named : fs::directory_iterator{folder}) {
    if (!fabric::is_in_use(named)) {
      fs::remove_all(named);
    }
  }
}

}  // namespace

Place reserve_place(const std::string& name, std::optional<unsigned> wanted) {
  const fs::path folder = fabric_names::fabric_folder(name);
  FileDescriptor lock;
  if (!fabric_names::names_a_folder(name)) {
    lock = lock_own_folder(folder.parent_path());
    remove_idle_fabrics(folder.parent_path());
  }
  mkdir(folder.c_str(), S_IRWXU);
  const std::optional<fabric::Reservation> reservation = fabric::reserve_place(folder, wanted);
  if (!reservation && errno == EBUSY) {
    wanted ? app::fail("192.0.2.{} is taken on the fabric '{}'", *wanted + 1, name)
           : app::fail("the fabric '{}' has {} members already", name, fabric::most_members);
  }
  if (!reservation || fcntl(reservation->file.get(), F_DUPFD, lowest_reservation_descriptor) < 0) {
    app::fail("cannot use the folder {}: {}", folder.string(), std::strerror(errno));
  }
  return {folder, reservation->place};
}

}  // namespace run
