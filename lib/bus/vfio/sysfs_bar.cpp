#include "lib/bus/vfio/sysfs_bar.hpp"

#include <fcntl.h>

#include <cstring>

namespace rdmadev::vfio {
namespace {

Result<CloseOnFork> open_resource(const std::string& path) {
  CloseOnFork file{[&] { return ::open(path.c_str(), O_RDWR | O_CLOEXEC); }};
  if (!file) {
    return fail(errno, "cannot open {}: {}", path,
                errno == ENOENT ? "the BAR is not prefetchable" : std::strerror(errno));
  }
  return file;
}

}  // namespace

Result<SysfsBar> SysfsBar::open(const std::string& address, unsigned bar) {
  SysfsBar opened;
  opened.path_ = fmt::format("/sys/bus/pci/devices/{}/resource{}", address, bar);
  opened.combined_ = RDMADEV_TRY(open_resource(opened.path_ + "_wc"));
  opened.uncached_ = RDMADEV_TRY(open_resource(opened.path_));
  return opened;
}

Result<FileMapping> SysfsBar::map(uint64_t size) const {
  FileMapping mapping = uncached_.map(0, size);
  if (!mapping) {
    return fail(errno, "cannot map {}: {}", path_,
                errno == EPERM ? "the kernel is locked down" : std::strerror(errno));
  }
  return mapping;
}

Result<> SysfsBar::combine_writes(std::span<std::byte> mapping, uint64_t from) const {
  if (remap(mapping, from)) {
    return {};
  }
  const int error = errno;
  remap(mapping, mapping.size());
  return fail(error, "cannot map {}_wc: {}", path_, std::strerror(error));
}

bool SysfsBar::remap(std::span<std::byte> mapping, uint64_t combined_from) const {
  // The old mappings go first and whole, which frees their memory types. Plain memory keeps their
  // addresses meanwhile. If it stays, the card seems silent, and the driver times out.
  if (mmap(mapping.data(), mapping.size(), PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
    return false;
  }
  // The owner of the whole range unmaps the parts with it.
  const auto map_part = [&](const CloseOnFork& file, uint64_t start, uint64_t end) {
    return start == end ||
           file.map(static_cast<off_t>(start), end - start, &mapping[start]).release() != nullptr;
  };
  return map_part(uncached_, 0, combined_from) &&
         map_part(combined_, combined_from, mapping.size());
}

}  // namespace rdmadev::vfio
