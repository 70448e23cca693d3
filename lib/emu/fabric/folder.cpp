#include "lib/emu/fabric/folder.hpp"

#include <filesystem>

#include "lib/base/host_page.hpp"

namespace rdmadev::emu::fabric {
namespace {

// The version comes first in the file, and is 0 until someone has set it.
bool has_other_version(const std::string& path) {
  const FileDescriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW)};
  uint32_t version = 0;
  return read(file.get(), &version, sizeof version) == sizeof version && version != 0 &&
         version != format_version;
}

void forget_earlier_use(SharedState& shared) {
  shared.rule_count = 0;
  shared.infiniband = {};
  for (Member& member : shared.members) {
    member.is_down = false;
    member.side = 0;
    std::construct_at(&member.traffic);
  }
}

}  // namespace

bool give_memory(void* start, size_t size) {
  const size_t lead = reinterpret_cast<uintptr_t>(start) % host_page().bytes();
  return madvise(static_cast<std::byte*>(start) - lead, lead + size, MADV_POPULATE_WRITE) == 0;
}

Result<Folder> Folder::open(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return fail(EACCES, "fabric={} must be a folder of yours that nobody else may write to", path);
  }
  // The program may change its directory.
  std::error_code ignored;
  std::string whole_path = std::filesystem::absolute(path, ignored);
  const std::string name = whole_path + "/switch";
  start_afresh_if_unused(whole_path);
  const bool is_fresh = unlink(fresh_start_mark(whole_path).c_str()) == 0;
  if (is_fresh && has_other_version(name)) {
    unlink(name.c_str());
  }
  const CloseOnFork file{[&] {
    return ::open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
  }};
  if (has_other_version(name)) {
    return fail(EPROTO, "fabric={} is in use by another version of rdmadev: choose another", path);
  }
  FileMapping memory =
      file && ftruncate(file.get(), sizeof(File)) == 0 ? file.map(0, sizeof(File)) : FileMapping{};
  if (!memory) {
    return fail(errno, "fabric={}: cannot map {}: {}", path, name, std::strerror(errno));
  }
  if (!give_memory(memory.get(), sizeof(SharedState))) {
    return fail(ENOSPC, "fabric={}: its file system is full", path);
  }
  Folder folder{std::move(whole_path), std::move(memory)};
  folder.state().version = format_version;
  if (is_fresh) {
    forget_earlier_use(folder.state());
  }
  return folder;
}

CloseOnFork Folder::open_member(unsigned place) const {
  return CloseOnFork{[&] { return open_member_file(path_, place); }};
}

bool Folder::is_occupied(unsigned place) const {
  return member(place).generation % 2 == 1 &&
         is_held_by_another(FileDescriptor{open_member_file(path_, place)}.get(), Hold::occupied);
}

void Folder::announce_change() const {
  ++state().epoch;
  for (unsigned place = 0; place < place_count; ++place) {
    wake(place);
  }
}

bool Folder::is_asleep(unsigned place) const {
  // Pairs with the fence before a member sleeps: it sees our frames, or we see that it sleeps.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return member(place).wants_bell.load(std::memory_order_relaxed);
}

void Folder::wake(unsigned place, int member_file) const {
  if (is_asleep(place) && member(place).wants_bell.exchange(false)) {
    const FileDescriptor opened{member_file < 0 ? open_member_file(path_, place) : -1};
    std::ignore = write(member_file < 0 ? opened.get() : member_file, "", 1);
  }
}

}  // namespace rdmadev::emu::fabric
