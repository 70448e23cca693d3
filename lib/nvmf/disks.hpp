// One thread's way to run jobs on namespaces without ever waiting for a disk.
#pragma once

#include <mutex>

#include "lib/nvmf/list.hpp"
#include "lib/nvmf/namespace.hpp"
#include "lib/nvmf/protocol.hpp"

namespace nvmf {

class Disks;

// What is left to do for one command. The job and its data are in use until Disks returns it.
struct DiskJob {
  enum class Step : uint8_t { read, write, zero, write_zero_pages, deallocate, sync };

  Step step;
  bool durable;  // Force Unit Access
  bool may_deallocate;
  Status status;
  Namespace* space;
  uint64_t offset;
  uint64_t length;
  std::byte* data;
  std::span<const nvme_dsm_range> more_ranges;              // deallocate
  std::span<const std::shared_ptr<Namespace>> more_spaces;  // sync
  const std::atomic<bool>* abandoned;  // once this is true, no further step starts
  Namespace* failed_space;             // if a disk has failed the job
  int error;                           // then its errno, or 0 if the file was cut short
  void* owner;
  Disks* origin;
  DiskJob* next;

  bool is_abandoned() const { return abandoned != nullptr && *abandoned; }
  // Moves past bytes that are done, and on to the next range. Says whether any work is left.
  bool advance(uint64_t bytes);
};

class Disks {
 public:
  Disks() = default;
  Disks(const Disks&) = delete;
  ~Disks();  // waits for the jobs that files still have

  void submit(DiskJob& job);
  bool is_idle() const { return ram_jobs_.empty() && file_jobs_ == 0; }

  // Returns the jobs that have finished.
  List<DiskJob> poll();

  // A file's worker calls this, on its own thread.
  void give_back(DiskJob& job);

 private:
  List<DiskJob> take_returned();

  List<DiskJob> ram_jobs_;
  size_t file_jobs_ = 0;

  std::atomic<bool> has_returned_ = false;
  std::mutex mutex_;
  List<DiskJob> returned_;
};

}  // namespace nvmf
