// The NVM command set.
#include <algorithm>

#include "lib/nvmf/commands.hpp"

namespace nvmf {
namespace {

constexpr Status out_of_range = generic_error(NVME_SC_LBA_RANGE);

Status decode_blocks(Request& request) {
  const Command& command = request.command;
  const Namespace& space = *request.space;
  if (!space.holds(command.first_block(), command.block_count())) {
    return out_of_range;
  }
  if (command.opcode == nvme_cmd_write_zeroes) {
    return success;
  }
  const uint64_t length = uint64_t{command.block_count()} << space.block_shift();
  if (length > max_transfer) {
    return invalid_field;
  }
  request.length = length;
  return success;
}

Queue::Next deallocate(Request& request) {
  const std::span ranges(reinterpret_cast<const nvme_dsm_range*>(request.data),
                         request.length / sizeof(nvme_dsm_range));
  // One bad range leaves the good ones alone too.
  if (!std::ranges::all_of(
          ranges, [&](const auto& range) { return request.space->holds(range.slba, range.nlb); })) {
    request.status = out_of_range;
    return Queue::Next::complete;
  }
  if ((request.command.cdw11 & NVME_DSMGMT_AD) == 0) {
    return Queue::Next::complete;  // hints alone
  }
  request.job = {.step = DiskJob::Step::deallocate,
                 .may_deallocate = true,
                 .space = request.space,
                 .more_ranges = ranges};
  return Queue::Next::disk_job;
}

void execute_in_ram(RamDisk& ram, uint64_t offset, Request& request) {
  if (request.command.opcode == nvme_cmd_write) {
    request.status = ram.write(offset, request.data, request.length) ? success : out_of_memory;
  } else if (std::byte* pinned = request.may_pin ? ram.pin(offset, request.length) : nullptr) {
    request.data = pinned;
    request.is_pinned = true;
  } else {
    ram.read(offset, request.data, request.length);
  }
}

}  // namespace

Status decode_io(const Namespaces& spaces, Request& request) {
  const Command& command = request.command;
  const uint8_t opcode = command.opcode;
  const bool changes_blocks = opcode == nvme_cmd_write || opcode == nvme_cmd_write_zeroes ||
                              (opcode == nvme_cmd_dsm && (command.cdw11 & NVME_DSMGMT_AD) != 0);
  if (opcode != nvme_cmd_read && opcode != nvme_cmd_flush && opcode != nvme_cmd_dsm &&
      !changes_blocks) {
    return invalid_opcode;
  }
  request.space = find_namespace(spaces, command.nsid);
  if (request.space == nullptr) {
    return opcode == nvme_cmd_flush && command.nsid == NVME_NSID_ALL ? success : invalid_namespace;
  }
  if (changes_blocks && request.space->read_only()) {
    return generic_error(NVME_SC_NS_WRITE_PROTECTED);
  }
  if (opcode == nvme_cmd_dsm) {
    request.length = ((command.cdw10 & 0xff) + 1) * sizeof(nvme_dsm_range);
    // Linux sends room for 256 ranges, however few it uses.
    request.allows_longer_sgl = true;
    return success;
  }
  return opcode == nvme_cmd_flush ? success : decode_blocks(request);
}

Queue::Next execute_io(const Controller& controller,
                       const std::shared_ptr<const Namespaces>& spaces, Request& request) {
  const Command& command = request.command;
  Namespace* space = request.space;
  if (space == nullptr) {
    return flush_all(spaces, request);
  }
  const bool durable = !controller.write_cache.load(std::memory_order_relaxed);
  if (command.opcode == nvme_cmd_flush) {
    request.job = {.step = DiskJob::Step::sync, .space = space};
    return Queue::Next::disk_job;
  }
  if (command.opcode == nvme_cmd_dsm) {
    const Queue::Next next = deallocate(request);
    request.job.durable = durable;
    return next;
  }
  const uint64_t offset = command.first_block() << space->block_shift();
  if (space->is_ram() && command.opcode != nvme_cmd_write_zeroes) {
    execute_in_ram(space->ram(), offset, request);
    return Queue::Next::complete;
  }
  const bool reads = command.opcode == nvme_cmd_read;
  // A Read with Force Unit Access, too, leaves its blocks on the medium.
  request.job = {.step = reads                              ? DiskJob::Step::read
                         : command.opcode == nvme_cmd_write ? DiskJob::Step::write
                                                            : DiskJob::Step::zero,
                 .durable = command.has(NVME_IO_FUA) || (durable && !reads),
                 .may_deallocate = command.has(NVME_IO_DEAC),
                 .space = space,
                 .offset = offset,
                 .length = uint64_t{command.block_count()} << space->block_shift(),
                 .data = request.data};
  return Queue::Next::disk_job;
}

Queue::Next flush_all(const std::shared_ptr<const Namespaces>& spaces, Request& request) {
  if (std::ranges::all_of(*spaces, &Namespace::is_ram)) {
    return Queue::Next::complete;
  }
  request.flushed_spaces = spaces;
  request.job = {.step = DiskJob::Step::sync,
                 .space = spaces->front().get(),
                 .more_spaces = std::span(*spaces).subspan(1)};
  return Queue::Next::disk_job;
}

}  // namespace nvmf
