// The port as management datagrams need it.
#pragma once

#include "lib/rdmadev/mad_port.hpp"
#include "pmd/mlx5/driver/adapter.hpp"

namespace rdmadev::mlx5 {

class ManagementPort final : public MadPort {
 public:
  explicit ManagementPort(Adapter& adapter) : adapter_(adapter) {}

  Result<std::unique_ptr<MadChannel>> open_channel() override;
  Result<rdmadev_subnet_info> query_subnet() override;
  Result<std::vector<uint16_t>> query_pkeys() override;
  Result<> change_capabilities(uint32_t set, uint32_t clear) override;
  Result<std::unique_ptr<Job>> start_relay(MadBytes& mad,
                                           const rdmadev_mad_address& source) override;

  void report(hw::PortChangeSubtype change);

 private:
  uint32_t pkey_count() const;

  Adapter& adapter_;
};

}  // namespace rdmadev::mlx5
