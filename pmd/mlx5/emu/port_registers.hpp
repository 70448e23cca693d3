// The registers behind ACCESS_REG.
#pragma once

#include "pmd/mlx5/emu/link_settings.hpp"
#include "pmd/mlx5/emu/options.hpp"
#include "pmd/mlx5/emu/vport.hpp"
#include "pmd/mlx5/hw/access_register.hpp"

namespace rdmadev::mlx5::emu {

class PortRegisters {
 public:
  using AccessCall = Call<hw::AccessRegisterIn, hw::AccessRegisterOut>;

  PortRegisters(Vport& vport, const Model& model, CommandLog& log)
      : vport_(vport), model_(model), log_(log) {}

  Outcome<> access(const AccessCall& call);

 private:
  template <class Register>
  Outcome<> access_as(const AccessCall& call);
  template <class Register>
  Outcome<> access_if_listed(bool is_listed, const AccessCall& call);

  // A register without a write() is read-only. A read() finds the driver's index fields in place.
  static Outcome<> write(ConstView<hw::HostEndiannessReg> value);
  static void read(View<hw::HostEndiannessReg> value);
  Outcome<> write(ConstView<hw::PmtuReg> value);
  void read(View<hw::PmtuReg> value) const;
  Outcome<> write(ConstView<hw::PaosReg> value);
  void read(View<hw::PaosReg> value) const;
  Outcome<> write(ConstView<hw::NodeDescReg> value);
  void read(View<hw::NodeDescReg> value) const;
  void read(View<hw::PtysReg> value) const;
  void read(View<hw::QcamReg> value) const;
  void read(View<hw::PpcntReg> value) const;
  void read(View<hw::PcamReg> value) const;
  void read(View<hw::DtorReg> value) const;
  static void read(View<hw::PvlcReg> value);
  template <class Register>
    requires requires(LinkSettings link, ConstView<Register> given) { link.write(given); }
  Outcome<> write(ConstView<Register> value) {
    if (!vport_.owns_port()) {
      return refuse_as_port_is_not_owned();
    }
    if (vport_.type() != hw::PortType::eth) {
      return refuse(hw::CommandStatus::bad_parameter, "only an Ethernet port takes this setting");
    }
    return link_.write(value);
  }
  template <class Register>
  void read(View<Register> value) const {
    link_.read(value);
  }

  uint32_t max_mtu() const;

  Vport& vport_;
  const Model& model_;
  CommandLog& log_;
  LinkSettings link_{vport_, model_};
};

}  // namespace rdmadev::mlx5::emu
