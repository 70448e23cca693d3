#include "pmd/mlx5/emu/options.hpp"

#include "pmd/mlx5/hw/opcode.hpp"

namespace rdmadev::mlx5::emu {

Result<Options> Options::take_from(DeviceArgs& args) {
  const auto command_name = [](uint16_t opcode) { return name_of(hw::Opcode{opcode}); };
  Options options{RDMADEV_TRY(FirmwareOptions::take_from(args, command_name, "create_qp"))};
  for (const auto& [fault, key] : {std::pair{CommandFault::assertion, "assert"},
                                   {CommandFault::hang, "hang"},
                                   {CommandFault::disable, "disable"}}) {
    RDMADEV_TRY(options.faults.plan(args, fault, key, command_name, "create_qp"));
  }
  options.model = RDMADEV_TRY(Model::take_from(args));
  // A fabric finds a member by the MAC that it has given it, as a cloud does its virtual functions.
  if (RDMADEV_TRY(DeviceArgs{args}.take("fabric"))) {
    options.model.function.view().set(FunctionTraits::has_mac, true);
  }
  options.issi = RDMADEV_TRY(args.take_number("issi", 1, 1));
  options.vport_counters = RDMADEV_TRY(args.take_number("vport_counters", 1, 1)) != 0;
  options.blueflame = RDMADEV_TRY(args.take_number("bf", 1, 1)) != 0;
  const auto umr = RDMADEV_TRY(args.take_choice("umr", {"full", "same-page-size", "limited"}));
  options.umr_keeps_page_size = umr != "full";
  options.umr_keeps_atomic_right = umr == "limited";
  return options;
}

}  // namespace rdmadev::mlx5::emu
