// Memory keys: their commands, and the walk from a key's address to host memory.
#pragma once

#include "lib/emu/memory_keys.hpp"
#include "pmd/mlx5/emu/verbs/common.hpp"
#include "pmd/mlx5/hw/mkey.hpp"
#include "pmd/mlx5/hw/umr.hpp"

namespace rdmadev::mlx5::emu {

inline constexpr unsigned log_max_mkeys = 20;
inline constexpr unsigned max_key_indirection = 4;

// Two MTT entries, or one KLM.
using Octword = std::array<Be64, 2>;

// Its MemoryKey part and the members after `translations` follow from `context`: after changing
// that, call Mkeys::changed().
struct Mkey : generic::MemoryKey, ScatteredObject {
  using ScatteredObject::ScatteredObject;

  Record<hw::Mkc> context;
  Use<ProtectionDomain> domain;
  uint32_t capacity = 0;                  // in octwords
  reserve::Vector<Octword> translations;  // as far as they have been written

  hw::MkeyAccessMode mode = hw::MkeyAccessMode::pa;
  bool free = false;
  uint8_t variant = 0;
  uint8_t page_shift = 0;

  // For a list of KLMs: what was learnt about the keys that it names, and when.
  uint64_t resolved_at = 0;
  unsigned height = 0;
  reserve::Vector<uint64_t> klm_ends;
};

class Mkeys final : public generic::MemoryKeys {
 public:
  Mkeys(Hca& hca, uint64_t seed);

  const generic::MemoryKey* find(uint32_t key) override { return resolve(key, 0); }
  std::span<std::byte> map(const generic::MemoryKey& key, uint64_t offset, uint64_t length,
                           generic::DmaDirection direction) override;
  void invalidate(uint32_t key) override;

  // Local access from a queue of that PD, with every check. A privileged queue may also use the
  // reserved key, and one of generic::any_pd every key.
  [[nodiscard]] bool read(uint32_t key, uint32_t pd, uint64_t address, std::span<std::byte> to,
                          bool privileged = false);
  [[nodiscard]] bool write(uint32_t key, uint32_t pd, uint64_t address,
                           std::span<const std::byte> from);

  // Free or not, and whatever its low byte.
  Mkey* at_index(uint32_t index) const { return table_.find(index); }
  void changed(Mkey& key);

 private:
  const Mkey* resolve(uint32_t key, unsigned depth);
  bool resolve_klms(Mkey& key, unsigned depth);
  std::span<std::byte> map_klms(const Mkey& key, uint64_t offset, uint64_t length,
                                generic::DmaDirection direction);
  template <class Byte>
  bool copy(uint32_t key, uint32_t pd, bool privileged, uint64_t address, std::span<Byte> bytes);

  Outcome<> create(const Call<hw::CreateMkeyIn, hw::CreateMkeyOut>& call);
  Outcome<> destroy(const Call<hw::DestroyMkeyIn>& call);
  Outcome<> query(const Call<hw::QueryMkeyIn, hw::QueryMkeyOut>& call);
  Outcome<> query_special(const Call<hw::MboxIn, hw::QuerySpecialContextsOut>& call);

  Hca& hca_;
  generic::Dma& dma_;
  ScatteredTable<Mkey, log_max_mkeys> table_;
  Mkey reserved_;
  uint64_t generation_ = 1;  // counts changes to any key
  uint64_t octwords_promised_ = 0;
};

}  // namespace rdmadev::mlx5::emu
