#include "lib/nvmf/disks.hpp"

#include <unistd.h>

#include "lib/nvmf/file_worker.hpp"

namespace nvmf {
namespace {

// Zeroing goes in pieces, so that it holds up neither other commands nor a shutdown.
constexpr uint64_t ram_piece = 256 << 10;

// Says whether any work is left. RAM is read and written without a job, and has nothing to sync.
bool step_in_ram(DiskJob& job) {
  if (job.is_abandoned()) {
    job.status = NVME_SC_ABORT_QUEUE;
    return false;
  }
  const uint64_t bytes = std::min(job.length, ram_piece);
  if (!job.space->ram().zero(job.offset, bytes)) {
    job.status = out_of_memory;
    return false;
  }
  return job.advance(bytes);
}

}  // namespace

bool DiskJob::advance(uint64_t bytes) {
  offset += bytes;
  length -= bytes;
  if (step == Step::read || step == Step::write) {
    data += bytes;
  }
  for (; length == 0 && !more_ranges.empty(); more_ranges = more_ranges.subspan(1)) {
    offset = more_ranges[0].slba << space->block_shift();
    length = uint64_t{more_ranges[0].nlb} << space->block_shift();
  }
  return length != 0;
}

Disks::~Disks() {
  while (file_jobs_ != 0) {
    usleep(100);
    take_returned();
  }
}

void Disks::submit(DiskJob& job) {
  if (job.space->is_ram()) {
    return ram_jobs_.push(job);
  }
  job.origin = this;
  ++file_jobs_;
  job.space->worker().submit(job);
}

void Disks::give_back(DiskJob& job) {
  const std::lock_guard lock{mutex_};
  returned_.push(job);
  has_returned_ = true;
}

List<DiskJob> Disks::take_returned() {
  if (!has_returned_.load(std::memory_order_relaxed)) {
    return {};
  }
  const std::lock_guard lock{mutex_};
  has_returned_ = false;
  file_jobs_ -= returned_.size();
  return std::exchange(returned_, {});
}

List<DiskJob> Disks::poll() {
  List<DiskJob> done = take_returned();
  for (size_t count = ram_jobs_.size(); count != 0; --count) {
    DiskJob& job = ram_jobs_.pop();
    (step_in_ram(job) ? ram_jobs_ : done).push(job);
  }
  List<DiskJob> finished;
  while (!done.empty()) {
    DiskJob& job = done.pop();
    if (job.more_spaces.empty() || job.is_abandoned()) {
      finished.push(job);
      continue;
    }
    // A namespace that fails to sync does not excuse the others.
    job.space = job.more_spaces[0].get();
    job.more_spaces = job.more_spaces.subspan(1);
    submit(job);
  }
  return finished;
}

}  // namespace nvmf
