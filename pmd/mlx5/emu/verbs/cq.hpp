// Completion queues and their commands.
#pragma once

#include "pmd/mlx5/emu/verbs/common.hpp"
#include "pmd/mlx5/hw/cq.hpp"
#include "pmd/mlx5/hw/cqe.hpp"

namespace rdmadev::mlx5::emu {

class Cq;

struct CqClock {
  struct alignas(64) Reading {
    Time time;
  };

  Time& now() { return readings[engines.current()].time; }
  void hold_back(Cq& cq) {
    const std::lock_guard held{lock};
    moderated.push_back(&cq);
    any_moderated = true;
  }
  void release(Cq& cq) {
    const std::lock_guard held{lock};
    std::erase(moderated, &cq);
    any_moderated = !moderated.empty();
  }

  generic::Engines engines;
  std::atomic<bool> any_moderated = false;
  generic::StepLock lock;
  std::vector<Cq*> moderated;  // those that are holding an event back
  std::array<Reading, generic::Engines::most> readings;
};

class Cq : public Object {
 public:
  struct Parts {
    QueueMemory memory;
    DoorbellRecord consumer;
    Use<EventQueue> eq;
    Use<Uar> uar;
  };

  Cq(uint32_t number, Hca& hca, CqClock& clock, ConstView<hw::Cqc> context, Parts parts);
  ~Cq() { clock_.release(*this); }

  // Writes a CQE: `fill` sets the fields of a cleared entry in place, and this adds op_own, the
  // owner bit and the timestamp. It can carry inline_capacity() bytes of payload. False, now and
  // from then on, if the queue has overrun or cannot be written.
  template <class Fill>
  bool push(uint8_t op_own, bool solicited, std::span<const std::byte> payload, const Fill& fill) {
    const std::lock_guard lock{lock_};
    hw::Cqe* const cqe = claim();
    if (cqe == nullptr) [[unlikely]] {
      return false;
    }
    fill(*cqe);
    return commit(*cqe, op_own, solicited, payload);
  }
  bool push(const hw::Cqe& whole, bool solicited) {
    return push(whole.op_own, solicited, {},
                [&](hw::Cqe& cqe) { std::memcpy(&cqe, &whole, offsetof(hw::Cqe, op_own)); });
  }
  uint32_t inline_capacity() const { return entry_size_ / 2; }

  // The arm doorbell, rung on that UAR.
  void arm(uint32_t uar, uint32_t word);
  // Raises a completion event, armed or not.
  void notify();
  // Raises the event that it was armed for.
  void fire();
  Time event_due() const { return event_due_; }

  Outcome<> resize(ConstView<hw::Cqc> context, QueueMemory memory);
  // Takes the CqModifyField bits.
  void modify(uint32_t fields, ConstView<hw::Cqc> context);
  void query(View<hw::Cqc> context) const;

  std::optional<unsigned> engine;  // of its first QP

 private:
  void take_context();
  uint32_t outstanding() const { return (produced_ - consumed_) & hw::cq_counter_mask; }
  bool has_room();
  uint64_t next_offset() const {
    return uint64_t{produced_ & ((1U << log_size_) - 1)} * entry_size_;
  }
  hw::Cqe* clear_next();
  hw::Cqe* claim();
  bool commit(hw::Cqe& cqe, uint8_t op_own, bool solicited, std::span<const std::byte> payload);
  void hand_over(hw::Cqe& cqe, uint8_t op_own);
  void moderate(uint32_t entries);
  bool fail(hw::CqStatus status);

  Hca& hca_;
  CqClock& clock_;
  generic::SharedObjectLock lock_{clock_.engines};
  Parts parts_;
  uint32_t log_size_ = 0;
  uint32_t entry_size_ = 0;
  uint32_t produced_ = 0;
  uint32_t consumed_ = 0;   // as last read from the doorbell record
  uint32_t announced_ = 0;  // produced_ at the last event
  std::optional<uint32_t> last_solicited_;
  bool ignore_overrun_ = false;
  hw::CqStatus status_ = hw::CqStatus::ok;
  hw::CqArmState arm_state_ = hw::CqArmState::fired;
  uint32_t armed_sequence_ = 0;
  std::optional<uint32_t> fired_sequence_;
  uint32_t held_entries_ = 0;
  Time event_due_ = never;
  Record<hw::Cqc> context_;
};

class Cqs {
 public:
  Cqs(Hca& hca);

  const ObjectTable<Cq>& table() const { return table_; }

  // For the entries that this engine writes next.
  void set_time(Time now) { clock_.now() = now; }
  bool holds_events_back() const { return clock_.any_moderated; }
  bool raise_due_events(Time now);
  Time next_deadline() const;

 private:
  Outcome<QueueMemory> buffer_of(ConstView<hw::Cqc> context, std::span<const std::byte> pages);
  Outcome<> create(const Call<hw::CreateCqIn, hw::CreateCqOut>& call);
  Outcome<> query(const Call<hw::QueryCqIn, hw::QueryCqOut>& call);
  Outcome<> modify(const Call<hw::ModifyCqIn>& call);

  Hca& hca_;
  CqClock clock_{hca_.engines()};
  ObjectTable<Cq> table_;
};

}  // namespace rdmadev::mlx5::emu
