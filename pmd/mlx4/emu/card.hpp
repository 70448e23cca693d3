// What the parts of an open card may use.
#pragma once

#include "pmd/mlx4/emu/events.hpp"
#include "pmd/mlx4/emu/keys.hpp"
#include "pmd/mlx4/emu/ports.hpp"

namespace rdmadev::mlx4::emu {

// These last from power-on.
struct Chip {
  const Options& options;
  generic::CommandLog& log;
  Icm& icm;
  Keys& keys;
  Ports& ports;
};

// And these from INIT_HCA.
struct Card : Chip {
  const Profile& profile;
  Events& events;
};

// A counter in host memory that the driver advances.
class DoorbellRecord {
 public:
  static Result<DoorbellRecord> create(generic::Dma& dma, uint64_t address, size_t alignment) {
    DoorbellRecord record{dma, Iova{address}};
    if (address % alignment != 0 || !record.read()) {
      return refuse(CommandStatus::bad_param,
                    "the doorbell record at {:#x} is misaligned, or cannot be read", address);
    }
    return record;
  }

  std::optional<uint32_t> read() const {
    dma_->count(generic::Transaction::dma_read, sizeof(Be32));
    return dma_->observe_record(address_);
  }

 private:
  DoorbellRecord(generic::Dma& dma, Iova address) : dma_(&dma), address_(address) {}

  generic::Dma* dma_;
  Iova address_;
};

}  // namespace rdmadev::mlx4::emu
