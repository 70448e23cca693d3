#include "pmd/mlx5/emu/uar_table.hpp"

#include "pmd/mlx5/emu/bar.hpp"
#include "pmd/mlx5/hw/uar.hpp"

namespace rdmadev::mlx5::emu {

UarTable::UarTable(FirmwarePages& pages, CommandTable& commands, uint32_t limit)
    : table_(pages, "UAR", first_uar, limit) {
  add_alloc_command(commands, hw::Opcode::alloc_uar, table_, hw::AllocUarOut::uar);
  commands.add<hw::DeallocUarIn>(hw::Opcode::dealloc_uar, [this](const auto& call) {
    return free(call.in.get(hw::DeallocUarIn::uar));
  });
}

Outcome<Use<Uar>> UarTable::use(uint32_t number) const {
  if (!allocated(number)) {
    return refuse(hw::CommandStatus::bad_resource, "UAR {:#x} does not exist", number);
  }
  return table_.use(number);
}

Outcome<> UarTable::free(uint32_t number) {
  RDMADEV_TRY(use(number))->freed = true;
  lingering_.push_back(number);
  std::erase_if(lingering_, [&](uint32_t uar) { return table_.destroy(uar).has_value(); });
  return {};
}

}  // namespace rdmadev::mlx5::emu
