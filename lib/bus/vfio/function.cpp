// A PCI function behind vfio-pci: its BARs, its command register and its reset.
#include <linux/pci_regs.h>
#include <poll.h>
#include <rte_atomic.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>

#include "lib/base/log.hpp"
#include "lib/bus/vfio.hpp"
#include "lib/bus/vfio/express.hpp"
#include "lib/bus/vfio/group.hpp"
#include "lib/bus/vfio/info.hpp"
#include "lib/bus/vfio/physical_dma.hpp"
#include "lib/bus/vfio/sysfs_bar.hpp"

namespace rdmadev {
namespace vfio {
namespace {

using RegionInfo = Info<vfio_region_info>;

// One function's share of its group's mappings.
class FunctionDma final : public DmaSpace {
 public:
  explicit FunctionDma(Group::Membership group) : group_(std::move(group)) {}
  ~FunctionDma() override { leave_group(); }

  Result<std::vector<DmaRun>> map(std::span<std::byte> pages, DmaAccess access) override {
    const std::scoped_lock lock{mutex_};
    if (!group_) {
      return fail(ENODEV, "the kernel has taken the card back");
    }
    const DmaRun run = RDMADEV_TRY(group_->map(pages, access));
    mapped_.emplace(run.iova, run.length);
    return std::vector{run};
  }

  void unmap(std::span<const DmaRun> runs) override {
    const std::scoped_lock lock{mutex_};
    for (const DmaRun& run : runs) {
      if (mapped_.erase(run.iova) != 0) {
        group_->unmap(run);
      }
    }
  }

  Result<CloseOnFork> open_device(const std::string& address) const {
    return group_->open_device(address);
  }

  void leave_group() {
    const std::scoped_lock lock{mutex_};
    for (const auto& [iova, length] : std::exchange(mapped_, {})) {
      group_->unmap({iova, length});
    }
    group_.reset();
  }

 private:
  std::mutex mutex_;
  Group::Membership group_;
  std::map<Iova, uint64_t> mapped_;
};

// Other threads may be ringing doorbells, so ordinary memory takes a BAR's place in one step.
void replace_with_memory(const FileMapping& mapping) {
  if (mapping &&
      mmap(mapping.get(), mapping.get_deleter().length, PROT_READ | PROT_WRITE,
           MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED) {
    log(LogLevel::error, "a BAR stays mapped, so Linux waits until its device is closed: {}",
        std::strerror(errno));
  }
}

// The parts that VFIO keeps to itself, such as an MSI-X table, stay inaccessible.
FileMapping map_region(const CloseOnFork& device, const RegionInfo& info) {
  using Sparse = vfio_region_info_cap_sparse_mmap;
  const vfio_region_info region = info.header();
  const auto areas = info.list<Sparse, vfio_region_sparse_mmap_area>(
      VFIO_REGION_INFO_CAP_SPARSE_MMAP, &Sparse::nr_areas);
  if (areas.empty()) {
    return device.map(static_cast<off_t>(region.offset), region.size);
  }
  void* start = mmap(nullptr, region.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return {};
  }
  FileMapping whole{static_cast<std::byte*>(start), Unmap{region.size}};
  for (const auto& [offset, size] : areas) {
    // `whole` unmaps the areas with the rest.
    if (size != 0 &&
        device.map(static_cast<off_t>(region.offset + offset), size, whole.get() + offset)
                .release() == nullptr) {
      return {};
    }
  }
  return whole;
}

class Function final : public PciFunction {
 public:
  Function(SysfsFunction sysfs, Group::Membership group, std::optional<unsigned> combining_bar)
      : sysfs_(std::move(sysfs)), dma_(std::move(group)), combining_bar_(combining_bar) {}

  // Closing the device would do this too, but a child that has just been forked may still have it
  // open.
  ~Function() override {
    if (config_offset_ != 0) {
      static_cast<void>(set_bus_master(false));
    }
  }

  Result<> open() {
    if (!sysfs_.has_iommu() && !physical_dma_) {
      physical_dma_ = RDMADEV_TRY(PhysicalDma::create());
    }
    device_ = RDMADEV_TRY(dma_.open_device(name()));
    if (physical_dma_) {
      device_ = RDMADEV_TRY(physical_dma_->close_first(device_));
    }
    vfio_device_info info{.argsz = sizeof info};
    ioctl(device_.get(), VFIO_DEVICE_GET_INFO, &info);
    can_reset_ = (info.flags & VFIO_DEVICE_FLAGS_RESET) != 0;
    config_offset_ = RDMADEV_TRY(query_region(VFIO_PCI_CONFIG_REGION_INDEX)).header().offset;
    RDMADEV_TRY(set_bus_master(false));
    RDMADEV_TRY(listen_for_request());
    allows_relaxed_ordering_ =
        (express().read(PCI_EXP_DEVCTL).value_or(0) & PCI_EXP_DEVCTL_RELAX_EN) != 0;

    for (unsigned bar = 0; bar < bars_.size(); ++bar) {
      const RegionInfo region = RDMADEV_TRY(query_region(VFIO_PCI_BAR0_REGION_INDEX + bar));
      if ((region.header().flags & VFIO_REGION_INFO_FLAG_MMAP) == 0) {
        continue;
      }
      if (bar == combining_bar_ && map_through_sysfs(bar, region.header().size)) {
        continue;
      }
      FileMapping mapping = map_region(device_, region);
      if (!mapping) {
        return fail(errno, "{}: cannot map BAR {}: {}; /proc/iomem shows if something else has it",
                    name(), bar, std::strerror(errno));
      }
      bars_[bar] = std::move(mapping);
    }
    return {};
  }

  const std::string& name() const override { return sysfs_.address; }
  PciId id() const override { return sysfs_.id; }
  int numa_node() const override { return sysfs_.numa_node; }

  uint64_t bar_size(unsigned bar) const override {
    return bar_mapping(bar) != nullptr ? bars_[bar].get_deleter().length : 0;
  }
  volatile std::byte* bar_mapping(unsigned bar) const override {
    return bar < bars_.size() ? bars_[bar].get() : nullptr;
  }
  uint32_t read32(unsigned bar, uint64_t offset) override {
    const uint32_t value = *at<uint32_t>(bar, offset);
    rte_io_rmb();
    return value;
  }
  void write16(unsigned bar, uint64_t offset, uint16_t value) override {
    write(bar, offset, value);
  }
  void write32(unsigned bar, uint64_t offset, uint32_t value) override {
    write(bar, offset, value);
  }
  void write64(unsigned bar, uint64_t offset, uint64_t value) override {
    write(bar, offset, value);
  }

  Result<> combine_writes(unsigned bar, uint64_t from) override {
    if (!sysfs_bar_) {
      return tl::unexpected(sysfs_bar_.error());
    }
    return sysfs_bar_->combine_writes({bars_.at(bar).get(), bar_size(bar)}, from);
  }

  bool allows_relaxed_ordering() const override { return allows_relaxed_ordering_; }

  // Where the root port is out of sight, Linux trusts whoever has set the bit already.
  bool enable_atomic_operations() override {
    const ExpressCapability own = express();
    const uint16_t control = own.read(PCI_EXP_DEVCTL2).value_or(0);
    const std::optional<bool> reach = atomics_reach_root_port("/sys/bus/pci/devices/" + name());
    return reach ? *reach && own.write(PCI_EXP_DEVCTL2, control | PCI_EXP_DEVCTL2_ATOMIC_REQ)
                 : (control & PCI_EXP_DEVCTL2_ATOMIC_REQ) != 0;
  }

  Result<> reset() override {
    if (given_back_) {
      return {};
    }
    if (!can_reset_) {
      return fail(EOPNOTSUPP, "{} has no reset of its own", name());
    }
    // Linux restores the command register afterwards.
    RDMADEV_TRY(set_bus_master(false));
    if (ioctl(device_.get(), VFIO_DEVICE_RESET) != 0) {
      return fail(errno, "{}: the reset failed: {}; `dmesg` has the details", name(),
                  std::strerror(errno));
    }
    return {};
  }

  // VFIO keeps the payload size and the link's settings from us, so we cannot write them back. But
  // when the device is closed, Linux restores the whole configuration that it saved at the opening.
  Result<> recover_from_chip_reset(Duration silence) override {
    // A mapping would keep the device open.
    std::ranges::for_each(bars_, replace_with_memory);
    sleep_for(silence);
    RDMADEV_TRY(await_configuration_space());
    device_ = {};
    return open();
  }

  Result<> set_bus_master(bool enabled) override {
    if (given_back_) {
      return {};
    }
    const auto offset = static_cast<off_t>(config_offset_ + PCI_COMMAND);
    uint16_t command = 0;
    if (pread(device_.get(), &command, sizeof command, offset) == sizeof command) {
      command &= ~PCI_COMMAND_MASTER;
      command |= PCI_COMMAND_MEMORY | (enabled ? PCI_COMMAND_MASTER : 0);
      if (pwrite(device_.get(), &command, sizeof command, offset) == sizeof command) {
        return {};
      }
    }
    return fail(errno, "{}: cannot reach its command register: {}", name(), std::strerror(errno));
  }

  DmaSpace& dma() override { return physical_dma_ ? static_cast<DmaSpace&>(*physical_dma_) : dma_; }

  bool is_wanted_back() const override {
    pollfd request{.fd = request_.get(), .events = POLLIN};
    return !given_back_ && poll(&request, 1, 0) == 1;
  }

  // Linux waits until no descriptor or mapping of the device is left.
  void give_back() override {
    given_back_ = true;
    std::ranges::for_each(bars_, replace_with_memory);
    device_ = {};
    dma_.leave_group();
    if (physical_dma_) {
      physical_dma_->release_all();
    }
  }

 private:
  Result<> listen_for_request() {
    request_ = CloseOnFork{[] { return eventfd(0, EFD_CLOEXEC); }};
    const int32_t descriptor = request_.get();
    alignas(vfio_irq_set) std::array<std::byte, sizeof(vfio_irq_set) + sizeof descriptor> call{};
    const vfio_irq_set header{.argsz = sizeof call,
                              .flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER,
                              .index = VFIO_PCI_REQ_IRQ_INDEX,
                              .count = 1};
    std::memcpy(call.data(), &header, sizeof header);
    std::memcpy(&call[sizeof header], &descriptor, sizeof descriptor);
    if (!request_ || ioctl(device_.get(), VFIO_DEVICE_SET_IRQS, call.data()) != 0) {
      return fail(errno, "{}: cannot ask VFIO for notice of its removal: {}", name(),
                  std::strerror(errno));
    }
    return {};
  }

  bool map_through_sysfs(unsigned bar, uint64_t size) {
    sysfs_bar_ = SysfsBar::open(name(), bar).and_then([&](SysfsBar opened) -> Result<SysfsBar> {
      bars_[bar] = RDMADEV_TRY(opened.map(size));
      return opened;
    });
    return sysfs_bar_.has_value();
  }

  ExpressCapability express() const { return {device_.get(), config_offset_}; }

  // For as long as Linux's mlx4_reset() waits. VFIO would answer for the vendor's ID itself.
  Result<> await_configuration_space() const {
    using namespace std::chrono_literals;
    const auto place = static_cast<off_t>(config_offset_ + PCI_CLASS_REVISION);
    for (Duration waited{}; waited < 2s; waited += 1ms) {
      uint32_t word = 0;
      if (pread(device_.get(), &word, sizeof word, place) == sizeof word && word != UINT32_MAX) {
        return {};
      }
      sleep_for(1ms);
    }
    return fail(ENODEV, "{} did not come back from its reset: power-cycle the card", name());
  }

  Result<RegionInfo> query_region(uint32_t index) const {
    return RegionInfo::query(device_, VFIO_DEVICE_GET_REGION_INFO, {.index = index});
  }

  template <class T>
  volatile T* at(unsigned bar, uint64_t offset) const {
    return reinterpret_cast<volatile T*>(bars_[bar].get() + offset);
  }

  template <class T>
  void write(unsigned bar, uint64_t offset, T value) const {
    rte_io_wmb();
    *at<T>(bar, offset) = value;
  }

  SysfsFunction sysfs_;
  FunctionDma dma_;
  std::unique_ptr<PhysicalDma> physical_dma_;  // takes the place of dma_ behind no IOMMU
  std::optional<unsigned> combining_bar_;
  CloseOnFork device_;
  CloseOnFork request_;  // an eventfd, which Linux signals when it wants the function back
  std::atomic<bool> given_back_ = false;
  std::array<FileMapping, PCI_STD_NUM_BARS> bars_;
  Result<SysfsBar> sysfs_bar_ = fail(EOPNOTSUPP, "VFIO maps its BARs uncached");
  uint64_t config_offset_ = 0;
  bool allows_relaxed_ordering_ = false;
  bool can_reset_ = false;
};

}  // namespace
}  // namespace vfio

Result<std::unique_ptr<PciFunction>> open_vfio_function(std::string_view address,
                                                        const VfioOptions& options) {
  vfio::SysfsFunction sysfs = RDMADEV_TRY(vfio::find_function(address));
  vfio::Group::Membership group = RDMADEV_TRY(vfio::Group::join(sysfs, options.may_lack_iommu));
  auto function =
      std::make_unique<vfio::Function>(std::move(sysfs), std::move(group), options.combining_bar);
  RDMADEV_TRY(function->open());
  return function;
}

}  // namespace rdmadev
