// A seeded mix of mapping, unmapping, protecting, registering and transferring, against a model of
// Linux, in which a region keeps the pages that it was given.
#include <array>
#include <cstring>
#include <memory>
#include <random>

#include "test/compat/memory_rig.hpp"

namespace compat_test {
namespace {

class MemoryModel : public MemoryRig, public testing::WithParamInterface<unsigned> {
 protected:
  static constexpr size_t slot_count = 24;
  static constexpr size_t most_pages = 6;
  static constexpr size_t most_regions = 8;
  static constexpr int read_write = PROT_READ | PROT_WRITE;

  using Page = std::vector<uint8_t>;

  // A page of the address space.
  struct Slot {
    std::shared_ptr<Page> content;
    int protection = PROT_NONE;
  };

  struct Region {
    ibv_mr* handle = nullptr;
    size_t start = 0;  // in the arena
    size_t length = 0;
    std::vector<std::shared_ptr<Page>> pages;
  };

  MemoryModel() { map_pages(0, slot_count); }
  ~MemoryModel() override { munmap(arena, slot_count * page); }

  size_t below(size_t limit) { return random() % limit; }

  void map_pages(size_t first, size_t count) {
    map(count * page, &arena[first * page]);
    for (size_t index = first; index < first + count; ++index) {
      slots[index] = {std::make_shared<Page>(page, static_cast<uint8_t>(random())), read_write};
      std::memcpy(&arena[index * page], slots[index].content->data(), page);
    }
  }

  // An inaccessible mapping takes the place at once, so that malloc() cannot.
  void unmap_pages(size_t first, size_t count) {
    void* const start = &arena[first * page];
    constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    ASSERT_EQ(mmap(start, count * page, PROT_NONE, flags, -1, 0), start);
    std::fill_n(&slots[first], count, Slot{});
  }

  void protect_pages(size_t first, size_t count) {
    const int protection = std::array{PROT_NONE, PROT_READ, read_write, read_write}[below(4)];
    for (size_t index = first; index < first + count; ++index) {
      if (slots[index].content != nullptr) {
        done(mprotect(&arena[index * page], page, protection));
        slots[index].protection = protection;
      }
    }
  }

  void register_pages(size_t first, size_t count) {
    Region region{.start = first * page + below(page / 2)};
    region.length = (first + count) * page - below(page / 2) - region.start;
    bool is_writable = true;
    for (const Slot& slot : std::span{slots}.subspan(first, count)) {
      region.pages.push_back(slot.content);
      is_writable &= slot.protection == read_write;
    }
    Region& replaced = regions[below(most_regions)];
    if (replaced.handle != nullptr && is_writable && below(2) == 0) {
      region.handle = replaced.handle;
      done(ibv_rereg_mr(region.handle, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr,
                        &arena[region.start], region.length, 0));
    } else {
      region.handle = ibv_reg_mr(pd, &arena[region.start], region.length, rights);
      ASSERT_EQ(region.handle == nullptr ? errno : 0, is_writable ? 0 : EFAULT);
      if (replaced.handle != nullptr) {
        done(ibv_dereg_mr(replaced.handle));
      }
    }
    replaced = region;
  }

  static uint8_t& byte_of(const Region& region, size_t offset) {
    const size_t place = region.start % page + offset;
    return (*region.pages[place / page])[place % page];
  }

  bool is_still_mapped(const Region& region, size_t offset, size_t length, int needed) const {
    const size_t first = (region.start + offset) / page;
    for (size_t index = first; index * page < region.start + offset + length; ++index) {
      if (slots[index].content != region.pages[index - region.start / page] ||
          (slots[index].protection & needed) == 0) {
        return false;
      }
    }
    return true;
  }

  void read_from(const Region& region, size_t offset, uint32_t length) {
    const bool has_read = below(2) == 0
                              ? access_remotely(IBV_WR_RDMA_READ, region.handle, offset, length)
                              : access_locally(IBV_WR_RDMA_WRITE, region.handle, offset, length);
    ASSERT_EQ(has_read, card_pins() || is_still_mapped(region, offset, length, PROT_READ));
    for (size_t index = 0; has_read && index < length; ++index) {
      ASSERT_EQ(memory[index], byte_of(region, offset + index)) << "byte " << index;
    }
  }

  void write_to(const Region& region, size_t offset, uint32_t length) {
    const auto value = static_cast<uint8_t>(random());
    std::fill_n(memory.begin(), length, value);
    const size_t way = below(3);
    const bool has_written =
        way == 0   ? access_remotely(IBV_WR_RDMA_WRITE, region.handle, offset, length)
        : way == 1 ? access_locally(IBV_WR_RDMA_READ, region.handle, offset, length)
                   : receive_into(region.handle, offset, length);
    ASSERT_EQ(has_written, card_pins() || is_still_mapped(region, offset, length, PROT_WRITE));
    // A write that fails may have reached any of the pages that are still there.
    for (size_t index = offset; index < offset + length; ++index) {
      if (has_written ||
          (is_still_mapped(region, index, 1, PROT_WRITE) && arena[region.start + index] == value)) {
        byte_of(region, index) = value;
      }
    }
  }

  void transfer() {
    const Region& region = regions[below(most_regions)];
    if (region.handle == nullptr) {
      return;
    }
    const size_t offset = below(region.length);
    const size_t longest = std::min<size_t>(region.length - offset, below(3) == 0 ? 64 : half);
    const auto length = static_cast<uint32_t>(1 + below(longest));
    below(2) == 0 ? read_from(region, offset, length) : write_to(region, offset, length);
    ++transfers;
  }

  void take_a_step() {
    const size_t count = 1 + below(most_pages);
    const size_t first = below(slot_count - count + 1);
    if (const size_t choice = below(24); choice < 3) {
      map_pages(first, count);
    } else if (choice < 4) {
      unmap_pages(first, 1);
    } else if (choice < 5) {
      protect_pages(first, count);
    } else if (choice < 11) {
      register_pages(first, count);
    } else {
      transfer();
    }
    for (size_t index = 0; index < slot_count; ++index) {
      ASSERT_TRUE(slots[index].protection == PROT_NONE ||
                  std::memcmp(&arena[index * page], slots[index].content->data(), page) == 0)
          << "page " << index;
    }
  }

  std::mt19937 random{GetParam()};
  uint8_t* arena = map(slot_count * page);
  std::array<Slot, slot_count> slots;
  std::array<Region, most_regions> regions;
  unsigned transfers = 0;
};

TEST_P(MemoryModel, AgreesWithEveryTransfer) {
  for (unsigned step = 0; transfers < 150; ++step) {
    ASSERT_NO_FATAL_FAILURE(take_a_step()) << "step " << step;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, MemoryModel, testing::Range(0U, 6U));

}  // namespace
}  // namespace compat_test
