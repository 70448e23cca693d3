// The registers with which a driver fits an Ethernet port to its fabric. They belong to the
// physical port, so they outlast a reset of the function. The port stores them, and its traffic
// does not depend on them.
#pragma once

#include "pmd/mlx5/emu/vport.hpp"

namespace rdmadev::mlx5::emu {

class LinkSettings {
 public:
  LinkSettings(const Vport& vport, const Model& model);

  // As in PortRegisters.
  Outcome<> write(ConstView<hw::PfccReg> value);
  void read(View<hw::PfccReg> value) const;
  Outcome<> write(ConstView<hw::QptsReg> value);
  void read(View<hw::QptsReg> value) const;
  Outcome<> write(ConstView<hw::QpdpmReg> value);
  void read(View<hw::QpdpmReg> value) const;
  Outcome<> write(ConstView<hw::PtysReg> value);
  void read(View<hw::PtysReg> value) const;
  Outcome<> write(ConstView<hw::PplmReg> value);
  void read(View<hw::PplmReg> value) const;

 private:
  // The bit of the mode in which the link runs, or 0.
  uint32_t operating_mode(bool extended) const;

  const Vport& vport_;
  const Model& model_;
  Record<hw::PfccReg> flow_control_;
  hw::TrustState trust_ = hw::TrustState::pcp;
  std::array<Be16, hw::QpdpmReg::dscp.width / 16> dscp_priorities_{};
  Record<hw::PtysReg> link_modes_;
  Record<hw::PplmReg> fec_;
};

}  // namespace rdmadev::mlx5::emu
