#include "pmd/qedr/driver/dmae.hpp"

#include <rte_atomic.h>

#include <cstdlib>

namespace rdmadev::qedr {
namespace {

constexpr uint32_t words_per_copy = 0x2000;

}  // namespace

Result<> Dmae::open(uint32_t pf, uint32_t port) {
  pf_ = pf;
  port_ = port;
  DmaMemory& memory = registers_.device.memory();
  source_ = RDMADEV_TRY(memory.allocate_table(words_per_copy * sizeof(uint32_t), "the DMAE"));
  completion_ = RDMADEV_TRY(memory.allocate(sizeof(uint32_t), "the DMAE"));
  return {};
}

Result<> Dmae::write(uint32_t address, std::span<const uint32_t> words) {
  for (size_t done = 0; done < words.size(); done += words_per_copy) {
    const auto part = words.subspan(done, std::min<size_t>(words_per_copy, words.size() - done));
    std::memcpy(source_.data(), part.data(), part.size_bytes());
    RDMADEV_TRY(copy(hw::DmaeDestination::grc, address / sizeof(uint32_t) + done, part.size()));
  }
  return {};
}

// Linux's qed_hw_init_pf() has such a test too.
Result<> Dmae::test() {
  constexpr uint32_t bytes = 2048;
  arc4random_buf(source_.data(), bytes);
  RDMADEV_TRY(copy(hw::DmaeDestination::pcie, to_underlying(source_.iova(bytes)),
                   bytes / sizeof(uint32_t)));
  if (std::memcmp(source_.data(), source_.data() + bytes, bytes) != 0) {
    return fail(EIO, "the card's DMAE copies host memory wrongly: look for IOMMU faults");
  }
  return {};
}

// Each function has the channel of its own number. See Linux's qed_dmae_execute_sub_operation().
Result<> Dmae::copy(hw::DmaeDestination kind, uint64_t destination, uint32_t words) {
  using hw::DmaeCommand;
  constexpr uint32_t done = 0xd1ae;
  constexpr uint32_t little_endian = 2;
  constexpr uint32_t no_vfs = 0xffff;
  Record<DmaeCommand> command;
  command.view()
      .set(DmaeCommand::src, hw::DmaeSource::pcie)
      .set(DmaeCommand::dst, kind)
      .set(DmaeCommand::src_addr_reset, true)
      .set(DmaeCommand::dst_addr_reset, true)
      .set(DmaeCommand::comp_word_en, true)
      .set(DmaeCommand::endianity_mode, little_endian)
      .set(DmaeCommand::port_id, port_)
      .set(DmaeCommand::src_pf_id, pf_)
      .set(DmaeCommand::dst_pf_id, pf_)
      .set(DmaeCommand::src_addr, source_.iova())
      .set(DmaeCommand::dst_addr, destination)
      .set(DmaeCommand::length_dw, words)
      .set(DmaeCommand::opcode_b, no_vfs)
      .set(DmaeCommand::comp_addr, completion_.iova())
      .set(DmaeCommand::comp_val, done);
  auto* const completion = reinterpret_cast<uint32_t*>(completion_.data());
  *completion = 0;
  registers_.write(hw::reg::dmae_cmd_mem + pf_ * DmaeCommand::size_bytes, command.view().bytes());
  rte_io_wmb();
  registers_.write(hw::reg::dmae_go_c0 + pf_ * sizeof(uint32_t), 1);
  return registers_.await("finish a copy by DMA",
                          [&] { return __atomic_load_n(completion, __ATOMIC_ACQUIRE) == done; });
}

}  // namespace rdmadev::qedr
