// The card has no QP1. It hands QP1's packets to a light-L2 queue, and adds the ICRC to the frames
// that the driver builds.
#pragma once

#include "lib/rdmadev/mad_port.hpp"
#include "pmd/qedr/driver/port.hpp"

namespace rdmadev::qedr {

class ManagementPort final : public MadPort {
 public:
  ManagementPort(Lifecycle& card, const Port& port) : card_(card), port_(port) {}

  Result<std::unique_ptr<MadChannel>> open_channel() override;

  Result<rdmadev_subnet_info> query_subnet() override { return not_infiniband(); }
  Result<std::vector<uint16_t>> query_pkeys() override { return not_infiniband(); }
  Result<> change_capabilities(uint32_t /*set*/, uint32_t /*clear*/) override {
    return not_infiniband();
  }
  Result<std::unique_ptr<Job>> start_relay(MadBytes& /*mad*/,
                                           const rdmadev_mad_address& /*source*/) override {
    return not_infiniband();
  }

  static tl::unexpected<Error> not_infiniband() {
    return fail(EOPNOTSUPP, "the port is not InfiniBand");
  }

 private:
  Lifecycle& card_;
  const Port& port_;
};

}  // namespace rdmadev::qedr
