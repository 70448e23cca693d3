// RDMA, from func_init to func_close: its objects by number, their ramrods and their doorbells.
#pragma once

#include "pmd/qedr/emu/queue_pair.hpp"

namespace rdmadev::qedr::emu {

class Roce {
 public:
  Roce(Card& card, EventRing& events, Keys& keys, generic::Transport& transport,
       NotificationQueues notifications)
      : around_{card, events, keys, transport, SourceAddresses{card.port}},
        notifications_(std::move(notifications)) {}

  Result<> execute(Ramrod& ramrod);
  // False if there is no such doorbell.
  bool ring(uint32_t dpi, uint32_t offset, uint64_t value, unsigned size);
  void flush_notifications();
  bool step(Time now);
  Time next_deadline() const { return dying_.empty() ? never : release_time_; }

 private:
  template <class Object>
  class Table {
   public:
    Object* find(uint32_t number) const {
      return number < objects_.size() ? objects_[number].get() : nullptr;
    }
    Result<std::shared_ptr<Object>> get(uint16_t number, const char* kind) const;
    void put(uint16_t number, std::shared_ptr<Object> object);
    // Unless a QP uses it.
    Result<> remove(uint16_t number, const char* kind);
    bool empty() const { return count_ == 0; }

   private:
    reserve::Vector<std::shared_ptr<Object>> objects_;
    size_t count_ = 0;
  };

  Result<> create_cq(const Ramrod& ramrod);
  Result<> destroy_cq(const Ramrod& ramrod);
  Result<> create_srq(const Ramrod& ramrod);
  Result<> modify_srq(const Ramrod& ramrod);
  Result<> create_responder(const Ramrod& ramrod);
  Result<> create_requester(const Ramrod& ramrod);
  Result<> execute_on_half(const Ramrod& ramrod);

  QpSurroundings around_;
  NotificationQueues notifications_;
  Table<Cq> cqs_;
  Table<Srq> srqs_;
  Table<QueuePair> qps_;  // by half the context's number
  // Contexts of destroyed halves, which are busy until their event.
  reserve::Vector<uint16_t> dying_;
  Time release_time_{};
};

}  // namespace rdmadev::qedr::emu
