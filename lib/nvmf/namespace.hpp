// A namespace: a raw file, a block device or RAM.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "lib/nvmf/config.hpp"

namespace nvmf {

// The same for the same name, on any machine.
Uuid uuid_of(std::string_view name);

class Namespace {
 public:
  Namespace(const NamespaceConfig& config, std::string_view subsystem_nqn);
  Namespace(const Namespace&) = delete;
  ~Namespace();

  uint32_t nsid() const { return config_.nsid; }
  const Uuid& uuid() const { return *config_.uuid; }
  bool read_only() const { return config_.read_only; }
  unsigned block_shift() const { return block_shift_; }
  uint64_t blocks() const { return blocks_.load(std::memory_order_relaxed); }
  std::string description() const;

  bool holds(uint64_t first_block, uint64_t count) const {
    const uint64_t size = blocks();
    return first_block <= size && count <= size - first_block;
  }

  // Takes up a file's new size, and says whether it differs.
  bool resize();

  bool is_ram() const { return !ram_.empty(); }
  std::span<std::byte> ram() const { return ram_; }
  int descriptor() const { return descriptor_; }
  bool uses_page_cache() const { return uses_page_cache_; }

  // The kernel drops the pages that it fails to write back, and tells only one caller. So syncs of
  // the page cache take turns, and one that fails makes all later ones fail.
  std::atomic<bool> is_syncing = false;
  std::atomic<bool> has_lost_data = false;

  uint32_t ram_key = 0;  // the transport's local key

 private:
  Namespace() = default;
  void map_ram();
  void open_file();

  NamespaceConfig config_;
  unsigned block_shift_ = 0;
  std::atomic<uint64_t> blocks_ = 0;
  std::span<std::byte> ram_;
  int descriptor_ = -1;
  bool uses_page_cache_ = false;
};

using Namespaces = std::vector<std::unique_ptr<Namespace>>;

}  // namespace nvmf
