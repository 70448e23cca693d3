// Regions and windows: the MPT table, and the WQEs that change its entries.
#pragma once

#include "lib/emu/memory_keys.hpp"
#include "lib/emu/work.hpp"
#include "pmd/mlx4/emu/translation.hpp"
#include "pmd/mlx4/hw/wqe.hpp"

namespace rdmadev::mlx4::emu {

// What became of a WQE, and if it failed, why.
struct Verdict {
  generic::Status status = generic::Status::success;
  const char* reason = nullptr;
};

// The QP that a WQE came from.
struct Poster {
  uint32_t qp;
  uint32_t pd;
  bool may_register;
};

class Keys final : public generic::MemoryKeys {
 public:
  explicit Keys(Icm& icm) : icm_(icm) {}

  // From INIT_HCA to CLOSE_HCA.
  void open(const Profile& profile, CommandTable& commands);
  void close();

  const generic::MemoryKey* find(uint32_t key) override {
    const Key* cached = at(key);
    return cached != nullptr && cached->id == key && cached->valid ? cached : nullptr;
  }
  std::span<std::byte> map(const generic::MemoryKey& key, uint64_t offset, uint64_t length,
                           DmaDirection direction) override;
  void invalidate(uint32_t key) override { release(*at(key)); }

  // key_operations.cpp
  Verdict fast_register(const Poster& poster, const hw::FastRegisterSegment& request);
  Verdict bind(const Poster& poster, const hw::BindSegment& request);
  Verdict invalidate(const Poster& poster, uint32_t key);

 private:
  // The card's cache of an MPT entry that it owns. Changes are written through to ICM.
  struct Key : generic::MemoryKey, reserve::Allocated {
    uint32_t id = 0;
    bool valid = false;
    bool physical = false;
    uint64_t origin = 0;  // of its first byte: an IOVA, or an offset in its pages
    PageList pages{};
    uint32_t index = 0;
    Record<hw::Mpt> entry;
    Icm::Lease lease;
  };

  Key* at(uint32_t key) const {
    const uint32_t index = hw::key_index(key) & index_mask_;
    return index < keys_.size() ? keys_[index].get() : nullptr;
  }
  Result<Key*> owned(uint32_t index) const;
  Result<> adopt(uint32_t index, const Record<hw::Mpt>& entry);
  Result<> check(ConstView<hw::Mpt> entry) const;
  void commit(Key& key);
  Result<> give_back(Command& command);
  Result<> synchronise(const Command& command);

  // key_operations.cpp
  void release(Key& key);
  void unbind(Key& window);
  Verdict copy_page_list(const Key& key, const hw::FastRegisterSegment& request);

  Icm& icm_;
  const Profile* profile_ = nullptr;
  uint32_t index_mask_ = 0;
  std::vector<std::unique_ptr<Key>> keys_;
  // Entries that went back to the host, which may edit them in ICM and hand them over by SYNC_TPT.
  std::vector<bool> given_back_;
};

}  // namespace rdmadev::mlx4::emu
