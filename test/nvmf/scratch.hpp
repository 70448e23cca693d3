// Files and commands for the tests.
#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <random>

#include "lib/nvmf/host.hpp"
#include "lib/nvmf/namespace.hpp"

namespace nvmf::test {

using namespace std::chrono_literals;
using Bytes = std::vector<std::byte>;

constexpr const char* disk_nqn = "nqn.2026-01.com.example:disk";
constexpr const char* host_nqn = "nqn.2026-01.com.example:host";
constexpr const char* other_host_nqn = "nqn.2026-01.com.example:other";
constexpr uint64_t disk_bytes = 4 << 20;
constexpr uint32_t sector = 512;
constexpr uint64_t disk_sectors = disk_bytes / sector;

inline void randomize(std::span<std::byte> bytes) {
  static std::mt19937_64 random;
  for (size_t at = 0; at + sizeof(uint64_t) <= bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, sizeof word);
  }
}

inline bool same(std::span<const std::byte> one, std::span<const std::byte> other) {
  return one.size() == other.size() && std::memcmp(one.data(), other.data(), one.size()) == 0;
}

inline bool is_zero(std::span<const std::byte> bytes) { return same(bytes, Bytes(bytes.size())); }

// tmpfs has neither direct I/O nor a way to zero a range, and the build's file system has both.
enum class Backing { ram, file, tmpfs };

class ScratchFile {
 public:
  explicit ScratchFile(Backing backing)
      : path_(std::string(backing == Backing::tmpfs ? "/dev/shm" : ".") + "/nvmf-XXXXXX") {
    close(mkstemp(path_.data()));
    std::filesystem::resize_file(path_, disk_bytes);
  }
  ScratchFile(const ScratchFile&) = delete;
  ~ScratchFile() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

  Bytes contents() const {
    Bytes bytes(std::filesystem::file_size(path_));
    std::ifstream(path_).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
    return bytes;
  }

 private:
  std::string path_;
};

inline Bytes contents_of(const Namespace& space, const ScratchFile& file) {
  if (!space.is_ram()) {
    return file.contents();
  }
  Bytes bytes(space.ram().bytes().size());
  space.ram().read(0, bytes.data(), bytes.size());
  return bytes;
}

// Makes a file's reads and writes hang in the kernel, by putting a socket in its place whose peer
// neither reads nor writes. They fail when the stall ends. A socket takes only offset 0.
class Stall {
 public:
  explicit Stall(const Namespace& space)
      : descriptor_(space.descriptor()), file_(dup(descriptor_)) {
    std::signal(SIGPIPE, SIG_IGN);
    int ends[2];
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    for (const Bytes filler(page_size);
         send(ends[0], filler.data(), page_size, MSG_DONTWAIT) > 0;) {
    }
    dup2(ends[0], descriptor_);
    close(ends[0]);
    peer_ = ends[1];
  }
  Stall(const Stall&) = delete;
  ~Stall() {
    end();
    close(file_);
  }

  void spare_new_jobs() const { dup2(file_, descriptor_); }

  void end() {
    spare_new_jobs();
    if (peer_ >= 0) {
      close(std::exchange(peer_, -1));
    }
  }

 private:
  int descriptor_;
  int file_;
  int peer_;
};

inline NamespaceConfig namespace_on(Backing backing, const ScratchFile& file) {
  return backing == Backing::ram ? NamespaceConfig{.ram_bytes = disk_bytes}
                                 : NamespaceConfig{.file = file.path()};
}

inline Command read_command(uint64_t first, uint32_t count) {
  return block_command(nvme_cmd_read, 1, first, count);
}

inline Command write_command(uint64_t first, uint32_t count) {
  return block_command(nvme_cmd_write, 1, first, count);
}

inline Command with(Command command, nvme_io_control_flags flag) {
  command.cdw12 |= flag << 16;
  return command;
}

inline Command deallocate_command(uint32_t ranges) {
  return {.opcode = nvme_cmd_dsm, .nsid = 1, .cdw10 = ranges - 1, .cdw11 = NVME_DSMGMT_AD};
}

inline Command log_command(uint8_t page, uint32_t bytes, uint32_t offset = 0) {
  return {.opcode = nvme_admin_get_log_page,
          .nsid = NVME_NSID_ALL,
          .cdw10 = (bytes / 4 - 1) << 16 | page,
          .cdw12 = offset};
}

inline Command set_feature_command(uint32_t feature, uint32_t value) {
  return {.opcode = nvme_admin_set_features, .cdw10 = feature, .cdw11 = value};
}

constexpr Command flush_command{.opcode = nvme_cmd_flush, .nsid = 1};

template <class Work>
std::string failure_of(Work work) {
  try {
    work();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "no failure";
}

}  // namespace nvmf::test
