#include "pmd/mlx5/driver/key_cache.hpp"

#include <cstdlib>

#include "pmd/mlx5/driver/memory_keys.hpp"

namespace rdmadev::mlx5 {

uint32_t KeyCache::Key::draw_unused_value() const {
  uint32_t skipped = arc4random_uniform(used_low_bytes.size() - used_low_bytes.count());
  uint32_t low_byte = 0;
  while (used_low_bytes[low_byte] || skipped-- != 0) {
    ++low_byte;
  }
  return hw::make_mkey(hw::mkey_index(value), low_byte);
}

KeyCache::Lease KeyCache::take(uint64_t pages, uint32_t access) {
  // The UMR that fills a cached key must be able to set its page size.
  if (adapter_.caps[hw::CmdHcaCap::umr_modify_entity_size_disabled] != 0 ||
      pages > UmrQueue::max_pages) {
    return {};
  }
  const Shape shape{
      .max_pages = std::bit_ceil<uint32_t>(std::max(pages, hw::umr_list_padding / sizeof(Be64))),
      .access = access & adapter_.caps.access_fixed_at_creation()};
  std::list<Key>& idle = idle_[shape];
  Lease lease;
  if (idle.empty()) {
    lease.push_back({shape});
  } else {
    lease.splice(lease.end(), idle, idle.begin());
  }
  return lease;
}

// The request is that of Linux's mlx5r_umr_revoke_mr(), which relies on it to end all DMA under the
// key. Moving the key to the driver's domain lets the user free the old one.
bool KeyCache::revoke(Lease& lease) {
  if (lease.empty() || adapter_.device.is_closing() || adapter_.device.has_failed()) {
    return false;
  }
  const Key& key = lease.front();
  const Result<> revoked = catch_bad_alloc([&]() -> Result<> {
    RDMADEV_TRY(adapter_.umr_queue.open());
    KeyChange change{.key = key.value, .fields = hw::mkey_mask::pd | hw::mkey_mask::free};
    change.context.view()
        .set(hw::Mkc::free, true)
        .set(hw::Mkc::pd, adapter_.umr_queue.domain())
        .set(hw::Mkc::qpn, hw::mkey_any_qp)
        .set(hw::Mkc::mkey_7_0, key.value & UINT8_MAX);
    return adapter_.umr_queue.run(change);
  });
  if (revoked) {
    put_back(lease);
  }
  return revoked.has_value();
}

void KeyCache::put_back(Lease& lease) {
  const Key& key = lease.front();
  std::list<Key>& idle = idle_.at(key.shape);
  std::list<Key>& home = key.used_low_bytes.all() || idle.size() == most_idle ? retired_ : idle;
  home.splice(home.end(), lease);
  if (retired_.size() > most_retired) {
    // If this fails, the key stays revoked, which is harmless.
    (void)catch_bad_alloc([&] { return destroy_oldest(retired_); });
  }
}

Result<> KeyCache::destroy_oldest(std::list<Key>& keys) {
  return destroy_key(adapter_, keys.front().value).map([&] { keys.pop_front(); });
}

Result<> KeyCache::close() {
  for (auto& [shape, keys] : idle_) {
    retired_.splice(retired_.end(), keys);
  }
  while (!retired_.empty()) {
    RDMADEV_TRY(destroy_oldest(retired_));
  }
  return {};
}

}  // namespace rdmadev::mlx5
