// What a poll-mode driver implements. Arguments have been checked against its rdmadev_info, and the
// device's lock is held, unless a function says otherwise.
#pragma once

#include <span>
#include <string_view>

#include "lib/bus/pci_function.hpp"
#include "lib/rdmadev/frame_queue.hpp"
#include "lib/rdmadev/objects.hpp"
#include "lib/rdmadev/settings.hpp"

namespace rdmadev {

class MadPort;

// For work that needed no command.
inline std::unique_ptr<Job> finished_job() {
  struct Finished final : Job {
    std::optional<Result<>> poll() override { return Result<>{}; }
  };
  return std::make_unique<Finished>();
}

class Hca {
 public:
  // Only frees memory. It runs after the function has been stopped.
  virtual ~Hca() = default;

  // Fills in what the device says of itself.
  virtual Result<> start(rdmadev_info& info) = 0;
  // Undoes as much as start() did.
  virtual Result<> stop() = 0;
  // Leaves the card fit for another driver, without a reset and with its objects undestroyed. Only
  // the destructor follows. Nothing is needed where Linux's driver recovers the card by itself.
  virtual Result<> halt() { return {}; }

  // Whether attend() has work. It takes no lock, and any thread may call it.
  virtual bool needs_attention() = 0;
  // One bounded step: events, firmware pages and commands in flight.
  virtual void attend() = 0;

  virtual Result<rdmadev_port_info> query_port() = 0;
  // In Mb/s, for an Ethernet port whose link is up. 0 for a mode that the driver does not know.
  virtual Result<uint32_t> query_speed() = 0;
  // Adds the parts that the driver can read.
  virtual Result<> query_ethernet(rdmadev_ethernet_info& /*info*/) { return {}; }
  // As it was at the end of start(). It takes no lock.
  virtual const DscpMap& dscp_map() const { return default_dscp_map; }
  // On Ethernet it asks no firmware, and the management lock may stand in for the device's.
  virtual Result<rdmadev_gid> query_gid(uint32_t index) = 0;
  // On Ethernet, with the management lock too. The index is below max_gids, and at most one past
  // the last. All zeros clears the entry.
  virtual Result<> set_gid(uint32_t index, const rdmadev_gid& gid) = 0;
  // Under the names that Linux uses for the family, each counted since start().
  virtual Result<CounterList> read_counters() { return {}; }

  virtual Result<std::unique_ptr<rdmadev_pd>> alloc_pd() = 0;
  virtual Result<Started<rdmadev_mr>> start_register(Registration registration) = 0;
  virtual Result<std::unique_ptr<rdmadev_mr>> alloc_mr(rdmadev_pd& pd, uint32_t max_pages) = 0;

  virtual Result<std::unique_ptr<rdmadev_cq>> create_cq(uint32_t entries) = 0;
  // It takes no lock.
  virtual uint64_t srq_buffer_size(const rdmadev_srq_attr& attr) const = 0;
  virtual Result<std::unique_ptr<rdmadev_srq>> create_srq(rdmadev_pd& pd,
                                                          const rdmadev_srq_attr& attr) = 0;
  virtual Result<Started<rdmadev_qp>> start_create_qp(rdmadev_pd& pd,
                                                      const rdmadev_qp_init_attr& attr) = 0;
  // It takes no lock. For a number that no QP has, it may give another QP.
  virtual const rdmadev_qp* find_qp(uint32_t number) const = 0;

  // For the families that have the capability.
  virtual Result<std::unique_ptr<rdmadev_mr>> alloc_indirect_mr(rdmadev_pd& /*pd*/,
                                                                uint32_t /*max_ranges*/) {
    return fail(EOPNOTSUPP, "the card has no indirect keys");
  }
  virtual Result<std::unique_ptr<rdmadev_mw>> alloc_mw(rdmadev_pd& /*pd*/,
                                                       rdmadev_mw_type /*type*/) {
    return fail(EOPNOTSUPP, "the card has no memory windows");
  }
  virtual Result<std::unique_ptr<rdmadev_xrcd>> alloc_xrcd() {
    return fail(EOPNOTSUPP, "the driver has no XRC");
  }
  // It asks no firmware, and the management lock may stand in for the device's.
  virtual Result<std::unique_ptr<rdmadev_ah>> create_ah(const rdmadev_path& /*path*/) {
    return fail(EOPNOTSUPP, "the card has no UD, so nothing takes an address handle");
  }

  // Null if the family carries no management datagrams. It takes no lock.
  virtual MadPort* mad_port() { return nullptr; }
  // On an Ethernet port, and at most one at a time.
  virtual Result<std::unique_ptr<FrameQueue>> open_frames(std::span<const MacAddress> /*groups*/) {
    return fail(EOPNOTSUPP, "the driver has no raw Ethernet queue");
  }
};

struct Pmd {
  std::string_view name;
  bool (*drives)(PciId id);
  // Leaves the device alone until start().
  std::unique_ptr<Hca> (*make_hca)(Device& device, Settings settings);
  Result<std::unique_ptr<PciFunction>> (*make_emulator)(DeviceArgs& args, uint32_t* link_mtu);
  bool loads_firmware = false;
  // For a family with BlueFlame: the BAR that holds those registers.
  std::optional<unsigned> blueflame_bar;
  // Whether the driver honours Settings::ethernet.
  bool sets_up_ethernet = false;
  bool ports_share_function = false;

  // The function that "emu_NAME" opens. `link_mtu` receives the MTU that its link is known to
  // carry.
  Result<std::unique_ptr<PciFunction>> emulate(DeviceArgs& args,
                                               uint32_t* link_mtu = nullptr) const {
    return make_emulator(args, link_mtu);
  }
};

// Defined in pmd/.
std::span<const Pmd> pmd_table();

}  // namespace rdmadev
