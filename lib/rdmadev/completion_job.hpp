// Waits for the next completion on a CQ that is a driver's own.
#pragma once

#include "lib/rdmadev/device.hpp"

namespace rdmadev {

class CompletionJob final : public Job {
 public:
  explicit CompletionJob(rdmadev_cq& cq) : cq_(cq), deadline_(cq.device.settings().timeout) {}

  std::optional<Result<>> poll() override {
    const bool overdue = deadline_.has_passed();
    if (cq_.poll(&cq_, &completion, 1) != 0) {
      if (completion.status == RDMADEV_WC_SUCCESS) {
        return Result<>{};
      }
      return fail(EIO, "the device refused a request of the driver's own: {}",
                  rdmadev_wc_status_str(completion.status));
    }
    if (cq_.device.has_failed()) {
      return cq_.device.check_running();
    }
    if (overdue) {
      return fail(ETIMEDOUT, "the device did not finish a request of the driver's own");
    }
    return std::nullopt;
  }

  rdmadev_wc completion{};

 private:
  rdmadev_cq& cq_;
  Deadline deadline_;
};

}  // namespace rdmadev
