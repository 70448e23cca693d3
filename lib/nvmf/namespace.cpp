#include "lib/nvmf/namespace.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "lib/nvmf/failure.hpp"
#include "lib/nvmf/protocol.hpp"

namespace nvmf {
namespace {

constexpr uint32_t default_block_size = 512;

// A killed target holds its file until its last write has landed, which must precede our first.
template <class Attempt>
bool take_over(Attempt attempt) {
  using namespace std::chrono_literals;
  const Time deadline = Clock::now() + 3s;
  while (!attempt()) {
    if ((errno != EBUSY && errno != EWOULDBLOCK) || Clock::now() > deadline) {
      return false;
    }
    usleep(20'000);
  }
  return true;
}

}  // namespace

Uuid uuid_of(std::string_view name) {
  Uuid uuid;
  uuid_generate_sha1(uuid.data(), *uuid_get_template("url"), name.data(), name.size());
  return uuid;
}

// Delegating makes the destructor run if a later step throws.
Namespace::Namespace(const NamespaceConfig& config, std::string_view subsystem_nqn) : Namespace() {
  config_ = config;
  if (config_.file.empty()) {
    map_ram();
  } else {
    config_.file = std::filesystem::absolute(config_.file);
    open_file();
  }
  if (blocks() == 0) {
    fail("{} is smaller than one block of {} bytes",
         config_.file.empty() ? "the RAM disk" : config_.file.native(), config_.block_size);
  }
  if (config_.uuid) {
    return;
  }
  // A host that reconnects must not take empty RAM, or another file, for the disk that it had.
  if (is_ram()) {
    uuid_generate_random(config_.uuid.emplace().data());
  } else {
    config_.uuid = uuid_of(fmt::format("nvme:{}/{}{}", subsystem_nqn, config_.nsid,
                                       config_.file.lexically_normal().native()));
  }
}

Namespace::~Namespace() {
  if (is_ram()) {
    munmap(ram_.data(), ram_.size());
  }
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
}

void Namespace::map_ram() {
  config_.block_size = std::max(config_.block_size, default_block_size);
  block_shift_ = std::countr_zero(config_.block_size);
  const uint64_t bytes = config_.ram_bytes;
  const auto installed = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  if (bytes > installed) {
    fail("a RAM disk of {} MiB does not fit this machine's {} MiB", bytes >> 20, installed >> 20);
  }
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    fail("cannot allocate a RAM disk of {} bytes: {}", bytes, std::strerror(errno));
  }
  madvise(start, bytes, MADV_HUGEPAGE);
  ram_ = {static_cast<std::byte*>(start), bytes};
  blocks_ = bytes >> block_shift_;
}

void Namespace::open_file() {
  const char* path = config_.file.c_str();
  struct statx facts{};
  if (statx(AT_FDCWD, path, 0, STATX_TYPE | STATX_DIOALIGN, &facts) != 0) {
    fail("cannot open {}: {}{}", path, std::strerror(errno),
         errno == ENOENT ? "; 'truncate -s SIZE FILE' makes an empty disk" : "");
  }
  const bool is_device = S_ISBLK(facts.stx_mode);
  if (!is_device && !S_ISREG(facts.stx_mode)) {
    fail("{} is neither a file nor a block device", path);
  }

  // O_EXCL refuses a device that is mounted.
  const int flags = O_CLOEXEC | (read_only() ? O_RDONLY : O_RDWR | (is_device ? O_EXCL : 0));
  // udev holds a shared lock on a device while it looks at it.
  const int lock = LOCK_NB | (read_only() ? LOCK_SH : LOCK_EX);
  if (!take_over([&] { return (descriptor_ = open(path, flags)) >= 0; }) ||
      !take_over([&] { return flock(descriptor_, lock) == 0; })) {
    fail("cannot open {}: {}", path,
         errno == EBUSY || errno == EWOULDBLOCK ? "it is mounted, or served already"
                                                : std::strerror(errno));
  }

  uint32_t sector = default_block_size;
  if (is_device && ioctl(descriptor_, BLKSSZGET, &sector) != 0) {
    fail("cannot read the sector size of {}: {}", path, std::strerror(errno));
  }
  if (config_.block_size == 0) {
    config_.block_size = sector;
  } else if (config_.block_size < sector) {
    fail("{} has sectors of {} bytes, so a block cannot have {}", path, sector, config_.block_size);
  }
  block_shift_ = std::countr_zero(config_.block_size);

  const uint32_t alignment = is_device ? sector : facts.stx_dio_offset_align;
  uses_page_cache_ = alignment == 0 || alignment > config_.block_size;
  if (!uses_page_cache_ && fcntl(descriptor_, F_SETFL, O_DIRECT) != 0) {
    fail("cannot use direct I/O on {}: {}", path, std::strerror(errno));
  }
  resize();
}

bool Namespace::resize() {
  const off_t bytes = is_ram() ? -1 : lseek(descriptor_, 0, SEEK_END);
  const uint64_t count = static_cast<uint64_t>(bytes) >> block_shift_;
  return bytes >= 0 && blocks_.exchange(count) != count;
}

std::string Namespace::description() const {
  char text[UUID_STR_LEN];
  uuid_unparse_lower(uuid().data(), text);
  return fmt::format("{}{}, {} blocks of {} bytes, {}uuid {}",
                     is_ram() ? "RAM" : config_.file.native(),
                     uses_page_cache_ ? " (through the page cache)" : "", blocks(),
                     config_.block_size, read_only() ? "read-only, " : "", text);
}

}  // namespace nvmf
