// What the users of the physical port's registers share.
#pragma once

#include "pmd/mlx5/driver/access_register.hpp"
#include "pmd/mlx5/driver/capabilities.hpp"

namespace rdmadev::mlx5 {

// Every function sees its own port under this number.
inline constexpr uint32_t port_number = 1;

// A register that names the port, and is otherwise zero.
template <class Register>
Record<Register> for_port() {
  Record<Register> value;
  value.view().set(Register::local_port, port_number);
  return value;
}

// Which optional registers, and fields of registers, the port has.
class PortFeatures {
 public:
  static Result<PortFeatures> query(Firmware& firmware, const Capabilities& caps) {
    PortFeatures features;
    if (caps[hw::CmdHcaCap::pcam_reg] != 0) {
      features.port_ = RDMADEV_TRY(read_register(firmware, hw::RegisterId::pcam, features.port_));
    }
    if (caps[hw::CmdHcaCap::qcam_reg] != 0) {
      features.qos_ =
          RDMADEV_TRY(read_register_if_allowed(firmware, hw::RegisterId::qcam, features.qos_))
              .value_or(features.qos_);
    }
    return features;
  }

  bool has(Field<hw::PcamReg> feature) const { return port_.view().get<bool>(feature); }
  // As Linux's MLX5_DSCP_SUPPORTED.
  bool can_trust_dscp() const {
    return qos_.view().get<bool>(hw::QcamReg::qpts) && qos_.view().get<bool>(hw::QcamReg::qpdpm);
  }

 private:
  Record<hw::PcamReg> port_;
  Record<hw::QcamReg> qos_;
};

// The register writes that apply the device keys. All are checked before any is made, so that a key
// which the port cannot honour changes nothing.
struct PortChanges {
  struct Write {
    std::string_view key;
    Command command;
  };

  template <class Register>
  void add(std::string_view key, hw::RegisterId id, const Record<Register>& value) {
    writes.push_back({key, register_command(id, hw::AccessRegisterOpMod::write, value)});
  }

  std::vector<Write> writes;
  // Whether any takes effect only when the link next comes up.
  bool restarts_link = false;
};

}  // namespace rdmadev::mlx5
