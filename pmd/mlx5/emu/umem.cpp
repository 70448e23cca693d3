#include "pmd/mlx5/emu/umem.hpp"

#include "pmd/mlx5/hw/mkey.hpp"
#include "pmd/mlx5/hw/umem.hpp"

namespace rdmadev::mlx5::emu {
namespace {

Outcome<> check_umem(ConstView<hw::Umem> umem, std::span<const std::byte> list) {
  const uint64_t count = umem.get(hw::Umem::num_of_mtt);
  const uint64_t page_size = dma_page_size << umem.get(hw::Umem::log_page_size);
  if (count == 0 || count > list.size() / sizeof(Be64)) {
    return refuse(hw::CommandStatus::bad_input_length, "the UMEM has {} pages, but {} are listed",
                  count, list.size() / sizeof(Be64));
  }
  if (umem.get(hw::Umem::page_offset) >= page_size) {
    return refuse(hw::CommandStatus::bad_parameter, "the UMEM starts past its first page");
  }
  for (uint64_t index = 0; index < count; ++index) {
    const uint64_t entry = load<Be64>(&list[index * sizeof(Be64)]);
    if ((entry & ~(hw::mtt_read | hw::mtt_write)) % page_size != 0) {
      return refuse(hw::CommandStatus::bad_parameter, "page {} of the UMEM is not aligned", index);
    }
  }
  return {};
}

}  // namespace

void add_umem_commands(CommandTable& commands, ObjectTable<UserMemory>& table) {
  using In = hw::CreateUmemIn;
  using Out = hw::CreateUmemOut;
  commands.add<In, Out>(hw::Opcode::create_umem, [&table](const Call<In, Out>& call) -> Outcome<> {
    RDMADEV_TRY(check_umem(call.in.at(In::umem), call.in_tail));
    call.out.set(Out::umem_id, RDMADEV_TRY(table.create())->number());
    return {};
  });
  add_destroy_command(commands, hw::Opcode::destroy_umem, table, hw::DestroyUmemIn::umem_id);
}

}  // namespace rdmadev::mlx5::emu
