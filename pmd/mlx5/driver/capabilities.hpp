// What the firmware offers, and what the driver makes of it.
#pragma once

#include "pmd/mlx5/driver/firmware.hpp"
#include "pmd/mlx5/hw/capabilities.hpp"

namespace rdmadev::mlx5 {

template <class Layout>
Result<Record<Layout>> query_capabilities(Firmware& firmware, hw::CapabilityType type,
                                          hw::CapabilityMode mode) {
  Command query = Command::make<hw::QueryHcaCapIn, hw::QueryHcaCapOut>(hw::Opcode::query_hca_cap);
  query.set_op_mod(capability_op_mod(type, mode));
  const Command reply = RDMADEV_TRY(firmware.run(std::move(query)));
  return Record<Layout>{reply.out<Layout>(hw::QueryHcaCapOut::capability.bit / 8)};
}

class Capabilities {
 public:
  // Before INIT_HCA: asks for the settings that the driver relies on.
  static Result<> negotiate(Firmware& firmware);
  static Result<Capabilities> query(Firmware& firmware, uint32_t issi);

  uint32_t operator[](Field<hw::CmdHcaCap> field) const { return general_.view().get(field); }
  uint32_t operator[](Field<hw::RoceCap> field) const { return roce_.view().get(field); }
  uint32_t operator[](Field<hw::AtomicCaps> field) const { return atomic_.view().get(field); }

  // The version of the command interface (ISSI) in use, 0 or 1.
  uint32_t issi() const { return issi_; }
  bool is_ethernet() const;
  // The ts_format for each kind of queue. The driver reads no time stamps, but a card refuses a
  // format that it does not offer.
  hw::TimestampFormat qp_timestamps() const;
  hw::TimestampFormat sq_timestamps() const;
  hw::TimestampFormat rq_timestamps() const;
  // In bytes.
  uint32_t max_send_wqe() const;

  // The flags of enum rdmadev_access that no UMR can give to a key, or take from it.
  uint32_t access_fixed_at_creation() const;

  // Fills in the limits and the features.
  void describe(rdmadev_info& info) const;

 private:
  uint64_t features() const;

  uint32_t issi_ = 0;
  Record<hw::CmdHcaCap> general_;
  Record<hw::RoceCap> roce_;
  Record<hw::AtomicCaps> atomic_;
};

}  // namespace rdmadev::mlx5
