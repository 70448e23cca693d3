// Joins a side's QPs to its peer's through the connection manager.
#pragma once

#include <deque>
#include <rdmadev.hpp>

#include "apps/traffic/side.hpp"

namespace traffic {

// The connections have numbers, which the client's requests carry to the server.
class Connector {
 public:
  struct Queue {
    rdmadev_qp* qp;
    bool datagram;
  };

  class Owner {
   public:
    virtual ~Owner() = default;
    // A QP in RESET. It fails the run if there is no such connection.
    virtual Queue queue_for(uint32_t number) = 0;
    // The QP can take receives, and the peer cannot send yet.
    virtual void prepare(uint32_t /*number*/) {}
    virtual void established(uint32_t number, const rdmadev_path& path) = 0;
  };

  // A server starts to listen. The QPs get `access`.
  Connector(const Setting& setting, Owner& owner, uint32_t access);

  Listener address() const { return own_; }
  void aim_at(const Listener& server) { server_ = server; }
  // For a client. The next connection's number is dialled().
  void dial();
  uint32_t dialled() const { return calls_.size(); }
  uint32_t established() const { return established_; }
  // Handles one event, if there is any. One that ends a handshake badly fails the run.
  bool step();
  // Ends every connection.
  void hang_up() { calls_.clear(); }

 private:
  struct Call {
    uint32_t number;
    Queue queue;
    rdmadev::CmId id;
  };

  rdmadev::CmId create_id(bool datagram, Call* call);
  uint16_t listen(bool datagram);
  void request(const Call& call);
  void accept(const rdmadev_cm_event& event);
  void attach(const Call& call);
  void finish(const Call& call);

  const Workload& workload_;
  const uint32_t mtu_;
  const uint32_t access_;
  Owner& owner_;
  rdmadev::CmChannel channel_;
  std::vector<rdmadev::CmId> listeners_;
  Listener own_, server_;
  std::deque<Call> calls_;
  uint32_t established_ = 0;
};

}  // namespace traffic
