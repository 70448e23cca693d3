#include "pmd/qedr/emu/registers.hpp"

#include "pmd/qedr/hw/status_block.hpp"

namespace rdmadev::qedr::emu {
namespace {

namespace reg = hw::reg;

// What the firmware file's program waits for: blocks that have cleared their memories, and
// processors that have started.
constexpr auto ready_values = std::to_array<std::pair<uint32_t, uint32_t>>({
    {0x180000, 0},  {0x1c0410, 0},
    {0x1f0008, 1},  {0x238804, 0},
    {0x29d004, 1},  {0x2a0004, 1},
    {0x2a8004, 3},  {0x2a8014, 3},
    {0x2c0010, 1},  {0x2d0004, 1},
    {0x2d0008, 1},  {0x2d000c, 1},
    {0x2d0010, 1},  {0x2e0004, 1},
    {0x2e0008, 1},  {0x2e000c, 1},
    {0x2e0010, 1},  {0x2f5d80, 1},
    {0x340008, 3},  {0x560004, 1},
    {0x560084, 1},  {0xdb0008, 3},
    {0x1000008, 1}, {0x1000ac0, 1},
    {0x1080ab8, 1}, {0x1100ab0, 1},
    {0x1180ab8, 1}, {0x1200abc, 1},
    {0x1280acc, 1}, {0x144065c, 0},
    {0x154065c, 0}, {0x164065c, 0},
    {0x164a03c, 7}, {0x174065c, 0},
    {0x174a03c, 7}, {0x184065c, 0},
    {0x194065c, 0}, {reg::qm_sdmcmdready, 1},
});

// The longest copy that the DMAE takes.
constexpr uint32_t max_dmae_words = 0x2000;

// A run of equal words is written once, with its length.
std::string describe_words(uint32_t address, std::span<const uint32_t> words) {
  std::string text = fmt::format("copy {:#x}", address);
  for (auto word = words.begin(); word != words.end();) {
    const auto end = std::find_if(word, words.end(), [&](uint32_t next) { return next != *word; });
    text +=
        end - word == 1 ? fmt::format(" {:x}", *word) : fmt::format(" {:x}*{}", *word, end - word);
    word = end;
  }
  return text;
}

}  // namespace

struct Registers::IltClient {
  const char* name;
  uint32_t first_line;  // the register after it has the last
  uint32_t log_page_size;
};

std::byte* Registers::at(uint32_t address) {
  return &pages_[address / page_size][address % page_size];
}

uint32_t Registers::read(uint32_t address) const {
  const auto ready =
      std::ranges::find(ready_values, address, &std::pair<uint32_t, uint32_t>::first);
  return ready != ready_values.end() ? ready->second : get(address);
}

bool Registers::is_wide(uint32_t address) {
  const auto within = [&](uint32_t start, uint32_t count) {
    return address - start < count * sizeof(uint64_t);
  };
  return within(reg::pswrq2_ilt_memory, hw::ilt_lines) ||
         within(reg::cau_sb_addr_memory, hw::status_block_count) ||
         within(reg::cau_sb_var_memory, hw::status_block_count) ||
         within(reg::nig_llh_func_filter_value, hw::llh_filters);
}

Result<> Registers::run_dmae(uint32_t channel, generic::CommandLog& log) {
  using hw::DmaeCommand;
  const Record<DmaeCommand> record{
      view<DmaeCommand>(reg::dmae_cmd_mem + channel * DmaeCommand::size_bytes)};
  const auto command = record.view();
  const bool from_chip = command.get<hw::DmaeSource>(DmaeCommand::src) == hw::DmaeSource::grc;
  const bool to_chip =
      command.get<hw::DmaeDestination>(DmaeCommand::dst) == hw::DmaeDestination::grc;
  const uint64_t source = command.get(DmaeCommand::src_addr);
  const uint64_t destination = command.get(DmaeCommand::dst_addr);
  reserve::Vector<uint32_t> words(command.get(DmaeCommand::length_dw));
  const uint64_t last_start = space_size / 4 - words.size();
  if (words.size() > max_dmae_words || (from_chip && source > last_start) ||
      (to_chip && destination > last_start)) {
    return fail(EINVAL, "it is too long, or leaves the chip's address space");
  }
  if (get(reg::pglue_b_internal_pfid_enable_master) == 0) {
    return fail(EINVAL, "the function may not use host memory yet");
  }

  const auto bytes = std::as_writable_bytes(std::span{words});
  if (from_chip) {
    std::ranges::generate(words, [&, word = source]() mutable { return read(word++ * 4); });
  } else if (!dma_.read(Iova{source}, bytes)) {
    return fail(EFAULT, "its source {:#x} cannot be read", source);
  }
  if (to_chip) {
    for (size_t done = 0; done < bytes.size();) {
      const uint32_t address = destination * 4 + done;
      const size_t size = std::min<size_t>(bytes.size() - done, page_size - address % page_size);
      std::memcpy(at(address), &bytes[done], size);
      done += size;
    }
    if (log.enabled()) {
      log.write(describe_words(destination * 4, words));
    }
  } else if (!dma_.write(Iova{destination}, bytes)) {
    return fail(EFAULT, "its destination {:#x} cannot be written", destination);
  }
  std::atomic_thread_fence(std::memory_order_release);
  if (command.get<bool>(DmaeCommand::comp_word_en) &&
      !dma_.publish(Iova{command.get(DmaeCommand::comp_addr)},
                    command.get(DmaeCommand::comp_val))) {
    return fail(EFAULT, "its completion cannot be written");
  }
  return {};
}

Result<Iova> Registers::walk_ilt(const IltClient& client, uint32_t index, uint32_t size,
                                 uint32_t per_page, uint64_t skipped_bytes) const {
  const uint64_t page_bytes = uint64_t{page_size} << (get(client.log_page_size) & 0xf);
  per_page = per_page != 0 ? per_page : page_bytes / std::max(size, 1U);
  const uint64_t line = get(client.first_line) + skipped_bytes / page_bytes + index / per_page;
  const uint64_t entry = line <= get(client.first_line + 4) && line < hw::ilt_lines
                             ? get<uint64_t>(reg::pswrq2_ilt_memory + line * sizeof(uint64_t))
                             : 0;
  const Iova context{(entry & (hw::ilt_line_valid - 1)) * page_size +
                     uint64_t{index % per_page} * size};
  if ((entry & hw::ilt_line_valid) == 0 || size == 0 ||
      dma_.span(context, 1, DmaDirection::write).empty()) {
    return fail(EFAULT, "line {} of the ILT maps no memory for {} {:#x}", line, client.name, index);
  }
  return context;
}

Result<Iova> Registers::connection_context(uint32_t cid) const {
  const uint32_t shape = get(reg::cdu_cid_addr_params);
  return walk_ilt({"context", reg::pswrq2_cduc_first_ilt, reg::pswrq2_cduc_p_size}, cid,
                  shape & 0xfff, shape >> 24);
}

Result<Iova> Registers::task_context(uint32_t itid) const {
  constexpr uint64_t segment_unit = 32 << 10;
  const uint32_t shape = get(reg::cdu_segment1_params);
  return walk_ilt({"task", reg::pswrq2_cdut_first_ilt, reg::pswrq2_cdut_p_size}, itid,
                  (shape >> 24) * 8, shape & 0xfff,
                  (get(reg::cdu_pf_seg2_type_offset) & 0x1ffff) * segment_unit);
}

Result<Iova> Registers::srq_context(uint32_t srq) const {
  constexpr uint32_t context_size = 64;
  return walk_ilt({"SRQ", reg::pswrq2_tsdm_first_ilt, reg::pswrq2_tsdm_p_size}, srq, context_size,
                  0);
}

}  // namespace rdmadev::qedr::emu
