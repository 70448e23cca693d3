// The families that rdmadev_open() knows. rdmadev-emu lists the emulated cards that it serves.
#include "lib/emu/local/local_function.hpp"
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

template <auto make_model>
Result<std::unique_ptr<PciFunction>> emulate(DeviceArgs& args) {
  return emu::make_local_function(args, [&](emu::PciHost& host) { return make_model(args, host); });
}

constexpr std::array pmds = {
    Pmd{"mlx5", mlx5::drives, mlx5::make_hca, emulate<mlx5::emu::make_connectx>, false, 0},
    Pmd{"mlx4", mlx4::drives, mlx4::make_hca, emulate<mlx4::emu::make_connectx3>, false,
        mlx4::hw::doorbell_bar},
    Pmd{"qedr", qedr::drives, qedr::make_hca, emulate<qedr::emu::make_fastlinq>, true},
};

}  // namespace

std::span<const Pmd> pmd_table() { return pmds; }

}  // namespace rdmadev
