// A group's DMA mappings.
#include <linux/vfio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <cstring>
#include <fstream>

#include "lib/base/bits.hpp"
#include "lib/base/log.hpp"
#include "lib/bus/vfio/group.hpp"

namespace rdmadev::vfio {
namespace {

uint64_t locked_kib() {
  std::ifstream status{"/proc/self/status"};
  for (std::string word; status >> word && word != "VmLck:";) {
  }
  uint64_t kib = 0;
  status >> kib;
  return kib;
}

tl::unexpected<Error> mapping_failure(int code, std::span<std::byte> pages, DmaAccess access) {
  const uint64_t kib = pages.size() / 1024;
  const std::string what = fmt::format("cannot map {} KiB for DMA", kib);
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (code == ENOMEM && locked_kib() + kib > limit.rlim_cur / 1024) {
    return fail(code,
                "{}: the memlock limit is {} KiB, and {} KiB are locked already; raise it with "
                "`ulimit -l`, /etc/security/limits.conf or systemd's LimitMEMLOCK",
                what, limit.rlim_cur / 1024, locked_kib());
  }
  if (code == ENOSPC) {
    return fail(code,
                "{}: VFIO allows no more mappings; register fewer and larger regions, or raise "
                "/sys/module/vfio_iommu_type1/parameters/dma_entry_limit and open the device again",
                what);
  }
  if (code == EFAULT) {
    return fail(code, "{}: the memory at {} is not all mapped and {}", what,
                static_cast<const void*>(pages.data()),
                access == DmaAccess::read ? "readable" : "writable");
  }
  return fail(code, "{}: {}", what, std::strerror(code));
}

}  // namespace

Result<DmaRun> Group::map(std::span<std::byte> pages, DmaAccess access) {
  if (access == DmaAccess::read) {
    // Before Linux 6.2, pinning for reading takes a page that is still shared, such as the zero
    // page, and the device would miss the next write. This fails harmlessly on read-only memory.
    madvise(pages.data(), pages.size(), MADV_POPULATE_WRITE);
  }
  const std::scoped_lock lock{addresses_mutex_};
  const std::optional<Iova> iova = addresses_.allocate(pages);
  if (!iova) {
    return fail(ENOMEM, "cannot map {} KiB for DMA: the IOMMU has no free range that long",
                pages.size() / 1024);
  }
  const DmaRun run{*iova, pages.size()};
  vfio_iommu_type1_dma_map request{
      .argsz = sizeof request,
      .flags = VFIO_DMA_MAP_FLAG_READ | (access == DmaAccess::read ? 0U : VFIO_DMA_MAP_FLAG_WRITE),
      .vaddr = reinterpret_cast<uintptr_t>(pages.data()),
      .iova = to_underlying(run.iova),
      .size = run.length,
  };
  if (ioctl(container_.get(), VFIO_IOMMU_MAP_DMA, &request) != 0) {
    const int code = errno;
    addresses_.release(run);
    return mapping_failure(code, pages, access);
  }
  return run;
}

void Group::unmap(DmaRun run) {
  vfio_iommu_type1_dma_unmap request{};
  request.argsz = sizeof request;
  request.iova = to_underlying(run.iova);
  request.size = run.length;
  if (ioctl(container_.get(), VFIO_IOMMU_UNMAP_DMA, &request) != 0) {
    log(LogLevel::error, "cannot unmap DMA at {:#x}: {}", request.iova, std::strerror(errno));
    return;
  }
  const std::scoped_lock lock{addresses_mutex_};
  addresses_.release(run);
}

}  // namespace rdmadev::vfio
