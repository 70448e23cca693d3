// A link between two processes, through files in a folder. Neither end can take anything from under
// the other, so either may be killed at any moment, and another may take its place.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cstring>

#include "lib/base/close_on_fork.hpp"
#include "lib/emu/link/frame_ring.hpp"

namespace rdmadev::emu {
namespace {

// What travels towards one end. A new file's zeros are its first state.
struct Lane {
  // A QP's whole window fits, so that the two cores need not take turns.
  FrameRingOf<2 << 20> ring;
  alignas(64) std::atomic<bool> wants_bell;
};
using Lanes = std::array<Lane, 2>;

class FabricLink final : public Link {
 public:
  FabricLink(FileMapping memory, unsigned end, CloseOnFork own_bell, CloseOnFork peer_bell)
      : memory_(std::move(memory)),
        in_(reinterpret_cast<Lane*>(memory_.get())[end]),
        out_(reinterpret_cast<Lane*>(memory_.get())[end ^ 1]),
        own_bell_(std::move(own_bell)),
        peer_bell_(std::move(peer_bell)) {
    in_.ring.discard();
    out_.ring.drop_unpublished();
  }

  std::byte* claim() override { return out_.ring.claim(); }
  void commit(size_t size) override { out_.ring.commit(size); }

  bool flush() override {
    out_.ring.publish();
    // With the fence in descriptor(): the peer sees the frames, or this end sees its wish.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (out_.wants_bell.load(std::memory_order_relaxed) && out_.wants_bell.exchange(false)) {
      ring(peer_bell_);
    }
    return false;
  }

  std::span<const Frame> receive() override { return in_.ring.receive(); }

  // Its owner asks before each sleep, so an end that is busy costs its peer no system call.
  int descriptor() const override {
    std::array<char, 64> old_rings;
    std::ignore = read(own_bell_.get(), old_rings.data(), old_rings.size());
    in_.wants_bell = true;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (in_.ring.has_input()) {
      ring(own_bell_);
    }
    return own_bell_.get();
  }

  // A peer may be killed between taking the wish and ringing.
  std::optional<Duration> poll_interval() const override { return std::chrono::seconds{1}; }

 private:
  static void ring(const CloseOnFork& bell) { std::ignore = write(bell.get(), "", 1); }

  FileMapping memory_;
  Lane& in_;
  Lane& out_;
  CloseOnFork own_bell_;
  CloseOnFork peer_bell_;
};

Result<CloseOnFork> open_fabric_file(const std::string& path, mode_t type) {
  if (mknod(path.c_str(), type | S_IRUSR | S_IWUSR, 0) == 0 || errno == EEXIST) {
    // A FIFO that is open for reading too never raises SIGPIPE.
    if (CloseOnFork file{
            [&] { return open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOFOLLOW); }}) {
      return file;
    }
  }
  return fail(errno, "fabric=: cannot open {}: {}", path, std::strerror(errno));
}

Result<FileMapping> map_lanes(const std::string& folder) {
  const CloseOnFork file = RDMADEV_TRY(open_fabric_file(folder + "/wire", S_IFREG));
  const off_t size = lseek(file.get(), 0, SEEK_END);
  if (size != 0 && size != sizeof(Lanes)) {
    return fail(EPROTO, "fabric={} belongs to another version of rdmadev: choose another", folder);
  }
  // Allocating now turns a full file system into an error, and not into SIGBUS later.
  errno = ftruncate(file.get(), sizeof(Lanes)) == 0 ? posix_fallocate(file.get(), 0, sizeof(Lanes))
                                                    : errno;
  if (errno == 0) {
    if (FileMapping memory = file.map(0, sizeof(Lanes))) {
      return memory;
    }
  }
  return fail(errno, "fabric={}: cannot map its memory: {}", folder, std::strerror(errno));
}

}  // namespace

Result<CableEnd> join_fabric(const std::string& folder, std::optional<unsigned> wanted_end) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return fail(EACCES, "fabric={} must be a folder of yours that nobody else may write to",
                folder);
  }
  std::array<CloseOnFork, 2> bells;
  for (const unsigned end : {0, 1}) {
    bells[end] = RDMADEV_TRY(open_fabric_file(fmt::format("{}/end{}", folder, end), S_IFIFO));
  }
  for (const unsigned end : {0, 1}) {
    if (wanted_end.value_or(end) == end && flock(bells[end].get(), LOCK_EX | LOCK_NB) == 0) {
      FileMapping memory = RDMADEV_TRY(map_lanes(folder));
      return CableEnd{std::make_unique<FabricLink>(std::move(memory), end, std::move(bells[end]),
                                                   std::move(bells[end ^ 1])),
                      end};
    }
  }
  return fail(EBUSY, "fabric={}: {} in use by another device", folder,
              wanted_end ? "this end is" : "both ends are");
}

}  // namespace rdmadev::emu
