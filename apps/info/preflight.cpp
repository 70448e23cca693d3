#include "apps/info/preflight.hpp"

#include <fmt/ranges.h>
#include <linux/capability.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "apps/common/device.hpp"
#include "apps/common/failure.hpp"
#include "lib/bus/vfio/physical_dma.hpp"
#include "lib/bus/vfio/sysfs.hpp"
#include "pmd/mlx5/hw/pci_ids.hpp"

namespace info {
namespace {

namespace fs = std::filesystem;
using rdmadev::vfio::SysfsFunction;

// Room for the firmware's pages, the queues and some buffers.
constexpr uint64_t wanted_mib = 256;

std::string node_folder(int node) { return fmt::format("/sys/devices/system/node/node{}", node); }

// The driver takes only those of 2 MiB. With 64 KiB pages, Linux's default size is 512 MiB.
uint64_t free_hugepage_mib(const fs::path& folder) {
  uint64_t pages = 0;
  std::ifstream(folder / "hugepages/hugepages-2048kB/free_hugepages") >> pages;
  return 2 * pages;
}

bool has_capability(unsigned capability) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability)) != 0;
}

bool may_run_on(int node) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && fs::exists(fmt::format("{}/cpu{}", node_folder(node), cpu))) {
      return true;
    }
  }
  return false;
}

// In a virtual machine only the ID tells.
bool has_id_of_virtual_function(rdmadev::PciId id) {
  namespace hw = rdmadev::mlx5::hw;
  const hw::PciDevice* const device = hw::find_pci_device(id.device);
  return id.vendor == hw::pci_vendor_mellanox && device != nullptr && device->virtual_function;
}

class Checker {
 public:
  void check_host() {
    findings.text += "This machine\n";
    findings.json = {{"problems", 0}, {"machine", Json::array()}, {"cards", Json::array()}};
    section_ = &findings.json["machine"];
    check_memlock();
    const uint64_t mib = free_hugepage_mib("/sys/kernel/mm");
    note("hugepages", fmt::format("{} MiB free in pages of 2 MiB", mib), mib >= wanted_mib,
         fmt::format("sudo dpdk-hugepages.py --pagesize 2M --setup 1G   # a card wants {} MiB",
                     wanted_mib));
    add_fact("free_mib", mib);
  }

  void check_card(const SysfsFunction& card, bool may_lack_iommu) {
    findings.text +=
        fmt::format("{} ({:04x}:{:04x})\n", card.address, card.id.vendor, card.id.device);
    Json& cards = findings.json["cards"];
    cards.push_back({{"address", card.address},
                     {"vendor_id", card.id.vendor},
                     {"vendor_part_id", card.id.device},
                     {"findings", Json::array()}});
    section_ = &cards.back()["findings"];
    check_sharing(card);
    const bool has_group = !card.iommu_group.empty();
    if (card.has_iommu()) {
      note("IOMMU", "group " + card.iommu_group);
      add_fact("group", std::stoul(card.iommu_group));
      check_group(card);
    } else if (may_lack_iommu) {
      check_noiommu_mode();
    } else {
      note(
          "IOMMU", "none", false,
          "enable VT-d or AMD-Vi in the machine's firmware, and on Intel boot with intel_iommu=on");
      explain(
          fmt::format("If the machine has none, as in most clouds, there is an unsafe way: "
                      "check --dev {},noiommu=1",
                      card.address));
    }
    const bool is_bound = rdmadev::vfio::is_vfio_driver(card.driver);
    note("driver", card.driver.empty() ? "none" : card.driver, is_bound,
         bind_command(card.address));
    if (has_group && is_bound) {
      check_access("/dev/vfio/vfio");
      check_access(card.group_node());
    }
    check_placement(card.numa_node);
  }

  Findings findings;

 private:
  static std::string bind_command(std::string_view addresses) {
    return fmt::format("sudo modprobe vfio-pci && sudo dpdk-devbind.py --bind=vfio-pci {}",
                       addresses);
  }

  void note(std::string_view topic, std::string_view state, bool good = true,
            std::string_view remedy = {}) {
    findings.text += fmt::format("  {:9}{}: {}\n", good ? "ok" : "PROBLEM", topic, state);
    section_->push_back({{"topic", topic},
                         {"ok", good},
                         {"state", state},
                         {"mend", good ? Json{} : Json(remedy)},
                         {"notes", Json::array()}});
    if (!good) {
      findings.text += fmt::format("           mend: {}\n", remedy);
      findings.json["problems"] = ++findings.problems;
    }
  }

  // These two add to the last note. A fact is a number that its text holds, for scripts.
  void explain(std::string_view text) {
    findings.text += fmt::format("           {}\n", text);
    section_->back()["notes"].push_back(text);
  }
  void add_fact(const std::string& key, Json value) { section_->back()[key] = std::move(value); }

  void check_noiommu_mode() {
    note("IOMMU", "none, as noiommu=1 allows");
    explain(
        "Nothing keeps the card from any of this machine's memory, and Linux marks itself "
        "tainted.");
    explain("Only writable memory in reserved hugepages can be registered.");

    const std::string switch_file = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode";
    if (!fs::exists("/sys/module/vfio")) {
      note("VFIO", "its module is not loaded", false, "sudo modprobe vfio-pci   # and check again");
    } else if (char state = 0; std::ifstream(switch_file) >> state) {
      note("VFIO", fmt::format("its no-IOMMU mode is {}", state == 'Y' ? "on" : "off"),
           state == 'Y', "echo 1 | sudo tee " + switch_file);
    } else {
      note("VFIO", "this kernel lacks the no-IOMMU mode, as Debian's does", false,
           "boot a kernel, or load a vfio.ko, that was built with CONFIG_VFIO_NOIOMMU");
    }

    const bool is_privileged = has_capability(CAP_SYS_RAWIO) && has_capability(CAP_SYS_ADMIN);
    note("privileges",
         fmt::format("this process {} CAP_SYS_RAWIO and CAP_SYS_ADMIN",
                     is_privileged ? "has" : "needs both"),
         is_privileged, "run as root");
    if (is_privileged) {
      const auto space = rdmadev::vfio::PhysicalDma::create();
      note("pinning", space ? "io_uring can hold pages in place" : space.error().message,
           space.has_value(),
           "sudo sysctl kernel.io_uring_disabled=0   # or run outside the container");
    }
  }

  void check_memlock() {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY || has_capability(CAP_IPC_LOCK)) {
      note("memlock", "unlimited");
      add_fact("limit_kib", nullptr);
      return;
    }
    note("memlock", fmt::format("{} KiB", limit.rlim_cur >> 10), limit.rlim_cur >> 20 >= wanted_mib,
         "sudo prlimit --memlock=unlimited --pid $$   # VFIO locks all that a card can reach");
    add_fact("limit_kib", limit.rlim_cur >> 10);
  }

  void check_sharing(const SysfsFunction& card) {
    if (!card.physical_function.empty()) {
      note("function", "a virtual function of " + card.physical_function);
      check_port_owner(card.physical_function);
    } else if (has_id_of_virtual_function(card.id)) {
      note("function", "a virtual function, whose port this machine's host controls");
    } else if (card.virtual_functions > 0) {
      note(
          "function",
          fmt::format("it has {} virtual functions, which need its kernel driver",
                      card.virtual_functions),
          false,
          fmt::format("use one of them, or: echo 0 | sudo tee /sys/bus/pci/devices/{}/sriov_numvfs",
                      card.address));
      add_fact("virtual_functions", card.virtual_functions);
    }
  }

  // A virtual function's link follows the Ethernet interface of its physical function.
  void check_port_owner(const std::string& address) {
    std::error_code absent;
    for (const auto& interface :
         fs::directory_iterator("/sys/bus/pci/devices/" + address + "/net", absent)) {
      unsigned type = 0;
      unsigned flags = 0;
      std::ifstream(interface.path() / "type") >> type;
      std::ifstream(interface.path() / "flags") >> std::hex >> flags;
      // The other interfaces there stand for the ports of the card's switch.
      std::string port_name;
      std::ifstream(interface.path() / "phys_port_name") >> port_name;
      if (type == ARPHRD_ETHER && port_name.find("pf") == std::string::npos) {
        const std::string name = interface.path().filename();
        const bool is_up = (flags & IFF_UP) != 0;
        note("port", fmt::format("the kernel's {} is {}", name, is_up ? "up" : "down"), is_up,
             fmt::format("sudo ip link set {} up", name));
      }
    }
  }

  void check_group(const SysfsFunction& card) {
    std::vector<std::string> others = rdmadev::vfio::members_in_use(card.iommu_group);
    std::erase_if(others,
                  [&](const std::string& member) { return member.starts_with(card.address); });
    std::vector<std::string> addresses;
    addresses.reserve(others.size());
    for (const std::string& member : others) {
      addresses.push_back(member.substr(0, member.find(' ')));
    }
    note("group",
         others.empty() ? "no other member has a kernel driver"
                        : fmt::format("shared with {}", fmt::join(others, ", ")),
         others.empty(),
         bind_command(fmt::format("{}   # Linux loses them; or try another slot",
                                  fmt::join(addresses, " "))));
  }

  void check_access(const std::string& path) {
    if (!fs::exists(path)) {
      note("permissions", path + " is missing", false,
           "sudo modprobe vfio-pci   # and give a container /dev/vfio");
      return;
    }
    const bool allowed = eaccess(path.c_str(), R_OK | W_OK) == 0;
    note("permissions", fmt::format("this user may {}open {}", allowed ? "" : "not ", path),
         allowed, fmt::format("sudo chown {} {}", geteuid(), path));
  }

  void check_placement(int node) {
    if (node < 0) {
      note("NUMA", "the card belongs to no node");
      return;
    }
    const uint64_t mib = free_hugepage_mib(node_folder(node));
    note("NUMA", fmt::format("{} MiB of hugepages free on its node {}", mib, node),
         mib >= wanted_mib,
         fmt::format("sudo dpdk-hugepages.py --node {} --pagesize 2M --reserve 1G", node));
    add_fact("node", node);
    add_fact("free_mib", mib);
    std::string cpus;
    // A node of memory alone has none.
    if (std::ifstream(node_folder(node) + "/cpulist") >> cpus) {
      const bool allowed = may_run_on(node);
      note(
          "NUMA",
          fmt::format("its CPUs are {}{}", cpus, allowed ? "" : ", where this process may not run"),
          allowed, fmt::format("taskset -cp {} $$", cpus));
    }
  }

  Json* section_ = nullptr;  // the findings of the machine, or of the card that is being checked
};

}  // namespace

Findings check_machine(std::span<const std::string> specs) {
  Checker checker;
  checker.check_host();
  for (const std::string& spec : specs) {
    const auto card = app::value_of(rdmadev::vfio::find_function(spec.substr(0, spec.find(','))));
    checker.check_card(card, app::allows_no_iommu(spec));
  }
  return checker.findings;
}

}  // namespace info
