// From a function in any state to one whose firmware takes ramrods, and back.
#pragma once

#include "pmd/qedr/driver/attention.hpp"
#include "pmd/qedr/driver/slow_path.hpp"

namespace rdmadev::qedr {

class Lifecycle {
 public:
  Lifecycle(Device& owner, Duration timeout) : device(owner), registers(owner, timeout) {}

  Result<> bring_up(const FirmwareFile& file);
  // Undoes as much as bring_up() did.
  Result<> tear_down();

  // Lets the packets that the port holds go nowhere, which takes a second.
  Result<std::unique_ptr<Job>> start_draining_port();
  // Rings every doorbell again, if the chip has dropped any.
  void recover_doorbells();

  Device& device;
  Registers registers;
  Mailbox mailbox{registers};
  Board board;
  Dmae dma{registers};
  Contexts contexts{registers, dma};
  StatusBlocks status_blocks{registers};
  Attention attention{registers};
  DoorbellBar doorbells{device.function(),
                        align_up(connection::count* DoorbellBar::connection_stride, dma_page_size)};
  SlowPath slow_path{registers, doorbells};

 private:
  Result<Phase> request_load();
  Result<> initialise(const FirmwareFile& file, Phase first);
  Result<> run_final_cleanup();
  Result<> set_bus_master(bool enabled);
  Result<> initialise_engine(InitProgram& program);
  Result<> initialise_function(const FirmwareFile& file, InitProgram& program);
  Result<> load_overlays(const FirmwareFile& file);
  Result<> stop_engines();

  std::vector<DmaBuffer> overlays_;
  bool loaded_ = false;
  bool started_ = false;
};

}  // namespace rdmadev::qedr
