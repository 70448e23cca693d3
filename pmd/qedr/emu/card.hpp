// What the parts of the card share, and a ramrod as they see it.
#pragma once

#include "lib/emu/card/firmware_faults.hpp"
#include "lib/emu/port.hpp"
#include "pmd/qedr/emu/interrupts.hpp"
#include "pmd/qedr/hw/rdma.hpp"
#include "pmd/qedr/hw/slow_path.hpp"

namespace rdmadev::qedr::emu {

struct Card {
  Card(generic::PciHost& host, generic::FirmwareOptions chosen, generic::Port& network,
       generic::CommandLog file)
      : options(std::move(chosen)),
        log(std::move(file)),
        port(network),
        dma(host),
        registers(dma),
        interrupts(host, dma, registers) {}

  generic::FirmwareOptions options;
  generic::Whim whim{options.awkward, options.seed};
  generic::CommandLog log;
  generic::Port& port;
  generic::Dma dma;
  Registers registers;
  Interrupts interrupts;
  bool crashed = false;
  // The firmware wants the management firmware to drain the port before it gives up a key.
  // That takes a second, so only some seeds do.
  bool needs_drain = options.awkward && options.seed % 10 == 1;
};

struct Ramrod {
  template <class Layout>
  Result<Record<Layout>> input() const {
    Record<Layout> record;
    if (!card.dma.read(data, record.view().bytes())) {
      return fail(EFAULT, "its data cannot be read");
    }
    card.log.add_detail(record.view());
    return record;
  }

  template <class Layout>
  Result<> output(const Record<Layout>& record) const {
    const auto request = RDMADEV_TRY(input<hw::OutputAddress>());
    if (!card.dma.write(Iova{request.view().get(hw::OutputAddress::output_params_addr)},
                        record.view().bytes())) {
      return fail(EFAULT, "its output cannot be written");
    }
    return {};
  }

  Card& card;
  hw::Protocol protocol;
  uint8_t command;
  uint16_t cid;
  uint16_t echo;
  Iova data;
  // A handler may change these.
  hw::RdmaReturn code_if_refused = hw::RdmaReturn::general_err;
  bool completes_with_event = true;
};

inline auto unknown_ramrod() { return fail(EOPNOTSUPP, "the emulator has no such ramrod"); }

}  // namespace rdmadev::qedr::emu
