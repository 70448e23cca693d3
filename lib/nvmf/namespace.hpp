// A namespace: a raw file, a block device or RAM.
#pragma once

#include <atomic>
#include <memory>

#include "lib/nvmf/config.hpp"
#include "lib/nvmf/identity.hpp"
#include "lib/nvmf/ram_disk.hpp"

namespace nvmf {

class FileWorker;

// The same for the same name, on any machine.
Uuid uuid_of(std::string_view name);

class Namespace {
 public:
  Namespace(const NamespaceConfig& config, std::string_view subsystem_nqn);
  Namespace(const Namespace&) = delete;
  ~Namespace();

  uint32_t nsid() const { return config_.nsid; }
  const Uuid& uuid() const { return uuid_; }
  bool read_only() const { return config_.read_only; }
  unsigned block_shift() const { return block_shift_; }
  uint64_t blocks() const { return blocks_.load(std::memory_order_relaxed); }
  std::string description() const;

  bool holds(uint64_t first_block, uint64_t count) const {
    const uint64_t size = blocks();
    return first_block <= size && count <= size - first_block;
  }

  // For a file that its subsystem serves twice: makes a derived UUID depend on the number too.
  void distinguish_uuid();
  void set_size(uint64_t bytes) { blocks_ = bytes >> block_shift_; }

  bool is_ram() const { return ram_ != nullptr; }
  RamDisk& ram() const { return *ram_; }

  FileWorker& worker() const { return *worker_; }
  int descriptor() const { return descriptor_; }
  bool is_device() const { return is_device_; }
  bool uses_page_cache() const { return uses_page_cache_; }
  // False for a block device without discard. A file system shows what it lacks only when asked.
  bool may_deallocate() const { return may_deallocate_; }

  std::atomic<bool> has_lost_data = false;  // a sync of the page cache has failed
  uint32_t position = 0;                    // among its subsystem's namespaces, from 1
  uint64_t announced_blocks = 0;            // the size that hosts were last told of

 private:
  explicit Namespace(NamespaceConfig config);
  void map_ram();
  void open_file();

  NamespaceConfig config_;
  unsigned block_shift_ = 0;
  std::atomic<uint64_t> blocks_ = 0;
  Uuid uuid_{};
  Identity::Lifetime uuid_lifetime_ = Identity::Lifetime::permanent;
  std::unique_ptr<RamDisk> ram_;
  int descriptor_ = -1;
  bool is_device_ = false;
  bool uses_page_cache_ = false;
  bool may_deallocate_ = true;
  std::unique_ptr<FileWorker> worker_;
};

using Namespaces = std::vector<std::unique_ptr<Namespace>>;

}  // namespace nvmf
