#include "pmd/qedr/driver/status_blocks.hpp"

namespace rdmadev::qedr {
namespace {

// Without coalescing, each update reaches the host at once.
uint64_t block_settings(uint32_t pf) {
  using hw::CauSbEntry;
  constexpr uint32_t not_coalescing = 4;
  Record<CauSbEntry> entry;
  entry.view()
      .set(CauSbEntry::state0, not_coalescing)
      .set(CauSbEntry::state1, not_coalescing)
      .set(CauSbEntry::sb_timeset0, CauSbEntry::sb_timeset0.max())
      .set(CauSbEntry::sb_timeset1, CauSbEntry::sb_timeset1.max())
      .set(CauSbEntry::pf_number, pf);
  return load<uint64_t>(entry.view().bytes().data());
}

}  // namespace

// Finds each block's owner, as Linux's qed_int_igu_read_cam() does.
Result<> StatusBlocks::allocate(const Board& board) {
  using hw::IguMappingLine;
  pf_ = board.pf;
  opaque_function_ = board.opaque_function;
  for (uint16_t block = 0; block < hw::status_block_count; ++block) {
    Record<IguMappingLine> line;
    registers_.read(hw::reg::igu_mapping_memory + block * sizeof(uint32_t), line.view().bytes());
    if (line.view().get<bool>(IguMappingLine::pf_valid)) {
      owners_.emplace_back(block, line.view().get(IguMappingLine::function_number));
      if (owners_.back().second == pf_) {
        own_.push_back(block);
      }
    }
  }
  if (own_.size() < used) {
    return fail(ENODEV, "the function needs {} status blocks, and has {}", used, own_.size());
  }
  memory_ = RDMADEV_TRY(registers_.device.memory().allocate(used * spacing, "status blocks"));
  return {};
}

void StatusBlocks::describe_engine(RuntimeValues& values) const {
  for (const auto& [block, pf] : owners_) {
    values.set_wide(slot::cau_sb_var_memory + 2 * block, block_settings(pf));
  }
}

void StatusBlocks::describe_function(RuntimeValues& values) const {
  values.set(slot::igu_pf_configuration, hw::igu_pf_conf::func_en);
  for (size_t index = 0; index < used; ++index) {
    values.set_wide(slot::cau_sb_addr_memory + 2 * own_[index],
                    to_underlying(memory_.iova(index * spacing)));
    values.set_wide(slot::cau_sb_var_memory + 2 * own_[index], block_settings(pf_));
  }
}

// The registers from `first` on have a bit for each block.
Result<> StatusBlocks::await_bit(std::string_view what, uint32_t first, uint16_t block, bool set) {
  const uint32_t bit = 1U << block % 32;
  return registers_.await(what, first + block / 32 * sizeof(uint32_t), bit, set ? bit : 0);
}

// As Linux's qed_int_igu_cleanup_sb().
Result<> StatusBlocks::set_cleanup(uint16_t block, bool set) {
  using hw::IguCommandControl;
  constexpr uint32_t is_cleanup = 1;
  constexpr uint32_t is_write = 1;
  Record<hw::IguCleanup> command;
  command.view()
      .set(hw::IguCleanup::cleanup_set, set)
      .set(hw::IguCleanup::command_type, is_cleanup);
  Record<IguCommandControl> control;
  control.view()
      .set(IguCommandControl::opaque_fid, opaque_function_)
      .set(IguCommandControl::pxp_bar_addr, hw::igu_cmd::int_ack_base + block)
      .set(IguCommandControl::command_type, is_write);
  registers_.write(hw::reg::igu_command_reg_32lsb_data, word_of(command));
  registers_.write(hw::reg::igu_command_reg_ctrl, word_of(control));
  return await_bit("clean a status block", hw::reg::igu_cleanup_status_0, block, set);
}

// As Linux's qed_int_igu_init_pure_rt().
Result<> StatusBlocks::clean(bool starting) {
  constexpr uint32_t steering_hints = 1;
  constexpr uint32_t vf_cleanup = 2;
  registers_.write(
      hw::reg::igu_block_configuration,
      (registers_.read(hw::reg::igu_block_configuration) | vf_cleanup) & ~steering_hints);
  for (size_t turn = 1; turn <= own_.size(); ++turn) {
    const uint16_t block = own_[turn % own_.size()];  // the default one last, as in Linux
    RDMADEV_TRY(starting ? set_cleanup(block, true) : Result<>{});
    RDMADEV_TRY(set_cleanup(block, false));
    RDMADEV_TRY(
        await_bit("finish writing a status block", hw::reg::igu_write_done_pending, block, false));
    constexpr std::array<std::byte, hw::indexes_per_status_block * sizeof(uint32_t)> zeros{};
    registers_.write(hw::reg::cau_pi_memory + block * zeros.size(), zeros);
  }
  return {};
}

}  // namespace rdmadev::qedr
