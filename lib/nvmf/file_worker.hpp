// The thread that makes every system call on one file or block device.
//
// A thread for each namespace confines a stall to it. One io_uring for all would not: submitting
// can block, as on a frozen file system, and all of a thread's rings share a few kernel workers.
#pragma once

#include <liburing.h>

#include <thread>

#include "lib/nvmf/disks.hpp"

namespace nvmf {

// A new thread inherits its creator's CPU, where an lcore may be spinning.
void run_on_any_cpu();

class FileWorker {
 public:
  explicit FileWorker(Namespace& space);
  FileWorker(const FileWorker&) = delete;
  ~FileWorker();  // only when it has no jobs

  // Any thread may call these, and none of them waits for the disk.
  void submit(DiskJob& job);
  void start_resize();  // gives the namespace the file's present size
  bool is_resizing() const { return resizes_done_ != resizes_asked_; }

 private:
  explicit FileWorker(Namespace* space) : space_(*space) {}

  void run();
  void check_size();
  bool start_jobs();
  bool must_wait(const DiskJob& job) const;
  bool is_cut_off(const DiskJob& job) const;
  void start_in_kernel(DiskJob& job);
  void take_result(DiskJob& job, int result);
  void take_sync_result(DiskJob& job, int result);
  void advance(DiskJob& job, uint64_t bytes);

  Namespace& space_;
  int wakeup_ = -1;  // an eventfd, signalled by submitters and by the ring
  io_uring ring_{.ring_fd = -1};

  // Only the worker's thread uses these.
  List<DiskJob> ready_;
  std::vector<DiskJob*> in_kernel_;
  List<DiskJob> waiting_syncs_;
  bool is_syncing_ = false;
  uint64_t intact_bytes_ = 0;  // the least size that the file has had since the last resize

  std::mutex mutex_;
  List<DiskJob> submitted_;
  std::atomic<unsigned> resizes_asked_ = 0;
  std::atomic<unsigned> resizes_done_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace nvmf
