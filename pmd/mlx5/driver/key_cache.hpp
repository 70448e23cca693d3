// Keeps the keys of deregistered regions, so that later registrations need no firmware command.
//
// A UMR revokes such a key, and another fills it again under a low byte that it has never had. Once
// it has had all 256 it is retired: it stays revoked, which keeps the firmware from giving its
// index to a new key. So a value that a peer once held does not come back for a long time.
#pragma once

#include <bitset>
#include <list>
#include <map>

#include "pmd/mlx5/driver/umr_queue.hpp"

namespace rdmadev::mlx5 {

class KeyCache {
 public:
  // What is fixed when a key is created.
  struct Shape {
    uint32_t max_pages;
    uint32_t access;  // only the flags that a UMR cannot change

    auto operator<=>(const Shape&) const = default;
  };

  struct Key {
    Shape shape;
    uint32_t value = 0;  // 0 until the firmware has created it
    std::bitset<256> used_low_bytes;

    void set_value(uint32_t next) {
      value = next;
      used_low_bytes.set(next & UINT8_MAX);
    }
    uint32_t draw_unused_value() const;
  };
  // Holds one key or none. It is a list so that splicing moves the key without allocating.
  using Lease = std::list<Key>;

  explicit KeyCache(Adapter& adapter) : adapter_(adapter) {}

  // A revoked key that fits, or else one for the caller to create. None if the card could not fill
  // such a key by UMR.
  Lease take(uint64_t pages, uint32_t access);
  // Ends all access under the key, and keeps it. If that cannot be done, the caller still has it.
  bool revoke(Lease& lease);
  // For a key that is still revoked.
  void put_back(Lease& lease);
  // Destroys the keys that it holds.
  Result<> close();

 private:
  static constexpr size_t most_idle = 16384;
  static constexpr size_t most_retired = 4096;

  Result<> destroy_oldest(std::list<Key>& keys);

  Adapter& adapter_;
  std::map<Shape, std::list<Key>> idle_;  // oldest first
  std::list<Key> retired_;
};

}  // namespace rdmadev::mlx5
