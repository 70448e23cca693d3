#include "pmd/mlx5/driver/link_modes.hpp"

namespace rdmadev::mlx5 {
namespace {

struct LinkSpeed {
  uint32_t mbps;
  uint32_t modes;           // bits as in Linux's enum mlx5e_link_mode
  uint32_t extended_modes;  // and as in its enum mlx5e_ext_link_mode
};

constexpr uint32_t mode_bits(auto... bits) { return ((1U << bits) | ...); }

constexpr auto link_speeds = std::to_array<LinkSpeed>({
    {100, mode_bits(24), mode_bits(0)},
    {1'000, mode_bits(0, 1, 25), mode_bits(1)},
    {5'000, 0, mode_bits(3)},
    {10'000, mode_bits(2, 3, 4, 12, 13, 14, 26), mode_bits(4)},
    {20'000, mode_bits(5), 0},
    {25'000, mode_bits(27, 28, 29), mode_bits(6)},
    {40'000, mode_bits(6, 7, 15, 16), mode_bits(5)},
    {50'000, mode_bits(18, 30, 31), mode_bits(7, 8)},
    {56'000, mode_bits(8), 0},
    {100'000, mode_bits(20, 21, 22, 23), mode_bits(9, 10, 11)},
    {200'000, 0, mode_bits(12, 13, 14)},
    {400'000, 0, mode_bits(15, 16, 17)},
    {800'000, 0, mode_bits(19, 20)},
    {1'600'000, 0, mode_bits(23)},
});

}  // namespace

uint32_t operating_speed(ConstView<hw::PtysReg> link) {
  using hw::PtysReg;
  const bool extended = link.get(PtysReg::ext_eth_proto_capability) != 0;
  const uint32_t mode = link.get(extended ? PtysReg::ext_eth_proto_oper : PtysReg::eth_proto_oper);
  for (const LinkSpeed& speed : link_speeds) {
    if ((mode & (extended ? speed.extended_modes : speed.modes)) != 0) {
      return speed.mbps;
    }
  }
  return 0;
}

}  // namespace rdmadev::mlx5
