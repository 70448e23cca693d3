#include "lib/nvmf/disks.hpp"

#include <liburing.h>
#include <linux/falloc.h>

#include <algorithm>

#include "lib/nvmf/failure.hpp"

namespace nvmf {
namespace {

using Step = DiskJob::Step;

// Long jobs go in pieces, so that they hold up neither other commands nor a shutdown.
constexpr uint64_t ram_piece = 256 << 10;
constexpr uint64_t file_piece = 1 << 30;
alignas(page_size) std::byte zero_pages[256 << 10];

uint64_t piece_of(const DiskJob& job) {
  return std::min(job.length, job.step == Step::write_zero_pages ? sizeof zero_pages : file_piece);
}

// Through the page cache a sync follows instead, so that its failure is known for what it is.
bool is_written_through(const DiskJob& job) {
  return job.durable && job.step == Step::write && !job.space->uses_page_cache();
}

Status status_of_errno(const DiskJob& job, int error) {
  switch (error) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return generic_error(NVME_SC_CAP_EXCEEDED);
    case EROFS:
    case EPERM:
      return generic_error(NVME_SC_NS_WRITE_PROTECTED);
    case ENOMEM:
      return NVME_SC_INTERNAL;  // the host may try again
    default:
      return media_error(job.step == Step::read ? NVME_SC_READ_ERROR : NVME_SC_WRITE_FAULT);
  }
}

}  // namespace

Disks::Disks(unsigned capacity) : capacity_(capacity) {
  if (capacity == 0) {
    return;
  }
  ring_ = std::make_unique<io_uring>();
  if (const int result = io_uring_queue_init(capacity, ring_.get(), 0); result < 0) {
    fail("cannot set up io_uring, which files need: {}", std::strerror(-result));
  }
}

Disks::~Disks() {
  if (!ring_) {
    return;
  }
  // Closing the ring would not wait, and the buffers are about to be freed.
  for (in_kernel_ -= io_uring_sq_ready(ring_.get()); in_kernel_ != 0;) {
    if (io_uring_cqe* entry = nullptr; io_uring_wait_cqe(ring_.get(), &entry) == 0) {
      io_uring_cqe_seen(ring_.get(), entry);
      --in_kernel_;
    }
  }
  io_uring_queue_exit(ring_.get());
}

std::span<DiskJob* const> Disks::poll() {
  finished_.clear();
  starting_.swap(ready_);
  for (DiskJob* job : starting_) {
    start(*job);
  }
  starting_.clear();
  if (in_kernel_ == 0) {
    return finished_;
  }
  // What the kernel does not take now stays in the ring for the next call.
  if (io_uring_sq_ready(ring_.get()) != 0) {
    io_uring_submit(ring_.get());
  }
  for (io_uring_cqe* entry = nullptr; io_uring_peek_cqe(ring_.get(), &entry) == 0;) {
    --in_kernel_;
    take_result(*static_cast<DiskJob*>(io_uring_cqe_get_data(entry)), entry->res);
    io_uring_cqe_seen(ring_.get(), entry);
  }
  return finished_;
}

void Disks::start(DiskJob& job) {
  Namespace& space = *job.space;
  if (job.abandoned != nullptr && *job.abandoned) {
    return finish(job, NVME_SC_ABORT_QUEUE);
  }
  if (job.step == Step::sync ? space.is_ram() || space.read_only() : job.length == 0) {
    return advance(job, 0);
  }
  if (space.is_ram()) {
    return step_in_ram(job);
  }
  if (in_kernel_ == capacity_ ||
      (job.step == Step::sync && space.uses_page_cache() && space.is_syncing.exchange(true))) {
    return submit(job);
  }
  io_uring_sqe* entry = io_uring_get_sqe(ring_.get());
  prepare(*entry, job);
  io_uring_sqe_set_data(entry, &job);
  ++in_kernel_;
}

// RAM is read and written in place, so only zeroing comes here.
void Disks::step_in_ram(DiskJob& job) {
  const uint64_t bytes = std::min(job.length, ram_piece);
  std::memset(&job.space->ram()[job.offset], 0, bytes);
  advance(job, bytes);
}

void Disks::prepare(io_uring_sqe& entry, const DiskJob& job) const {
  const int file = job.space->descriptor();
  const uint64_t bytes = piece_of(job);
  switch (job.step) {
    case Step::read:
      return io_uring_prep_read(&entry, file, job.data, bytes, job.offset);
    case Step::write:
      io_uring_prep_write(&entry, file, job.data, bytes, job.offset);
      entry.rw_flags = is_written_through(job) ? RWF_DSYNC : 0;
      return;
    case Step::write_zero_pages:
      return io_uring_prep_write(&entry, file, zero_pages, bytes, job.offset);
    case Step::zero:
    case Step::deallocate:
      return io_uring_prep_fallocate(
          &entry, file,
          FALLOC_FL_KEEP_SIZE | (job.may_deallocate ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE),
          static_cast<off_t>(job.offset), static_cast<off_t>(bytes));
    case Step::sync:
      return io_uring_prep_fsync(&entry, file, IORING_FSYNC_DATASYNC);
  }
}

void Disks::take_result(DiskJob& job, int result) {
  const bool allocates = job.step == Step::zero || job.step == Step::deallocate;
  if (job.step == Step::sync) {
    take_sync_result(job, result);
  } else if (result == -EINTR || result == -EAGAIN) {
    submit(job);
  } else if (result == -EOPNOTSUPP && job.step == Step::deallocate) {
    finish(job, success);  // it is only a hint
  } else if (result == -EOPNOTSUPP && job.step == Step::zero) {
    job.step = job.may_deallocate ? Step::zero : Step::write_zero_pages;
    job.may_deallocate = false;
    submit(job);
  } else if (result < 0) {
    finish(job, status_of_errno(job, -result));
  } else if (allocates) {
    advance(job, piece_of(job));
  } else if (result == 0) {
    finish(job, status_of_errno(job, EIO));  // the file has been cut short
  } else {
    advance(job, result);
  }
}

void Disks::take_sync_result(DiskJob& job, int result) {
  Namespace& space = *job.space;
  if (space.uses_page_cache()) {
    if (result < 0) {
      space.has_lost_data = true;
    } else if (space.has_lost_data) {
      result = -EIO;
    }
    space.is_syncing = false;
  }
  if (result < 0) {
    job.status = status_of_errno(job, -result);
  }
  advance(job, 0);  // a failure does not excuse the other namespaces
}

void Disks::advance(DiskJob& job, uint64_t bytes) {
  job.offset += bytes;
  job.length -= bytes;
  if (job.step == Step::read || job.step == Step::write) {
    job.data += bytes;
  }
  if (job.length != 0) {
    return submit(job);
  }
  if (!job.more_ranges.empty()) {
    job.offset = job.more_ranges[0].slba << job.space->block_shift();
    job.length = uint64_t{job.more_ranges[0].nlb} << job.space->block_shift();
    job.more_ranges = job.more_ranges.subspan(1);
  } else if (!job.more_spaces.empty()) {
    job.space = job.more_spaces[0].get();
    job.more_spaces = job.more_spaces.subspan(1);
  } else if (job.durable && job.step != Step::sync && !is_written_through(job)) {
    job.step = Step::sync;
  } else {
    return finish(job, job.status);
  }
  submit(job);
}

void Disks::finish(DiskJob& job, Status status) {
  job.status = status;
  finished_.push_back(&job);
}

}  // namespace nvmf
