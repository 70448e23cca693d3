// The emulated transport's main loop. A step gives each QP that has work a turn to send, delivers
// received packets to their QPs, and runs the timers.
#pragma once

#include "lib/base/reserve.hpp"
#include "lib/emu/engine/packet_writer.hpp"
#include "lib/emu/engine/protection.hpp"
#include "lib/emu/engine/qp_table.hpp"
#include "lib/emu/engine/route.hpp"
#include "lib/emu/transport.hpp"

namespace rdmadev::emu {

class QueuePair;

// How a QP's turn ended.
enum class Turn : uint8_t { idle, more, link_full };

// A QP's own nodes for the engine's ready list and timers, so that moving them allocates nothing.
struct Membership {
  using ReadyList = reserve::List<QueuePair*>;
  using Timers = reserve::Set<std::pair<Time, uint32_t>>;

  bool ready = false;
  bool touched = false;
  Time wake_time = never;
  ReadyList::iterator ready_node;
  ReadyList parking;
  Timers::node_type timer_node;
};

// The send WQE that was decoded last, and its QP. Any other is read from the host again.
struct LoadedWqe {
  const QueuePair* qp = nullptr;
  uint64_t serial = 0;
  uint32_t pd = 0;
  SendWqe wqe;
};

class alignas(64) Engine final : public Transport {
 public:
  Engine(Port& port, MemoryKeys& keys, unsigned index)
      : port_(port),
        tx_queues_(port.tx_queues_[index]),
        keys_(keys),
        writer_(port, tx_queues_),
        carrier_poll_time_(index == 0 ? Time{} : never),
        is_first_(index == 0) {}

  std::unique_ptr<Qp> create_qp(QpType type, uint32_t number, WorkQueues& queues) override;
  bool step(Time now) override;
  Time next_deadline() const override;
  void catch_up(Time now) override;

  // The rest serves the QPs.
  Time now() const { return now_; }
  MemoryKeys& keys() const { return keys_; }
  PortCounters& counters() const { return tx_queues_.counters; }
  LoadedWqe& loaded() { return loaded_; }
  PacketWriter& writer() { return writer_; }
  KeyCache& key_cache() { return key_cache_; }

  uint32_t address_epoch() const { return port_.address_epoch_; }
  Route route(const Path& path, bool subnet_management) {
    Route found = find_route(port_, tx_queues_, path, subnet_management);
    found.serial = ++routes_found_;
    return found;
  }

  // Runs a request that sends no packet, such as a UMR or a bind, and so may change any key. On
  // mlx4 it may also send a frame that the host has built.
  Status execute_local(WorkQueues& queues, const SendWqe& wqe) {
    writer_.commit();
    key_cache_.clear();
    return queues.execute_local(wqe);
  }
  void invalidate(uint32_t key) {
    key_cache_.clear();
    keys_.invalidate(key);
  }

  // Makes sent packets visible to the peers. For `quietly`, see Link::flush_quietly().
  void flush(bool quietly = false);
  void note_ack() { ++acks_sent_; }
  void note_doorbell() { rung_ = true; }
  void make_ready(Membership& qp) {
    if (!std::exchange(qp.ready, true)) {
      ready_.splice(ready_.end(), qp.parking);
    }
  }

  // Calls on_timer() no later than that, and perhaps sooner.
  void wake_by(QueuePair& qp, Time time);
  void forget(QueuePair& qp);

 private:
  bool transmit();
  bool take_turns();

  // engine_input.cpp
  bool receive(Link& link);
  void receive_bundle(Frame frame, bool looped_back);
  void receive_as_true_frames(wire::BundleReader bundle, wire::Packet packet, bool looped_back);
  void receive_frames(std::span<const Frame>& frames, bool looped_back);
  QueuePair* check(Frame frame, wire::Packet& packet);
  QueuePair* taker_of(const wire::Packet& packet);
  bool is_for_port(wire::Packet packet) const;
  void turn_away(Frame frame, wire::Packet packet);
  void touch(QueuePair& qp);
  bool is_exempt(const QueuePair& qp, uint16_t pkey) const;
  void pass_up(Frame frame);
  QueuePair* find(uint32_t number) const;
  void answer_touched_qps();

  bool expire_timers();
  void poll_carrier();
  uint64_t packets_sent_but_acks() const { return counters().rdma_sent.packets - acks_sent_; }

  Port& port_;
  TxQueues& tx_queues_;
  MemoryKeys& keys_;
  PacketWriter writer_;
  KeyCache key_cache_;
  Time now_;
  Time carrier_poll_time_;
  bool is_first_;
  bool link_full_ = false;
  bool rung_ = false;  // since the last catch_up()
  QueuePair* smi_ = nullptr;
  QueuePair* gsi_ = nullptr;
  Membership::ReadyList ready_;
  Membership::Timers timers_;
  size_t touched_count_ = 0;
  std::array<QueuePair*, link_burst> touched_;  // by the burst being received
  QpTable qps_;
  uint64_t routes_found_ = 0;
  uint64_t acks_sent_ = 0;
  LoadedWqe loaded_;
};

}  // namespace rdmadev::emu
