// The families that rdmadev_open() knows. rdmadev-emu lists the emulated cards that it serves.
#include <rte_ether.h>

#include "lib/emu/local/local_function.hpp"
#include "lib/emu/port.hpp"
#include "lib/rdmadev/pmd.hpp"
#include "pmd/mlx4/driver/driver.hpp"
#include "pmd/mlx4/emu/connectx3.hpp"
#include "pmd/mlx4/hw/registers.hpp"
#include "pmd/mlx5/driver/driver.hpp"
#include "pmd/mlx5/emu/connectx.hpp"
#include "pmd/qedr/driver/driver.hpp"
#include "pmd/qedr/emu/fastlinq.hpp"

namespace rdmadev {
namespace {

// A NIC may take jumbo frames that its switch drops. These ports have no switch behind them, or
// have the MTU that an administrator gave their interface.
bool knows_its_mtu(std::string_view port) {
  return port.starts_with("net_memif") || port.starts_with("net_ring") ||
         port.starts_with("net_af_packet");
}

template <auto make_model>
Result<std::unique_ptr<PciFunction>> emulate(DeviceArgs& args, uint32_t* link_mtu) {
  const auto port = RDMADEV_TRY(DeviceArgs{args}.take("port"));
  const uint32_t limit = !port || knows_its_mtu(*port) ? 9000 : RTE_ETHER_MTU;
  return emu::make_local_function(args, [&](emu::PciHost& host) {
    auto model = make_model(args, host);
    if (model && link_mtu != nullptr) {
      *link_mtu = std::min(limit, (*model)->network_port()->largest_mtu());
    }
    return model;
  });
}

constexpr std::array pmds = {
    Pmd{.name = "mlx5",
        .drives = mlx5::drives,
        .make_hca = mlx5::make_hca,
        .make_emulator = emulate<mlx5::emu::make_connectx>,
        .blueflame_bar = 0,
        .sets_up_ethernet = true},
    Pmd{.name = "mlx4",
        .drives = mlx4::drives,
        .make_hca = mlx4::make_hca,
        .make_emulator = emulate<mlx4::emu::make_connectx3>,
        .blueflame_bar = mlx4::hw::doorbell_bar,
        .ports_share_function = true},
    Pmd{.name = "qedr",
        .drives = qedr::drives,
        .make_hca = qedr::make_hca,
        .make_emulator = emulate<qedr::emu::make_fastlinq>,
        .loads_firmware = true},
};

}  // namespace

std::span<const Pmd> pmd_table() { return pmds; }

}  // namespace rdmadev
