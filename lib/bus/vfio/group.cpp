// Taking a group. Its DMA mappings are in dma.cpp.
#include "lib/bus/vfio/group.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <pthread.h>

#include <map>

#include "lib/base/deadline.hpp"
#include "lib/base/host_page.hpp"
#include "lib/bus/vfio/info.hpp"

namespace rdmadev::vfio {
namespace {

using namespace std::chrono_literals;

// An owner that was just killed keeps its group while Linux resets the function.
constexpr auto last_owner_grace = 2s;

struct Registry {
  std::mutex mutex;
  std::map<std::string, Group> groups;
};

Registry& registry() {
  // Never destroyed, so that a device may be closed while the program exits.
  static Registry* const instance = [] {
    auto* const first = new Registry;
    // A forked child has lost its parent's groups, and may take them anew once they are free.
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&registry()); });
    return first;
  }();
  return *instance;
}

Result<CloseOnFork> open_node(const std::string& path, const std::string& address) {
  for (Deadline deadline{last_owner_grace};; sleep_for(20ms)) {
    CloseOnFork node{[&] { return open(path.c_str(), O_RDWR | O_CLOEXEC); }};
    const int code = errno;
    if (node) {
      return node;
    }
    if (code == EACCES) {
      return fail(code, "{}: this user may not open {}; run as root, or `sudo chown {} {}`",
                  address, path, geteuid(), path);
    }
    if (code == EPERM && path.find("noiommu") != std::string::npos) {
      return fail(code, "{}: opening {} takes CAP_SYS_RAWIO; run as root", address, path);
    }
    if (code != EBUSY) {
      return fail(code, "{}: cannot open {}: {}; load vfio-pci, and give a container /dev/vfio too",
                  address, path, std::strerror(code));
    }
    if (deadline.has_passed()) {
      return fail(code, "{} is in use by another process; `fuser -v {}` names the one to end",
                  address, path);
    }
  }
}

Result<> check_ready_for_vfio(const SysfsFunction& function, bool may_lack_iommu) {
  if (!function.has_iommu() && !may_lack_iommu) {
    return fail(ENODEV,
                "{0} is behind no IOMMU; enable VT-d or AMD-Vi in the machine's firmware, and on "
                "Intel boot Linux with intel_iommu=on. If the machine has none, `rdmadev-info "
                "--check --dev {0},noiommu=1` explains the unsafe way without",
                function.address);
  }
  if (function.iommu_group.empty()) {
    return fail(ENODEV,
                "{0} is not bound to vfio-pci in its no-IOMMU mode; `rdmadev-info --check --dev "
                "{0},noiommu=1` gives the steps",
                function.address);
  }
  if (!is_vfio_driver(function.driver)) {
    return fail(ENODEV,
                "{0} is not bound to vfio-pci, but to {1}; run `sudo modprobe vfio-pci` and "
                "`sudo dpdk-devbind.py --bind=vfio-pci {0}`",
                function.address, function.driver.empty() ? "no driver" : function.driver);
  }
  return {};
}

}  // namespace

Result<Group::Membership> Group::join(const SysfsFunction& function, bool may_lack_iommu) {
  RDMADEV_TRY(check_ready_for_vfio(function, may_lack_iommu));
  const std::scoped_lock lock{registry().mutex};
  const auto [entry, is_new] = registry().groups.try_emplace(function.iommu_group);
  Group& group = entry->second;
  if (is_new) {
    if (Result<> opened = group.open(function); !opened) {
      registry().groups.erase(entry);
      return tl::unexpected(std::move(opened.error()));
    }
  }
  if (!group.members_.insert(function.address).second) {
    return fail(EBUSY, "{} is already open in this process; share that handle, or close it first",
                function.address);
  }
  return Membership{&group, Leave{function.address}};
}

void Group::Leave::operator()(Group* group) const {
  const std::scoped_lock lock{registry().mutex};
  group->members_.erase(address);
  std::erase_if(registry().groups, [](const auto& entry) { return entry.second.members_.empty(); });
}

Result<> Group::open(const SysfsFunction& function) {
  container_ = RDMADEV_TRY(open_node("/dev/vfio/vfio", function.address));
  group_ = RDMADEV_TRY(open_node(function.group_node(), function.address));

  vfio_group_status status{.argsz = sizeof status};
  if (ioctl(group_.get(), VFIO_GROUP_GET_STATUS, &status) != 0 ||
      (status.flags & VFIO_GROUP_FLAGS_VIABLE) == 0) {
    return fail(EBUSY,
                "{} shares IOMMU group {} with {}; bind the whole group to vfio-pci, or move the "
                "card to another slot",
                function.address, function.iommu_group,
                fmt::join(members_in_use(function.iommu_group), ", "));
  }
  return function.has_iommu() ? attach_iommu(function) : attach_without_iommu(function);
}

bool Group::attach(unsigned iommu_type) const {
  const int container = container_.get();
  return ioctl(group_.get(), VFIO_GROUP_SET_CONTAINER, &container) == 0 &&
         ioctl(container, VFIO_SET_IOMMU, iommu_type) == 0;
}

Result<> Group::attach_without_iommu(const SysfsFunction& function) const {
  if (!attach(VFIO_NOIOMMU_IOMMU)) {
    return fail(errno,
                "{}: VFIO refuses its no-IOMMU mode: {}; write 1 to "
                "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode",
                function.address, std::strerror(errno));
  }
  return {};
}

Result<> Group::attach_iommu(const SysfsFunction& function) {
  if (!attach(VFIO_TYPE1v2_IOMMU)) {
    const int code = errno;
    return fail(code, "{}: VFIO cannot use the IOMMU: {}; {}", function.address,
                std::strerror(code),
                code == EPERM ? "enable its interrupt remapping (`dmesg` has the details)"
                              : "run `sudo modprobe vfio_iommu_type1`");
  }
  using Ranges = vfio_iommu_type1_info_cap_iova_range;
  const auto info =
      RDMADEV_TRY(Info<vfio_iommu_type1_info>::query(container_, VFIO_IOMMU_GET_INFO, {}));
  const auto ranges =
      info.list<Ranges, vfio_iova_range>(VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, &Ranges::nr_iovas);
  // VFIO counts an IOMMU's smaller pages as the host's.
  const HostPageSize page = host_page();
  if (ranges.empty() || (info.header().iova_pgsizes & page.bytes()) == 0) {
    return fail(EOPNOTSUPP, "{}: it takes an IOMMU with {} KiB pages, and Linux 5.4 or later",
                function.address, page.bytes() / 1024);
  }
  for (const vfio_iova_range& range : ranges) {
    // Page 0 stays unmapped, so that a null address faults. The cap keeps sums from overflowing.
    const uint64_t start = page.round_up(std::max<uint64_t>(range.start, 1));
    const uint64_t end = page.round_down(std::min<uint64_t>(range.end, ~0ULL >> 2) + 1);
    if (start < end) {
      addresses_.add_window({Iova{start}, end - start});
    }
  }
  return {};
}

Result<CloseOnFork> Group::open_device(const std::string& address) const {
  CloseOnFork device{
      [&] { return ioctl(group_.get(), VFIO_GROUP_GET_DEVICE_FD, address.c_str()); }};
  if (!device) {
    return fail(errno, "{}: vfio-pci cannot open it: {}; `dmesg` has the details", address,
                std::strerror(errno));
  }
  return device;
}

}  // namespace rdmadev::vfio
