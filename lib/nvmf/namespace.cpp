#include "lib/nvmf/namespace.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "lib/nvmf/failure.hpp"
#include "lib/nvmf/file_worker.hpp"

namespace nvmf {
namespace {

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

// Linux looks for support before it looks at the range, and this range is never valid.
bool supports_discard(int device) {
  uint64_t misaligned[] = {1, 0};
  return ioctl(device, BLKDISCARD, misaligned) == 0 || errno != EOPNOTSUPP;
}

std::string_view caveat_for(Identity::Lifetime lifetime) {
  switch (lifetime) {
    case Identity::Lifetime::until_reboot:
      return " (until a reboot: the device has no lasting identity, so set uuid or --uuid)";
    case Identity::Lifetime::unknown:
      return " (until the target stops: no lasting identity was found, so set uuid or --uuid)";
    default:
      return "";
  }
}

}  // namespace

Uuid uuid_of(std::string_view name) {
  Uuid uuid;
  uuid_generate_sha1(uuid.data(), *uuid_get_template("url"), name.data(), name.size());
  return uuid;
}

std::optional<FileId> file_id_of(const std::filesystem::path& path) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0) {
    return std::nullopt;
  }
  return S_ISBLK(facts.st_mode) ? FileId{facts.st_rdev, 0} : FileId{facts.st_dev, facts.st_ino};
}

Namespace::Namespace(NamespaceConfig config) : config_(std::move(config)) {}

// Delegating makes the destructor run if a later step throws.
Namespace::Namespace(const NamespaceConfig& config, std::string_view subsystem_nqn, Purpose purpose)
    : Namespace(config) {
  subsystem_nqn_ = subsystem_nqn;
  if (config_.file.empty()) {
    map_ram();
  } else {
    config_.file = std::filesystem::absolute(config_.file);
    open_file(purpose);
    file_id_ = file_id_of(config_.file);
  }
  if (blocks() == 0) {
    fail("{} is smaller than one block of {} bytes",
         config_.file.empty() ? "the RAM disk" : config_.file.native(), config_.block_size);
  }
  announced_blocks = blocks();
  // A host that reconnects must not take empty RAM, or another file, for the disk that it had.
  uuid_generate_random(uuid_.data());
  if (config_.uuid) {
    uuid_ = *config_.uuid;
  } else if (!is_ram()) {
    const Identity identity = identity_of(descriptor_);
    uuid_lifetime_ = identity.lifetime;
    // Linux refuses a UUID that another subsystem has, and two may serve one read-only file.
    if (identity.lifetime != Identity::Lifetime::unknown) {
      uuid_ = uuid_of(fmt::format("nvme:{} {}", subsystem_nqn, identity.text));
    }
  }
  if (!is_ram()) {
    worker_ = std::make_unique<FileWorker>(*this);
  }
}

void Namespace::distinguish_uuid() {
  if (!config_.uuid) {
    uuid_ = uuid_of(fmt::format("{:02x} namespace {}", fmt::join(uuid_, ""), nsid()));
  }
}

Namespace::~Namespace() {
  transport.reset();  // it may have registered the RAM
  worker_.reset();
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
}

void Namespace::map_ram() {
  config_.block_size = std::max(config_.block_size, natural_block_size_);
  block_shift_ = std::countr_zero(config_.block_size);
  ram_ = std::make_unique<RamDisk>(config_.ram_bytes);
  set_size(config_.ram_bytes);
}

// A target locks its files, and a mount does not.
bool Namespace::open_if_served() {
  descriptor_ = open(config_.file.c_str(), O_CLOEXEC | (read_only() ? O_RDONLY : O_RDWR));
  if (descriptor_ < 0) {
    return false;
  }
  if (flock(descriptor_, LOCK_NB | (read_only() ? LOCK_SH : LOCK_EX)) != 0 &&
      errno == EWOULDBLOCK) {
    return true;
  }
  close(std::exchange(descriptor_, -1));
  return false;
}

void Namespace::open_file(Purpose purpose) {
  const char* path = config_.file.c_str();
  struct statx facts{};
  if (statx(AT_FDCWD, path, 0, STATX_TYPE | STATX_DIOALIGN, &facts) != 0) {
    fail("cannot open {}: {}{}", path, std::strerror(errno),
         errno == ENOENT ? "; 'truncate -s SIZE FILE' makes an empty disk" : "");
  }
  is_device_ = S_ISBLK(facts.stx_mode);
  if (!is_device_ && !S_ISREG(facts.stx_mode)) {
    fail("{} is neither a file nor a block device", path);
  }

  // O_EXCL refuses a device that is mounted.
  const int flags = O_CLOEXEC | (read_only() ? O_RDONLY : O_RDWR | (is_device_ ? O_EXCL : 0));
  // udev holds a shared lock on a device while it looks at it.
  const int lock = LOCK_NB | (read_only() ? LOCK_SH : LOCK_EX);
  is_served_elsewhere_ = purpose == Purpose::check && open_if_served();
  if (!is_served_elsewhere_ && (!take_over([&] {
        return (descriptor_ = open(path, flags)) >= 0;
      }) || !take_over([&] { return flock(descriptor_, lock) == 0; }))) {
    fail("cannot open {}: {}", path,
         errno == EBUSY || errno == EWOULDBLOCK
             ? "it is mounted, or served already; before a reload moves it, one must remove it"
             : std::strerror(errno));
  }

  uint32_t& sector = natural_block_size_;
  if (is_device_ && ioctl(descriptor_, BLKSSZGET, &sector) != 0) {
    fail("cannot read the sector size of {}: {}", path, std::strerror(errno));
  }
  if (config_.block_size == 0) {
    config_.block_size = sector;
  } else if (config_.block_size < sector) {
    fail("{} has sectors of {} bytes, so a block cannot have {}", path, sector, config_.block_size);
  }
  block_shift_ = std::countr_zero(config_.block_size);

  const uint32_t alignment = is_device_ ? sector : facts.stx_dio_offset_align;
  uses_page_cache_ = alignment == 0 || alignment > config_.block_size;
  if (!uses_page_cache_ && fcntl(descriptor_, F_SETFL, O_DIRECT) != 0) {
    fail("cannot use direct I/O on {}: {}", path, std::strerror(errno));
  }
  may_deallocate_ = !is_device_ || supports_discard(descriptor_);
  set_size(std::max<off_t>(lseek(descriptor_, 0, SEEK_END), 0));
}

std::string_view Namespace::difference_from(const NamespaceConfig& wanted) const {
  if (wanted.file.empty() != is_ram() || (!is_ram() && file_id_of(wanted.file) != file_id_)) {
    return "file";
  }
  if (wanted.ram_bytes != config_.ram_bytes) {
    return "ram";
  }
  if ((wanted.block_size != 0 ? wanted.block_size : natural_block_size_) != config_.block_size) {
    return "block_size";
  }
  if (wanted.read_only != read_only()) {
    return "read_only";
  }
  // Writing down the UUID that it has is no change.
  return wanted.uuid == config_.uuid || wanted.uuid == uuid_ ? "" : "uuid";
}

std::string Namespace::sync() const {
  const int error = is_ram() || read_only() || fdatasync(descriptor_) == 0 ? 0 : errno;
  if (error == 0 && !has_lost_data) {
    return {};
  }
  return fmt::format("{}: not all writes have reached the disk: {}", name(),
                     std::strerror(error != 0 ? error : EIO));
}

std::string Namespace::name() const {
  return fmt::format("{} namespace {}", subsystem_nqn_, nsid());
}

std::string Namespace::description() const {
  char text[UUID_STR_LEN];
  uuid_unparse_lower(uuid().data(), text);
  return fmt::format(
      "{}{}, {} blocks of {} bytes, {}{}{}uuid {}{}", is_ram() ? "RAM" : config_.file.native(),
      uses_page_cache_ ? " (through the page cache)" : "", blocks(), config_.block_size,
      read_only() ? "read-only, " : "", may_deallocate_ ? "" : "no discard, ",
      is_served_elsewhere_ ? "being served, " : "", text, caveat_for(uuid_lifetime_));
}

}  // namespace nvmf
