// The firmware's life, from power-on to CLOSE_HCA, and the dispatch of its commands.
#pragma once

#include "pmd/mlx4/emu/hca.hpp"
#include "pmd/mlx4/hw/registers.hpp"

namespace rdmadev::mlx4::emu {

class Firmware {
 public:
  Firmware(generic::PciHost& host, const NetworkPorts& ports, const Options& options,
           generic::CommandLog log);

  void reset();
  // Leaves the go bit set if the card has fallen silent.
  void execute(View<hw::Hcr> hcr);

  bool crashed() const { return silence_ == generic::CommandFault::crash; }
  Hca* hca() const { return silence_ ? nullptr : hca_.get(); }

  bool step(Time now) {
    if (silence_) [[unlikely]] {
      return false;
    }
    bool worked = hca_ && hca_->step();
    for (const auto& port : ports_.all()) {
      worked |= port->transport().step(now);
    }
    return worked;
  }
  void catch_up(Time now) {
    if (!silence_) {
      for (const auto& port : ports_.all()) {
        port->transport().catch_up(now);
      }
    }
  }
  Time next_deadline() const;

 private:
  enum class Stage : uint8_t { powered, running, sized, open };

  void add_queries();
  void add_bring_up();
  // A command that is valid from one stage up to another.
  void add(Opcode opcode, Stage first, Stage last, CommandTable::Handler handler);
  Result<> dispatch(Command& command);
  void record(const Command& command, const Result<>& outcome);
  Result<> run();
  Result<> size_icm(Command& command);
  Result<> open(Command& command);
  void close();

  generic::PciHost& host_;
  const Options& options_;
  generic::FirmwareFaults faults_;
  generic::CommandLog log_;
  generic::Dma dma_;
  Icm icm_{dma_};
  Keys keys_{icm_};
  Ports ports_;
  CommandTable commands_;
  Stage stage_ = Stage::powered;
  std::optional<generic::CommandFault> silence_;
  std::vector<HostChunk> area_;
  std::vector<HostChunk> auxiliary_;
  uint64_t icm_size_ = 0;
  std::unique_ptr<Hca> hca_;
};

}  // namespace rdmadev::mlx4::emu
