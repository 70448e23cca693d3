// Hands packets to their QPs, gives each QP with work its turn on the link, and keeps the timers.
#pragma once

#include "lib/base/reserve.hpp"
#include "lib/emu/engine/qp_table.hpp"
#include "lib/emu/engine/route.hpp"
#include "lib/emu/transport.hpp"
#include "lib/wire/packet_builder.hpp"

namespace rdmadev::emu {

class QueuePair;

// How a QP's turn ended.
enum class Turn : uint8_t { idle, more, link_full };

// A QP's places in the engine's lists. The nodes are its own, so moving them allocates nothing.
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

// The one decoded send WQE, and whose it is.
struct LoadedWqe {
  const QueuePair* qp = nullptr;
  uint64_t serial = 0;
  uint32_t pd = 0;
  SendWqe wqe;
};

// The headers of the last short message, and what they were made for.
struct LastHeaders {
  uint64_t route = 0;
  uint32_t shape = 0;
  wire::Stencil stencil;
};

class alignas(64) Engine final : public Transport {
 public:
  Engine(Port& port, MemoryKeys& keys, unsigned index)
      : port_(port),
        outlets_(port.outlets_[index]),
        keys_(keys),
        carrier_poll_time_(index == 0 ? Time{} : never),
        is_first_(index == 0) {}

  std::unique_ptr<Qp> create_qp(QpType type, uint32_t number, WorkQueues& queues) override;
  bool step(Time now) override;
  Time next_deadline() const override;
  void catch_up(Time now) override;

  // The rest serves the QPs.
  Time now() const { return now_; }
  MemoryKeys& keys() const { return keys_; }
  PortCounters& counters() const { return outlets_.counters; }
  LoadedWqe& loaded() { return loaded_; }
  LastHeaders& last_headers() { return last_headers_; }

  uint32_t address_epoch() const { return port_.address_epoch_; }
  Route route(const Path& path, bool subnet_management) {
    Route found = find_route(port_, outlets_, path, subnet_management);
    found.serial = ++routes_found_;
    return found;
  }

  // The next frame that was claimed on the route.
  void send(const Route& route, size_t size) const {
    if (route.outlet == &outlets_.loopback || port_.admit(size, counters())) [[likely]] {
      route.outlet->commit(size);
      counters().rdma_sent.add(size);
    }
  }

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
  bool receive(Link& link);
  void dispatch_all(std::span<const Frame> frames, bool looped_back);
  QueuePair* dispatch(Frame frame, wire::Packet& packet);
  size_t deliver_repeats(QueuePair& qp, const wire::Packet& first, size_t frame_size,
                         std::span<const Frame> frames);
  void deliver(QueuePair& qp, const wire::Packet& packet, size_t frame_size);
  bool is_exempt(const QueuePair& qp, uint16_t pkey) const;
  void pass_up(Frame frame);
  QueuePair* find(uint32_t number) const;
  void answer_touched_qps();
  bool expire_timers();
  void poll_carrier();
  void flush();

  Port& port_;
  Outlets& outlets_;
  MemoryKeys& keys_;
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
  LastHeaders last_headers_;
  LoadedWqe loaded_;
};

}  // namespace rdmadev::emu
