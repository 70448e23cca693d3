#include "lib/nvmf/file_worker.hpp"

#include <linux/falloc.h>
#include <linux/fs.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "lib/nvmf/failure.hpp"

namespace nvmf {
namespace {

using Step = DiskJob::Step;

constexpr unsigned ring_entries = 256;
constexpr uint64_t file_piece = 1 << 30;
alignas(page_size) std::byte zero_pages[256 << 10];

// Long jobs go in pieces, so that they hold up neither other commands nor a shutdown. Pieces end
// on round offsets, because a device ignores a discard of part of its allocation unit.
uint64_t piece_of(const DiskJob& job) {
  if (job.step == Step::read || job.step == Step::write) {
    return job.length;
  }
  const uint64_t piece = job.step == Step::write_zero_pages ? sizeof zero_pages : file_piece;
  return std::min(job.length, piece - job.offset % piece);
}

uint64_t end_of_piece(const DiskJob& job) { return job.offset + piece_of(job); }

// Through the page cache a sync follows instead, so that its failure is known for what it is.
bool is_written_through(const DiskJob& job) {
  return job.durable && job.step == Step::write && !job.space->uses_page_cache();
}

Status status_of_errno(const DiskJob& job, int error) {
  if (error == EOPNOTSUPP && job.step == Step::deallocate) {
    return invalid_opcode;  // which Linux turns back into EOPNOTSUPP
  }
  switch (error) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return generic_error(NVME_SC_CAP_EXCEEDED);
    case EROFS:
    case EPERM:
      return generic_error(NVME_SC_NS_WRITE_PROTECTED);
    case ENOMEM:
      return out_of_memory;
    default:
      return media_error(job.step == Step::read ? NVME_SC_READ_ERROR : NVME_SC_WRITE_FAULT);
  }
}

void prepare(io_uring_sqe& entry, const DiskJob& job) {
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

// On a block device, punching a hole writes zeroes, and Linux 6.1's io_uring has no discard.
int discard(const DiskJob& job) {
  uint64_t range[] = {job.offset, piece_of(job)};
  return ioctl(job.space->descriptor(), BLKDISCARD, range) == 0 ? 0 : -errno;
}

// Without a new failure, the job keeps the status that an earlier namespace gave it.
void finish(DiskJob& job, Status status = success) {
  job.status = status != success ? status : job.status;
  job.origin->give_back(job);
}

// With no errno, the blocks lie past the end of a file that was cut short.
void fail_job(DiskJob& job, int error = 0) {
  const Status status = status_of_errno(job, error);
  if (status != invalid_opcode) {
    job.failed_space = job.space;
    job.error = error;
  }
  finish(job, status);
}

}  // namespace

void run_on_any_cpu() {
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof all);
  sched_setaffinity(0, sizeof all, &all);
}

// Delegating makes the destructor run if a later step throws.
FileWorker::FileWorker(Namespace& space) : FileWorker(&space) {
  intact_bytes_ = space.blocks() << space.block_shift();
  in_kernel_.reserve(ring_entries);
  wakeup_ = eventfd(0, EFD_CLOEXEC);
  io_uring ring{};
  int result = wakeup_ < 0 ? -errno : io_uring_queue_init(ring_entries, &ring, 0);
  if (result == 0) {
    ring_ = ring;
    result = io_uring_register_eventfd(&ring_, wakeup_);
  }
  if (result < 0) {
    fail("cannot set up io_uring, which files need: {}", std::strerror(-result));
  }
  thread_ = std::thread(&FileWorker::run, this);
}

FileWorker::~FileWorker() {
  if (thread_.joinable()) {
    is_stopping_ = true;
    eventfd_write(wakeup_, 1);
    thread_.join();
  }
  if (ring_.ring_fd >= 0) {
    io_uring_queue_exit(&ring_);
  }
  if (wakeup_ >= 0) {
    close(wakeup_);
  }
}

void FileWorker::submit(DiskJob& job) {
  std::unique_lock lock{mutex_};
  const bool is_first = submitted_.empty();
  submitted_.push(job);
  lock.unlock();
  if (is_first) {
    eventfd_write(wakeup_, 1);
  }
}

void FileWorker::start_resize() {
  ++resizes_asked_;
  eventfd_write(wakeup_, 1);
}

void FileWorker::run() {
  pthread_setname_np(pthread_self(), "nvmf-disk");
  run_on_any_cpu();
  for (bool has_work = false; !is_stopping_;) {
    if (eventfd_t signals = 0; !has_work) {
      eventfd_read(wakeup_, &signals);
    }
    {
      const std::lock_guard lock{mutex_};
      ready_.take_all(submitted_);
    }
    // The size is read after these results came, and before the next jobs start.
    unsigned results = io_uring_cq_ready(&ring_);
    check_size();
    for (io_uring_cqe* entry = nullptr; results != 0 && io_uring_peek_cqe(&ring_, &entry) == 0;
         --results) {
      auto* job = static_cast<DiskJob*>(io_uring_cqe_get_data(entry));
      std::erase(in_kernel_, job);
      take_result(*job, entry->res);
      io_uring_cqe_seen(&ring_, entry);
    }
    has_work = start_jobs();
    io_uring_submit(&ring_);
    if (io_uring_sq_ready(&ring_) != 0) {
      usleep(1000);  // the kernel is short of memory
      has_work = true;
    }
  }
}

// A write past the end of a file that was cut short would make it grow again, and the lost blocks
// before that write would then read as zeroes. So all that was ever cut off fails.
void FileWorker::check_size() {
  const unsigned resizes = resizes_asked_;
  const off_t end = lseek(space_.descriptor(), 0, SEEK_END);
  const uint64_t size = end >= 0 ? end : intact_bytes_;
  if (end >= 0 && resizes != resizes_done_) {
    space_.set_size(size);
    intact_bytes_ = size;
  } else if (size < intact_bytes_) {
    // If a write has raced with the cut and set this size, we cannot tell where the cut was.
    const bool has_regrown = std::ranges::any_of(in_kernel_, [&](const DiskJob* job) {
      return (job->step == Step::write || job->step == Step::write_zero_pages) &&
             end_of_piece(*job) == size;
    });
    intact_bytes_ = has_regrown ? 0 : size;
  }
  resizes_done_ = resizes;
}

bool FileWorker::is_cut_off(const DiskJob& job) const {
  return job.step != Step::sync && end_of_piece(job) > intact_bytes_;
}

// Jobs on the same blocks take turns, unless both read. That keeps each block whole, and a write
// from a host's old connection cannot land on top of one from its new connection.
bool FileWorker::must_wait(const DiskJob& job) const {
  const uint64_t end = end_of_piece(job);
  const auto conflicts = [&](const DiskJob* other) {
    return other->offset < end && job.offset < end_of_piece(*other) && other->step != Step::sync &&
           (job.step != Step::read || other->step != Step::read);
  };
  return in_kernel_.size() == ring_entries ||
         (job.step != Step::sync && std::ranges::any_of(in_kernel_, conflicts));
}

// Says whether more jobs could start without waiting for the kernel.
bool FileWorker::start_jobs() {
  while (!ready_.empty()) {
    // Read once, since a job that skips the wait must not start.
    const bool is_abandoned = ready_.front()->is_abandoned();
    if (!is_abandoned && must_wait(*ready_.front())) {
      return false;
    }
    DiskJob& job = ready_.pop();
    if (is_abandoned) {
      finish(job, NVME_SC_ABORT_QUEUE);
    } else if (job.step == Step::sync ? space_.read_only() : job.length == 0) {
      advance(job, 0);
    } else if (is_cut_off(job)) {
      fail_job(job);
    } else if (job.step == Step::deallocate && space_.is_device()) {
      io_uring_submit(&ring_);
      take_result(job, discard(job));
      return true;  // other jobs get a turn between discards
    } else if (job.step == Step::sync && space_.uses_page_cache() &&
               std::exchange(is_syncing_, true)) {
      waiting_syncs_.push(job);
    } else {
      start_in_kernel(job);
    }
  }
  return false;
}

void FileWorker::start_in_kernel(DiskJob& job) {
  io_uring_sqe* entry = io_uring_get_sqe(&ring_);
  prepare(*entry, job);
  io_uring_sqe_set_data(entry, &job);
  in_kernel_.push_back(&job);
}

void FileWorker::take_result(DiskJob& job, int result) {
  const bool moves_data = job.step != Step::zero && job.step != Step::deallocate;
  if (job.step == Step::sync) {
    take_sync_result(job, result);
  } else if (result == -EINTR || result == -EAGAIN) {
    ready_.push(job);
  } else if (result == -EOPNOTSUPP && job.step == Step::zero) {
    job.step = job.may_deallocate ? Step::zero : Step::write_zero_pages;
    job.may_deallocate = false;
    ready_.push(job);
  } else if (result < 0) {
    fail_job(job, -result);
  } else if (is_cut_off(job) || (moves_data && result == 0)) {
    fail_job(job);
  } else {
    advance(job, moves_data ? result : piece_of(job));
  }
}

// The kernel drops the pages that it fails to write back, and tells only one caller. So syncs of
// the page cache take turns, and one that fails makes all later ones fail.
void FileWorker::take_sync_result(DiskJob& job, int result) {
  if (space_.uses_page_cache()) {
    if (result < 0) {
      space_.has_lost_data = true;
    } else if (space_.has_lost_data) {
      result = -EIO;
    }
    is_syncing_ = false;
    ready_.take_all(waiting_syncs_);
  }
  if (result < 0) {
    return fail_job(job, -result);
  }
  finish(job);
}

void FileWorker::advance(DiskJob& job, uint64_t bytes) {
  if (job.advance(bytes)) {
    ready_.push(job);
  } else if (job.durable && job.step != Step::sync && !is_written_through(job)) {
    job.step = Step::sync;
    ready_.push(job);
  } else {
    finish(job);
  }
}

}  // namespace nvmf
