// An open device: its PCI function, its DMA memory, its driver and the objects created on it.
#pragma once

#include <mutex>
#include <thread>

#include "lib/base/deadline.hpp"
#include "lib/mem/dma_memory.hpp"
#include "lib/rdmadev/event_queue.hpp"
#include "lib/rdmadev/health_timer.hpp"
#include "lib/rdmadev/management.hpp"
#include "lib/rdmadev/pmd.hpp"
#include "lib/rdmadev/progress_thread.hpp"
#include "lib/rdmadev/service.hpp"

// An operation in flight: the driver's job, and the bookkeeping that runs when it ends.
struct rdmadev_op : rdmadev::ListNode, rdmadev::reserve::Allocated {
  rdmadev_op(rdmadev::Device& owner, std::unique_ptr<rdmadev::Job> started)
      : device(owner), job(std::move(started)) {}
  virtual ~rdmadev_op() = default;
  virtual void finish(bool succeeded) = 0;

  rdmadev::Device& device;
  std::unique_ptr<rdmadev::Job> job;
  std::optional<rdmadev::Result<>> result;
};

namespace rdmadev {

// Its functions need the lock, unless they say otherwise.
class Device {
 public:
  using Lock = std::unique_lock<std::mutex>;

  explicit Device(std::unique_ptr<PciFunction> function);
  Device(const Device&) = delete;
  ~Device();

  // These two take the lock themselves. After either has failed, only the destructor is left.
  Result<> start(const Pmd& pmd, Settings settings);
  Result<> close();

  // These need no lock.
  Lock lock() { return Lock{mutex_}; }
  Lock try_lock() { return Lock{mutex_, std::try_to_lock}; }
  const rdmadev_info& info() const { return info_; }
  // As it was at start: its link layer stays true, and its MTU as an upper bound. Its number of
  // GIDs may grow, so reading that needs the lock or the management lock.
  const rdmadev_port_info& port() const { return port_; }
  const Settings& settings() const { return settings_; }
  Management& management() { return management_; }
  bool has_failed() const { return has_failed_; }
  // How often the port has become active.
  uint32_t activations() const { return activations_; }
  // Whether close() is destroying the objects that are left.
  bool is_closing() const { return is_closing_; }
  PciFunction& function() { return *function_; }
  Hca& hca() { return *hca_; }
  DmaMemory& memory() { return memory_; }
  AddedCounters& added_counters() { return added_counters_; }
  const ProgressThread& progress_thread() const { return progress_thread_; }

  // Background work, for a caller without the lock. With a service lcore they do nothing.
  void progress();
  uint16_t progress_and_poll(rdmadev_cq& cq, rdmadev_wc* completions, uint16_t count);

  // Has a thread do the background work from now on, unless a service lcore does.
  Result<> start_progress_thread();

  // Hca::attend() that never throws, for a caller with a command in flight.
  void attend() noexcept { attend_through(*hca_); }

  // Stops the device for good, so that its memory is safe to free.
  void fail(const Error& cause);
  const std::optional<Error>& failure() const { return failure_; }
  Result<> check_running() const { return failure_ ? tl::unexpected(*failure_) : Result<>{}; }

  void report(rdmadev_event_type type);
  void report(rdmadev_event_type type, rdmadev_cq& cq);
  void report(rdmadev_event_type type, rdmadev_srq& srq);
  void report(rdmadev_event_type type, rdmadev_qp& qp);
  // The events of objects that have no channel. It needs no lock.
  EventQueue& events() { return events_; }
  rdmadev_event_channel* create_channel();

  // Hca::set_gid(), and its consequences. It needs the management lock too.
  Result<> set_gid(uint32_t index, const rdmadev_gid& gid);
  // Whether a QP or an address handle has this source.
  bool is_gid_in_use(uint32_t index);

  // Owns the object from now on. Those that it uses, null ones apart, cannot go before it does.
  template <class T>
  T* adopt(std::unique_ptr<T> object, std::initializer_list<const Object*> uses = {}) noexcept {
    objects_.push_back(*object->record);
    set_uses(*object, uses);
    return object.release();
  }
  static void set_uses(const Object& object, std::initializer_list<const Object*> uses) noexcept;
  static Result<> check_unused(const Object& object);
  Result<> destroy(Object& object);
  Result<rdmadev_op*> begin_destroy(Object& object);
  // Frees an object that the firmware never created, or has already destroyed.
  void discard(Object& object);
  // Undoes part of a creation that failed. If the card keeps the object, the device is stopped,
  // since the object's memory is about to be freed.
  void abandon(Object& object);
  std::vector<rdmadev_qp*> qps();

  // Tracks a job whose command has been submitted. An exception must not free it, so this uses the
  // emergency memory of lib/base/reserve.hpp.
  template <class Finish>
  rdmadev_op* begin(std::unique_ptr<Job> job, const Finish& finish) noexcept {
    struct Operation final : rdmadev_op {
      Operation(Device& owner, std::unique_ptr<Job> started, Finish then)
          : rdmadev_op(owner, std::move(started)), on_finish(std::move(then)) {}
      void finish(bool succeeded) override { on_finish(succeeded); }

      Finish on_finish;
    };
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): it comes from the reserve
    auto* const op = new Operation{*this, std::move(job), finish};
    operations_.push_back(*op);
    return op;
  }
  // One step of an operation that has no result yet.
  void advance(rdmadev_op& op) noexcept;
  // With a result, the operation is gone.
  std::optional<Result<>> poll(rdmadev_op& op);
  // Polls an operation once from background work, without waiting for the lock. If `op` is null,
  // `start` first begins one, or returns null to be retried. With a result, `op` is null again.
  template <class Start>
  std::optional<Result<>> try_step(rdmadev_op*& op, const Start& start) {
    const Lock held = try_lock();
    if (held && op == nullptr) {
      op = RDMADEV_TRY(catch_bad_alloc(start));
    }
    std::optional<Result<>> result = held && op != nullptr ? poll(*op) : std::nullopt;
    op = result ? nullptr : op;
    return result;
  }
  // For a caller without the lock.
  Result<> wait(rdmadev_op& op);
  // Polls a job to its end, and keeps the lock meanwhile.
  Result<> run(Job& job) { return run(job, *hca_); }
  // `server` is the Hca, or the part of it whose attend() takes the card's events.
  Result<> run(Job& job, auto& server) {
    for (;; attend_through(server)) {
      if (std::optional<Result<>> result = job.poll()) {
        return *std::move(result);
      }
      if (!function_->step()) {
        std::this_thread::yield();
      }
    }
  }

 private:
  void attend_through(auto& server) noexcept {
    try {
      server.attend();
    } catch (const std::bad_alloc&) {
      // Even the reserve is used up, and an event or a reply may have been lost.
      fail(Error{ENOMEM});
    }
  }

  static constexpr uint32_t polls_between_looks = 64;

  EventQueue& events_of(const Object& object);
  void raise(Object& source, const rdmadev_event& event);
  void flush_in_software();
  void look_around();
  bool attend_if_needed();
  void give_back_function();
  Result<> destroy_all();
  template <class Kind>
  Result<> destroy_unused();
  void stop_function();

  // Members go in reverse order: objects and the driver free their memory before the function goes.
  std::unique_ptr<PciFunction> function_;
  bool steps_in_poll_ = false;
  bool is_closing_ = false;
  AddedCounters added_counters_;
  DmaMemory memory_;
  std::unique_ptr<Hca> hca_;
  IntrusiveList<ObjectRecord> objects_;   // owned, oldest first
  IntrusiveList<rdmadev_op> operations_;  // owned
  EventQueue events_;
  IntrusiveList<rdmadev_event_channel> channels_;
  std::optional<Error> failure_;
  std::atomic<bool> has_failed_ = false;
  std::atomic<uint32_t> activations_ = 0;
  HealthTimer removal_timer_;
  Settings settings_{};
  rdmadev_info info_{};
  rdmadev_port_info port_{};
  std::mutex mutex_;
  Management management_;
  std::unique_ptr<Service> service_;
  std::vector<std::unique_ptr<Service>> engine_services_;  // for those after the first
  ProgressThread progress_thread_;
};

}  // namespace rdmadev

struct rdmadev_device final : rdmadev::Device {
  using Device::Device;
};
