// The port as the MAD agent sees it.
#pragma once

#include "pmd/mlx4/driver/adapter.hpp"

namespace rdmadev::mlx4 {

class ManagementPort final : public MadPort {
 public:
  explicit ManagementPort(Adapter& adapter) : adapter_(adapter) {}

  Result<std::unique_ptr<MadChannel>> open_channel() override;
  Result<rdmadev_subnet_info> query_subnet() override;
  Result<std::vector<uint16_t>> query_pkeys() override { return adapter_.port.pkeys(); }
  Result<> change_capabilities(uint32_t set, uint32_t clear) override;
  Result<std::unique_ptr<Job>> start_relay(MadBytes& mad,
                                           const rdmadev_mad_address& source) override;

  void report(rdmadev_event_type event);

 private:
  void note_setting(const MadBytes& request, const MadBytes& answer, uint16_t old_lid);

  Adapter& adapter_;
};

}  // namespace rdmadev::mlx4
