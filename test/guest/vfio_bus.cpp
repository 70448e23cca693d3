// The VFIO bus, inside a guest. QEMU's "edu" device copies memory on request, through QEMU's own
// IOMMU, so it shows what a device can reach. test_vfio_bus.py plugs the devices in and binds them.
#include <linux/pci_regs.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "lib/base/bits.hpp"
#include "lib/base/clock.hpp"
#include "lib/base/file_descriptor.hpp"
#include "lib/bus/vfio.hpp"
#include "test/support/result.hpp"

namespace rdmadev::test {
namespace {

using namespace std::chrono_literals;

constexpr auto hca = "0000:00:10.0";
constexpr auto edu = "0000:00:0a.0";
constexpr auto edu_in_same_group = "0000:00:0a.1";
constexpr auto edu_beside_kernel_device = "0000:00:0b.0";
constexpr auto kernel_device = "0000:00:0b.1";
constexpr auto unbound_device = "0000:00:0c.0";

class Pages {
 public:
  explicit Pages(size_t count)
      : mapping_(
            static_cast<std::byte*>(mmap(nullptr, count * dma_page_size, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
            Unmap{count * dma_page_size}) {}

  std::span<std::byte> bytes() const { return {mapping_.get(), mapping_.get_deleter().length}; }
  volatile uint64_t& word() const { return *reinterpret_cast<uint64_t*>(mapping_.get()); }

 private:
  FileMapping mapping_;
};

void edu_transfer(PciFunction& device, uint64_t from, uint64_t to, uint32_t command) {
  device.write64(0, 0x80, from);
  device.write64(0, 0x88, to);
  device.write64(0, 0x90, sizeof(uint64_t));
  device.write32(0, 0x98, command);
  for (const Time deadline = Clock::now() + 30s; (device.read32(0, 0x98) & 1) != 0;) {
    ASSERT_LT(Clock::now(), deadline);
    std::this_thread::sleep_for(20ms);
  }
}

void edu_copy(PciFunction& device, const DmaRun& from, const DmaRun& to) {
  constexpr uint64_t own_buffer = 0x40000;
  edu_transfer(device, to_underlying(from.iova), own_buffer, 1);
  edu_transfer(device, own_buffer, to_underlying(to.iova), 3);
}

DmaRun map(PciFunction& device, const Pages& pages, DmaAccess access = DmaAccess::read_write) {
  return must(device.dma().map(pages.bytes(), access)).at(0);
}

uint16_t command_register(const std::string& address) {
  std::ifstream config{"/sys/bus/pci/devices/" + address + "/config"};
  config.seekg(PCI_COMMAND);
  return config.get() & (PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
}

uint64_t locked_kib() {
  std::ifstream status{"/proc/self/status"};
  const std::string text{std::istreambuf_iterator{status}, {}};
  return std::stoull(text.substr(text.find("VmLck:") + 6));
}

// Runs as a user with no privileges.
class AsNobody {
 public:
  AsNobody() { EXPECT_EQ(seteuid(65534), 0); }
  ~AsNobody() { EXPECT_EQ(seteuid(0), 0); }
};

TEST(Vfio, DescribesTheFunction) {
  const auto device = must(open_vfio_function("00:0A.0"));
  EXPECT_EQ(device->name(), edu);
  EXPECT_EQ(device->id(), (PciId{0x1234, 0x11e8}));
  EXPECT_EQ(must(identify_pci_function(hca)), (PciId{0x15b3, 0x1017}));
  EXPECT_EQ(device->numa_node(), -1);
  EXPECT_EQ(device->bar_size(0), 1U << 20);
  EXPECT_EQ(device->bar_size(1), 0U);
  EXPECT_EQ(device->bar_size(6), 0U);

  // The device inverts what is written here.
  *reinterpret_cast<volatile uint32_t*>(device->bar_mapping(0) + 4) = 0x12345678;
  EXPECT_EQ(device->read32(0, 4), ~0x12345678U);
}

TEST(Vfio, DeviceReachesOnlyWhatIsMapped) {
  const auto device = must(open_vfio_function(edu));
  const Pages source{1};
  const Pages target{1};
  // The source has never been written, so it is still the kernel's shared page of zeroes.
  const DmaRun from = map(*device, source, DmaAccess::read);
  const DmaRun to = map(*device, target);
  source.word() = 1;
  edu_copy(*device, from, to);
  EXPECT_EQ(target.word(), 0U) << "bus mastering starts off";

  must(device->set_bus_master(true));
  edu_copy(*device, from, to);
  EXPECT_EQ(target.word(), 1U);

  target.word() = 2;
  edu_copy(*device, to, from);
  EXPECT_EQ(source.word(), 1U) << "the mapping is read-only";

  device->dma().unmap({&to, 1});
  edu_copy(*device, from, to);
  EXPECT_EQ(target.word(), 2U) << "the mapping is gone";
}

TEST(Vfio, MapsConstantsForReadingOnly) {
  const auto device = must(open_vfio_function(edu));
  const Pages constant{1};
  mprotect(constant.bytes().data(), dma_page_size, PROT_READ);
  EXPECT_TRUE(device->dma().map(constant.bytes(), DmaAccess::read));
  EXPECT_TRUE(fails_with(device->dma().map(constant.bytes(), DmaAccess::read_write), EFAULT,
                         "not all mapped and writable"));
}

TEST(Vfio, FunctionsOfOneGroupShareIt) {
  auto first = must(open_vfio_function(edu));
  const auto second = must(open_vfio_function(edu_in_same_group));
  EXPECT_TRUE(fails_with(open_vfio_function(edu), EBUSY, "already open in this process"));
  const Pages source{1};
  const Pages target{1};
  map(*first, source);
  const DmaRun from = map(*second, source);
  const DmaRun to = map(*second, target);
  EXPECT_EQ(locked_kib(), 12U);

  first.reset();
  EXPECT_EQ(locked_kib(), 8U);
  source.word() = 7;
  must(second->set_bus_master(true));
  edu_copy(*second, from, to);
  EXPECT_EQ(target.word(), 7U);
}

TEST(Vfio, ResetAndCloseStopBusMastering) {
  constexpr uint64_t command_queue_address_high = 0x10;
  auto device = must(open_vfio_function(hca));
  EXPECT_EQ(command_register(hca), PCI_COMMAND_MEMORY);
  must(device->set_bus_master(true));
  EXPECT_EQ(command_register(hca), PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
  device->write32(0, command_queue_address_high, 0x55);
  EXPECT_EQ(device->read32(0, command_queue_address_high), 0x55U);

  must(device->reset());
  EXPECT_EQ(command_register(hca), PCI_COMMAND_MEMORY);
  EXPECT_EQ(device->read32(0, command_queue_address_high), 0U);

  must(device->set_bus_master(true));
  device.reset();
  EXPECT_EQ(command_register(hca) & PCI_COMMAND_MASTER, 0);
  EXPECT_TRUE(fails_with(must(open_vfio_function(edu))->reset(), EOPNOTSUPP));
}

TEST(Vfio, NamesWhatIsWrongWithAFunction) {
  for (const auto* address : {"", "hca", "00:0a", "0000:00:0a.0x", "../../0000:00:0a.0"}) {
    EXPECT_TRUE(fails_with(open_vfio_function(address), EINVAL, "is not a PCI address")) << address;
  }
  EXPECT_TRUE(fails_with(open_vfio_function("3b:00.0"), ENODEV, "no PCI function at 0000:3b:00.0"));
  EXPECT_TRUE(fails_with(open_vfio_function(unbound_device), ENODEV, "but to no driver; run"));
  EXPECT_TRUE(fails_with(open_vfio_function(kernel_device), ENODEV, "but to virtio-pci; run"));
  EXPECT_TRUE(fails_with(open_vfio_function(edu_beside_kernel_device), EBUSY,
                         "with 0000:00:0b.1 (virtio-pci); bind the whole group"));
  const AsNobody nobody;
  EXPECT_TRUE(fails_with(open_vfio_function(edu), EACCES, "sudo chown 65534 /dev/vfio/"));
}

TEST(Vfio, WaitsOnlyForAnOwnerThatIsDying) {
  const pid_t owner = fork();
  if (owner == 0) {
    const auto device = open_vfio_function(hca);
    raise(SIGSTOP);
    _exit(0);
  }
  waitpid(owner, nullptr, WUNTRACED);
  EXPECT_TRUE(fails_with(open_vfio_function(hca), EBUSY, "in use by another process"));
  kill(owner, SIGKILL);
  EXPECT_TRUE(open_vfio_function(hca));
  waitpid(owner, nullptr, 0);
}

TEST(Vfio, AForkedChildDoesNotKeepItsDeadOwnersDevice) {
  // The orphan becomes a child of this process, which can then wait for it.
  ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  const pid_t owner = fork();
  if (owner == 0) {
    const auto device = must(open_vfio_function(hca));
    if (fork() == 0) {
      raise(SIGSTOP);
      _exit(open_vfio_function(hca) ? 0 : 1);
    }
    raise(SIGKILL);
  }
  waitpid(owner, nullptr, 0);
  const pid_t orphan = waitpid(-1, nullptr, WUNTRACED);
  ASSERT_GT(orphan, 0);
  EXPECT_TRUE(open_vfio_function(hca));

  // The orphan can open it anew, too.
  kill(orphan, SIGCONT);
  int status = -1;
  waitpid(orphan, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Vfio, NamesTheMemlockLimit) {
  const auto device = must(open_vfio_function(edu));
  const Pages small{4};
  const Pages large{32};
  const rlimit limit{64 << 10, 8 << 20};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  const AsNobody nobody;
  map(*device, small);
  EXPECT_TRUE(fails_with(device->dma().map(large.bytes(), DmaAccess::read_write), ENOMEM,
                         "128 KiB for DMA: the memlock limit is 64 KiB, and 16 KiB are locked"));
  EXPECT_EQ(locked_kib(), 16U);
}

TEST(Vfio, NamesTheMappingLimit) {
  constexpr auto parameter = "/sys/module/vfio_iommu_type1/parameters/dma_entry_limit";
  std::ofstream{parameter} << 2;
  const auto device = must(open_vfio_function(edu));
  std::ofstream{parameter} << 65535;
  const Pages page{1};
  EXPECT_NE(map(*device, page), map(*device, page));
  EXPECT_TRUE(
      fails_with(device->dma().map(page.bytes(), DmaAccess::read), ENOSPC, "dma_entry_limit"));
}

}  // namespace
}  // namespace rdmadev::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
