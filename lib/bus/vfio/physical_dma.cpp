#include "lib/bus/vfio/physical_dma.hpp"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <cinttypes>
#include <cstring>
#include <filesystem>
#include <numeric>

#include "lib/base/bits.hpp"

namespace rdmadev::vfio {
namespace {

// Linux's IORING_MAX_REG_BUFFERS.
constexpr uint32_t pin_slots = 1 << 14;

// Of an entry in /proc/PID/pagemap.
constexpr uint64_t page_is_present = uint64_t{1} << 63;
constexpr uint64_t page_frame_bits = (uint64_t{1} << 55) - 1;

struct HugepageArea {
  uintptr_t start;
  uintptr_t end;
  uint64_t page_size;
};

// Those that overlap the range. Each mapping of reserved hugepages has a file in hugetlbfs, an
// anonymous one too. Transparent hugepages have none.
Result<std::vector<HugepageArea>> find_hugepage_areas(uintptr_t start, uintptr_t end) {
  std::vector<HugepageArea> areas;
  std::error_code error;
  for (std::filesystem::directory_iterator link{"/proc/self/map_files", error}, none;
       !error && link != none; link.increment(error)) {
    HugepageArea area{};
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote the name
    if (std::sscanf(link->path().filename().c_str(), "%" SCNxPTR "-%" SCNxPTR, &area.start,
                    &area.end) != 2 ||
        area.end <= start || area.start >= end) {
      continue;
    }
    struct statfs file_system{};
    if (statfs(link->path().c_str(), &file_system) != 0) {
      return fail(errno, "cannot look at {}: {}; without an IOMMU, keep CAP_SYS_ADMIN",
                  link->path().string(), std::strerror(errno));
    }
    if (file_system.f_type == HUGETLBFS_MAGIC) {
      area.page_size = file_system.f_bsize;
      areas.push_back(area);
    }
  }
  if (error) {
    return fail(error.value(), "cannot read /proc/self/map_files: {}", error.message());
  }
  return areas;
}

bool register_with_ring(const CloseOnFork& ring, unsigned opcode, const void* argument,
                        unsigned count) {
  return TEMP_FAILURE_RETRY(syscall(SYS_io_uring_register, ring.get(), opcode, argument, count)) >=
         0;
}

}  // namespace

Result<std::unique_ptr<PhysicalDma>> PhysicalDma::create() {
  auto space = std::make_unique<PhysicalDma>();
  space->page_map_ = CloseOnFork{[] { return open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC); }};
  if (!space->physical_address(space.get())) {
    return fail(EPERM,
                "Linux shows physical addresses only to a process with CAP_SYS_ADMIN; run as root");
  }
  io_uring_params parameters{};
  space->ring_ =
      CloseOnFork{[&] { return static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters)); }};
  const std::vector<iovec> empty_slots(pin_slots);
  if (!space->ring_ ||
      !register_with_ring(space->ring_, IORING_REGISTER_BUFFERS, empty_slots.data(), pin_slots)) {
    return fail(errno,
                "cannot pin pages through io_uring: {}; it takes Linux 5.14 or later, and neither "
                "kernel.io_uring_disabled nor a container's seccomp profile may forbid it",
                std::strerror(errno));
  }
  space->free_slots_.resize(pin_slots);
  std::iota(space->free_slots_.rbegin(), space->free_slots_.rend(), 0);
  return space;
}

// A process that ends loses its mappings first. Then close_files() queues the release of each file,
// from the lowest descriptor up, and task_work_run() takes the newest first.
Result<CloseOnFork> PhysicalDma::close_first(const CloseOnFork& device) const {
  CloseOnFork higher{[&] { return fcntl(device.get(), F_DUPFD_CLOEXEC, ring_.get() + 1); }};
  if (!higher) {
    return fail(errno, "cannot duplicate the device's descriptor: {}", std::strerror(errno));
  }
  return higher;
}

Result<std::vector<DmaRun>> PhysicalDma::map(std::span<std::byte> pages, DmaAccess /*access*/) {
  const std::scoped_lock lock{mutex_};
  if (!ring_) {
    return fail(ENODEV, "the kernel has taken the card back");
  }
  std::vector<DmaRun> runs;
  if (Result<> added = catch_bad_alloc([&] { return add_runs(pages, runs); }); !added) {
    unpin(runs);
    return tl::unexpected(std::move(added.error()));
  }
  return runs;
}

Result<> PhysicalDma::add_runs(std::span<std::byte> pages, std::vector<DmaRun>& runs) {
  auto address = reinterpret_cast<uintptr_t>(pages.data());
  const uintptr_t end = address + pages.size();
  for (const HugepageArea& area : RDMADEV_TRY(find_hugepage_areas(address, end))) {
    while (address >= area.start && address < std::min(area.end, end)) {
      const uintptr_t page = align_down(address, area.page_size);
      const uintptr_t next = std::min(page + area.page_size, end);
      runs.reserve(std::bit_ceil(runs.size() + 1));  // so that no pin goes unrecorded
      const Iova first = RDMADEV_TRY(pin(reinterpret_cast<std::byte*>(page)));
      runs.push_back({first + (address - page), next - address});
      address = next;
    }
  }
  if (address < end) {
    return fail(EFAULT,
                "the memory at {:#x} is not in reserved hugepages, and a card behind no IOMMU is "
                "given no other; take it from rte_malloc(), or from mmap() with MAP_HUGETLB",
                address);
  }
  return {};
}

// The address is read only once the page can no longer move. Regions share a page's slot.
Result<Iova> PhysicalDma::pin(std::byte* hugepage) {
  if (free_slots_.empty()) {
    return fail(ENOSPC,
                "a card behind no IOMMU can be given at most {} hugepages; use those of 1 GiB",
                pin_slots);
  }
  const uint32_t slot = free_slots_.back();
  RDMADEV_TRY(fill_slot(slot, hugepage));
  bool keeps_slot = false;
  Result<Iova> found = catch_bad_alloc([&]() -> Result<Iova> {
    const Iova first = RDMADEV_TRY(physical_address(hugepage));
    const auto [entry, is_new] = pins_.try_emplace(first, Pin{slot, 0});
    ++entry->second.users;
    keeps_slot = is_new;
    return first;
  });
  if (keeps_slot) {
    free_slots_.pop_back();
  } else {
    static_cast<void>(fill_slot(slot, nullptr));
  }
  return found;
}

void PhysicalDma::unmap(std::span<const DmaRun> runs) {
  const std::scoped_lock lock{mutex_};
  if (ring_) {
    unpin(runs);
  }
}

void PhysicalDma::unpin(std::span<const DmaRun> runs) {
  for (const DmaRun& run : runs) {
    const auto entry = std::prev(pins_.upper_bound(run.iova));
    if (--entry->second.users == 0) {
      // After a failure the page stays pinned until its slot is next filled.
      static_cast<void>(fill_slot(entry->second.slot, nullptr));
      free_slots_.push_back(entry->second.slot);
      pins_.erase(entry);
    }
  }
}

void PhysicalDma::release_all() {
  const std::scoped_lock lock{mutex_};
  // Closing the ring would free the pages only later, and the next program may want them now.
  register_with_ring(ring_, IORING_UNREGISTER_BUFFERS, nullptr, 0);
  ring_ = {};
}

// A pin on one byte holds its whole hugepage. Null empties the slot.
Result<> PhysicalDma::fill_slot(uint32_t slot, std::byte* page) const {
  const iovec buffer{page, page != nullptr ? 1U : 0U};
  const io_uring_rsrc_update2 update{
      .offset = slot, .data = reinterpret_cast<uintptr_t>(&buffer), .nr = 1};
  if (register_with_ring(ring_, IORING_REGISTER_BUFFERS_UPDATE, &update, sizeof update)) {
    return {};
  }
  const int code = errno;
  return fail(code, "cannot pin the hugepage at {}: {}", static_cast<const void*>(page),
              code == EFAULT
                  ? "without an IOMMU it must be writable, and a page must be free for it"
              : code == ENOMEM ? "raise the memlock limit with `ulimit -l`"
                               : std::strerror(code));
}

Result<Iova> PhysicalDma::physical_address(const void* byte) const {
  const auto address = reinterpret_cast<uintptr_t>(byte);
  const uint64_t page_size = getpagesize();
  uint64_t entry = 0;
  const auto place = static_cast<off_t>(address / page_size * sizeof entry);
  if (pread(page_map_.get(), &entry, sizeof entry, place) != sizeof entry ||
      (entry & page_is_present) == 0 || (entry & page_frame_bits) == 0) {
    return fail(EFAULT, "/proc/self/pagemap has no physical address for {}", byte);
  }
  return Iova{(entry & page_frame_bits) * page_size + address % page_size};
}

}  // namespace rdmadev::vfio
