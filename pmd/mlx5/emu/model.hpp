// Which card the emulator stands for. A model is text, with one "section.field=value" a line, and
// its sections are the layouts in which a card describes itself. So a real card's answers, written
// down, are a model too.
#pragma once

#include <utility>
#include <vector>

#include "lib/base/device_args.hpp"
#include "pmd/mlx5/hw/access_register.hpp"
#include "pmd/mlx5/hw/capabilities.hpp"
#include "pmd/mlx5/hw/ethernet.hpp"
#include "pmd/mlx5/hw/init_segment.hpp"
#include "pmd/mlx5/hw/vport.hpp"

namespace rdmadev::mlx5::emu {

// What no register of a card states. A function that does not own its port may read the port's
// registers, but cannot change the port or read its counters.
RDMADEV_LAYOUT(FunctionTraits, 0x20,
  (Bits, device_id, 0x0, 16)
  (Bits, owns_port, 0x10, 1)
  (Bits, has_mac, 0x11, 1));

// The capabilities that a model names, in order. The others stay as the emulator has them.
template <class Layout>
using NamedCapabilities = std::vector<std::pair<Field<Layout>, uint32_t>>;

struct Model {
  // Takes the keys model= and model_file=.
  static Result<Model> take_from(DeviceArgs& args);

  // Sets what the text names, and keeps the rest. The origin is for messages.
  Result<> read(std::string_view text, std::string_view origin);

  uint32_t operator[](Field<FunctionTraits> trait) const { return function.view().get(trait); }
  // As in "ConnectX-5".
  std::string_view name() const;

  Record<FunctionTraits> function;
  Record<hw::InitialSeg> init;
  Record<hw::HcaVportContext> hca_vport;
  Record<hw::PcamReg> pcam;
  Record<hw::PtysReg> ptys;
  Record<hw::PplmReg> pplm;
  Record<hw::QcamReg> qcam;
  Record<hw::DtorReg> dtor;
  NamedCapabilities<hw::CmdHcaCap> general;
  NamedCapabilities<hw::RoceCap> roce;
  NamedCapabilities<hw::AtomicCaps> atomic;
  NamedCapabilities<hw::PerProtocolNetworkingOffloadCaps> ethernet;
};

// The texts that make up a built-in model, to be read in order.
std::vector<std::string_view> built_in_model(std::string_view name);

}  // namespace rdmadev::mlx5::emu
