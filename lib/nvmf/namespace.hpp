// A namespace: a raw file, a block device or RAM.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

#include "lib/nvmf/config.hpp"
#include "lib/nvmf/identity.hpp"
#include "lib/nvmf/ram_disk.hpp"

namespace nvmf {

class FileWorker;

// The same for the same name, on any machine.
Uuid uuid_of(std::string_view name);

// Tells apart the files and block devices that exist at one time: a device and an inode number.
using FileId = std::pair<uint64_t, uint64_t>;
std::optional<FileId> file_id_of(const std::filesystem::path& path);

// What a transport keeps for a namespace or a subsystem, and needs for as long as that exists.
struct TransportState {
  virtual ~TransportState() = default;
};

class Namespace : public std::enable_shared_from_this<Namespace> {
 public:
  // A check also opens a file that a target is serving.
  enum class Purpose : uint8_t { serve, check };

  Namespace(const NamespaceConfig& config, std::string_view subsystem_nqn, Purpose purpose);
  Namespace(const Namespace&) = delete;
  ~Namespace();

  const NamespaceConfig& config() const { return config_; }
  uint32_t nsid() const { return config_.nsid; }
  const Uuid& uuid() const { return uuid_; }
  bool read_only() const { return config_.read_only; }
  unsigned block_shift() const { return block_shift_; }
  uint64_t blocks() const { return blocks_.load(std::memory_order_relaxed); }
  const std::filesystem::path& file() const { return config_.file; }
  std::string name() const;
  std::string description() const;
  // The first key in which that configuration asks for another namespace, or nothing.
  std::string_view difference_from(const NamespaceConfig& wanted) const;
  // Waits until the disk has every write. If it has not, the result says so.
  std::string sync() const;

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
  std::atomic<bool> has_logged_failure = false;
  std::atomic<bool> is_removed = false;  // from the configuration
  uint64_t serial = 0;                   // no other namespace of this target ever has it
  uint64_t announced_blocks = 0;         // the size that hosts were last told of
  std::unique_ptr<TransportState> transport;

 private:
  explicit Namespace(NamespaceConfig config);
  void map_ram();
  void open_file(Purpose purpose);
  bool open_if_served();

  NamespaceConfig config_;
  std::string subsystem_nqn_;
  std::optional<FileId> file_id_;
  uint32_t natural_block_size_ = 512;  // what it gets if the configuration gives none
  bool is_served_elsewhere_ = false;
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

using Namespaces = std::vector<std::shared_ptr<Namespace>>;  // by number

inline Namespace* find_namespace(const Namespaces& spaces, uint32_t nsid) {
  const auto found = std::ranges::lower_bound(spaces, nsid, {}, &Namespace::nsid);
  return found != spaces.end() && (*found)->nsid() == nsid ? found->get() : nullptr;
}

}  // namespace nvmf
