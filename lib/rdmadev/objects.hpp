// The objects behind the public handles. This layer checks arguments and tracks who uses what; a
// PMD derives from each object and adds its hardware.
#pragma once

#include <rdmadev.h>

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "lib/base/reserve.hpp"
#include "lib/mem/page_list.hpp"
#include "lib/mem/pinned_range.hpp"
#include "lib/rdmadev/counters.hpp"
#include "lib/rdmadev/event_queue.hpp"

namespace rdmadev {

class Device;

// Work that the firmware has yet to finish. It must be polled to its end, which has a deadline.
class Job : public reserve::Allocated {
 public:
  virtual ~Job() = default;
  virtual std::optional<Result<>> poll() = 0;
};

// An object that may be used once its job has succeeded.
template <class T>
struct Started {
  std::unique_ptr<T> object;
  std::unique_ptr<Job> job;
};

// A burst function. The control path may swap it while an lcore calls it.
template <class Queue, class Item>
class Burst {
 public:
  using Function = uint16_t (*)(Queue*, Item*, uint16_t);

  void set(Function function) { function_.store(function, std::memory_order_release); }
  uint16_t operator()(Queue* queue, Item* items, uint16_t count) const {
    return function_.load(std::memory_order_acquire)(queue, items, count);
  }

 private:
  std::atomic<Function> function_;
};

using SendBurst = Burst<rdmadev_qp, const rdmadev_send_wr>;
using ReceiveBurst = Burst<rdmadev_qp, const rdmadev_recv_wr>;

struct Object;

// What the device records of an object. It is linked while the device owns the object.
struct ObjectRecord : ListNode {
  explicit ObjectRecord(Object& described) : object(described) {}

  Object& object;
  std::array<const Object*, 6> uses{};
  uint64_t users = 0;
  rdmadev_event_channel* channel = nullptr;  // for its events
};

// A driver allocates the object before it sends the command that creates it, so that running out of
// memory leaves nothing to undo.
struct Object {
  explicit Object(Device& owner) : device(owner), record(std::make_unique<ObjectRecord>(*this)) {}
  Object(const Object&) = delete;
  // Only frees memory. It runs after destroy(), or after the device has been stopped.
  virtual ~Object() = default;

  // Starts to destroy the object in the hardware. On failure it is unchanged. The default is for an
  // object that the firmware knows nothing of.
  virtual Result<std::unique_ptr<Job>> start_destroy();
  // The same, and waits for the end.
  virtual Result<> destroy();
  // The device has been stopped, and will complete nothing more.
  virtual void on_device_failure() {}
  virtual std::span<EventSlot> event_slots() { return {}; }

  Device& device;
  // Kept apart, so that the fields of the fast path share the object's first cache line.
  const std::unique_ptr<ObjectRecord> record;
};

// For a part that an object owns, if it has been made.
template <class Part>
Result<> destroy_part(std::unique_ptr<Part>& part) {
  return part ? part->destroy().map([&] { part.reset(); }) : Result<>{};
}

// The send or receive queue of a QP, in its CQ's list of queues to flush.
struct FlushLink : ListNode {
  explicit FlushLink(rdmadev_qp& owner) : qp(owner) {}

  rdmadev_qp& qp;
};

// A key that work requests can change.
struct PostedKey {
  uint32_t value = 0;
  // Requests that name the key, and whose completion has not been polled.
  uint32_t in_flight = 0;
};

// Memory that is ready to be registered.
struct Registration {
  rdmadev_pd* pd;
  PinnedRange memory;
  uint32_t access;
  uint64_t address;  // of the first byte, as requests name it
};

// Sets this thread's errno and message for a fast-path call. It allocates nothing.
[[gnu::cold, gnu::noinline]] void refuse(int code, const char* reason);

// The same, for a check that returns false.
inline bool refused(int code, const char* reason) {
  refuse(code, reason);
  return false;
}

}  // namespace rdmadev

// It is linked into its device's list of channels.
struct rdmadev_event_channel final : rdmadev::Object, rdmadev::ListNode {
  using Object::Object;

  rdmadev::EventQueue events;
};

struct rdmadev_pd : rdmadev::Object {
  using Object::Object;
};

struct rdmadev_xrcd : rdmadev::Object {
  using Object::Object;
};

struct rdmadev_ah : rdmadev::Object {
  using Object::Object;
  rdmadev_pd* pd = nullptr;
  uint8_t sgid_index = 0;
};

struct rdmadev_mr : rdmadev::Object {
  using Object::Object;

  // An ordinary region. On failure it is unchanged.
  virtual rdmadev::Result<> reregister(rdmadev::Registration next) = 0;
  // A fast-registration region: stores one 4 KiB page of its list.
  virtual void set_page(uint64_t index, rdmadev::Iova page) = 0;
  // An indirect region: stores one byte range of its list.
  virtual void set_range(uint64_t /*index*/, const rdmadev_sge& /*range*/) {}

  bool is_fast() const { return max_pages != 0; }
  void cover(rdmadev::Registration registration);
  // Whether that has the same domain, memory and address.
  bool covers(const rdmadev::Registration& other) const;
  // The key that it has after reregister(). If only the rights change, a peer may keep its key.
  uint32_t key_for(const rdmadev::Registration& next) const;

  rdmadev::PostedKey key;
  rdmadev_pd* pd = nullptr;
  uint64_t address = 0;
  uint64_t length = 0;
  uint32_t access = 0;
  uint32_t max_pages = 0;
  uint32_t pages = 0;
  bool is_indirect = false;     // the two above count byte ranges
  uint32_t pinned_key = 0;      // of the ordinary region that the pages lie in
  bool pages_writable = false;  // they were pinned for the device to write
  rdmadev::PinnedRange memory;
};

struct rdmadev_mw : rdmadev::Object {
  using Object::Object;

  rdmadev::PostedKey key;
  rdmadev_pd* pd = nullptr;
  rdmadev_mw_type type = RDMADEV_MW_TYPE_1;
  // Type 1: the low byte that follows each low byte. One random cycle through all 256 keeps the
  // next key unknown, and an old one invalid for as long as possible.
  std::array<uint8_t, 256> next_key_byte{};
  bool binding_by_verb = false;
};

struct alignas(64) rdmadev_cq : rdmadev::Object {
  using Object::Object;

  virtual rdmadev::Result<> resize(uint32_t /*entries*/) {
    return rdmadev::fail(EOPNOTSUPP, "the card cannot resize a CQ");
  }
  // For rdmadev_req_notify_cq(), without the device's lock. It gives false after refuse().
  virtual bool arm(bool /*solicited_only*/) {
    return rdmadev::refused(EOPNOTSUPP, "notify: this device has no completion events");
  }
  // Whether an entry waits that counts for such a request.
  virtual bool holds_completion(bool /*solicited_only*/) const { return false; }
  std::span<rdmadev::EventSlot> event_slots() final { return events; }

  // Completions that software gives: those of the backlog (rings/backlog.hpp), and flushed ones.
  // These two store as many as fit, and return how many. Flushing needs the device's lock.
  virtual uint16_t poll_backlog(std::span<rdmadev_wc> completions) = 0;
  virtual uint16_t flush(std::span<rdmadev_wc> completions) = 0;
  // Whether any such completion waits, for which the device will raise no event. These two need the
  // device's lock, on the thread that polls.
  virtual bool has_software_completions() = 0;
  void announce_software_completions();
  // Makes polling look for them, until none is left. It needs the device's lock.
  void expect_software_completions();

  using PollBurst = rdmadev::Burst<rdmadev_cq, rdmadev_wc>;
  PollBurst poll;
  int32_t polls_until_progress = 0;
  uint32_t steps = 0;
  std::atomic<bool> wants_event = false;
  bool was_armed = false;  // ever
  std::atomic<bool> expects_software_completions = false;
  void* context = nullptr;

  // The PMD's function, which takes only what is in the ring.
  PollBurst::Function pmd_poll = nullptr;
  // Queues of stranded QPs that may have requests in flight.
  rdmadev::IntrusiveList<rdmadev::FlushLink> sends_to_flush;
  rdmadev::IntrusiveList<rdmadev::FlushLink> receives_to_flush;
  std::array<rdmadev::EventSlot, 2> events;
};

struct alignas(64) rdmadev_srq : rdmadev::Object {
  using Object::Object;

  virtual rdmadev::Result<> arm(uint32_t limit) = 0;
  virtual rdmadev::Result<rdmadev_srq_info> query() = 0;
  std::span<rdmadev::EventSlot> event_slots() final { return events; }

  rdmadev::Burst<rdmadev_srq, const rdmadev_recv_wr> post_recv;
  rdmadev::Burst<rdmadev_srq, rdmadev_tag_op> post_tag_ops;
  rdmadev_srq_attr attr{};  // with the sizes that were granted
  std::array<rdmadev::EventSlot, 2> events;
};

struct alignas(64) rdmadev_qp : rdmadev::Object {
  using Object::Object;

  // `next` holds every attribute as it will be, and the mask tells which the caller gave.
  virtual rdmadev::Result<std::unique_ptr<rdmadev::Job>> start_modify(const rdmadev_qp_attr& next,
                                                                      uint32_t mask) = 0;
  // Replaces the attributes that the device changes by itself.
  virtual rdmadev::Result<> query(rdmadev_qp_attr& current) = 0;
  // Called in RESET or RTS, until it succeeds. Only then are the counters read.
  virtual rdmadev::Result<> enable_counters() {
    return rdmadev::fail(EOPNOTSUPP, "this device has no counters for a single QP");
  }
  virtual rdmadev::Result<rdmadev::CounterList> read_counters() { return {}; }

  // It takes no lock.
  virtual uint32_t send_room() const { return init.cap.max_send_wr; }

  void enter_state(uint32_t next);
  // A QP is "stranded" when the device will not complete its requests, as after a fatal error.
  // Polling then flushes them in software, and posting raises the completion event.
  void set_stranded(bool stranded);
  bool is_stranded() const { return is_stranded_; }
  // For a QP that is stranded only on its send side.
  virtual bool device_flushes_receives() const { return false; }
  std::span<rdmadev::EventSlot> event_slots() final { return events_; }

  rdmadev::SendBurst post_send;
  rdmadev::ReceiveBurst post_recv;
  // Whether those two are the PMD's own. The drop-in may then write to the queues directly.
  std::atomic<bool> takes_sends = false;
  std::atomic<bool> takes_receives = false;
  uint32_t number = 0;
  // An error completion changes it too.
  std::atomic<rdmadev_qp_state> state = RDMADEV_QPS_RESET;

  // The PMD's functions. post_send and post_recv point to them while the state allows posting.
  rdmadev::SendBurst::Function pmd_post_send = nullptr;
  rdmadev::ReceiveBurst::Function pmd_post_recv = nullptr;
  rdmadev_pd* pd = nullptr;
  rdmadev_qp_init_attr init{};  // with the sizes that were granted
  rdmadev_qp_attr attr{};
  // The operations under way: the application's, and the connection manager's.
  rdmadev_op* change = nullptr;
  rdmadev_op* background_change = nullptr;
  bool counted = false;           // it has counters of its own
  bool reached_last_wqe = false;  // since RESET
  // The target of weak references to this QP. It holds null while the QP is being destroyed.
  std::shared_ptr<rdmadev_qp*> anchor;

 private:
  void choose_bursts(uint32_t in_state);

  bool is_stranded_ = false;
  rdmadev::FlushLink send_flush_{*this};
  rdmadev::FlushLink receive_flush_{*this};
  std::array<rdmadev::EventSlot, 6> events_;
};
