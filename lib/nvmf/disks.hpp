// One thread's work on namespaces, through io_uring.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "lib/nvmf/namespace.hpp"
#include "lib/nvmf/protocol.hpp"

struct io_uring;
struct io_uring_sqe;

namespace nvmf {

// What is left to do for one command. The kernel may use the job's data until Disks returns it.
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
  std::span<const std::unique_ptr<Namespace>> more_spaces;  // sync
  const bool* abandoned;  // once this is true, no further step starts
  void* owner;
};

class Disks {
 public:
  // A capacity of 0 serves RAM alone, and needs no io_uring.
  explicit Disks(unsigned capacity);
  Disks(const Disks&) = delete;
  ~Disks();  // waits for the kernel

  void submit(DiskJob& job) { ready_.push_back(&job); }
  bool is_idle() const { return ready_.empty() && in_kernel_ == 0; }

  // Never blocks. The finished jobs are valid until the next call.
  std::span<DiskJob* const> poll();

 private:
  void start(DiskJob& job);
  void step_in_ram(DiskJob& job);
  void prepare(io_uring_sqe& entry, const DiskJob& job) const;
  void take_result(DiskJob& job, int result);
  void take_sync_result(DiskJob& job, int result);
  void advance(DiskJob& job, uint64_t bytes);
  void finish(DiskJob& job, Status status);

  std::unique_ptr<io_uring> ring_;
  unsigned capacity_;
  unsigned in_kernel_ = 0;
  std::vector<DiskJob*> ready_, starting_, finished_;
};

}  // namespace nvmf
