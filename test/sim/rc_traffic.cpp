// One RC connection after another between two nodes, each made by the connection manager.
#include <list>

#include "test/sim/rc_stream.hpp"

namespace rdmadev::sim {
namespace {

constexpr uint32_t all_rights =
    RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_ATOMIC;

v0::CmId make_id(const v0::CmChannel& channel, Pace pace) {
  v0::CmId id = cm_create_id(channel.get());
  check(rdmadev_cm_set_option(id.get(), RDMADEV_CM_OPT_ACK_TIMEOUT, 10 + pace.log_slowdown));
  check(rdmadev_cm_set_option(id.get(), RDMADEV_CM_OPT_RESPONSE_TIMEOUT, 12 + pace.log_slowdown));
  return id;
}

template <class Data>
rdmadev_cm_param parameters_with(const Data& data) {
  return {.size = sizeof(rdmadev_cm_param),
          .private_data_len = sizeof data,
          .private_data = &data,
          .responder_resources = RDMADEV_CM_MAX_DEPTH,
          .initiator_depth = RDMADEV_CM_MAX_DEPTH,
          .retry_count = 7,
          .rnr_retry_count = 7};
}

class RcServer {
 public:
  RcServer(const Node& node, uint16_t port, Receipts& received, Pace pace)
      : node_(node),
        received_(received),
        channel_(cm_create_channel(node.device.get())),
        listener_(make_id(channel_, pace)) {
    const sockaddr_storage address = node.address(port);
    check(rdmadev_cm_bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address)));
    check(rdmadev_cm_listen(listener_.get(), 0));
  }

  void poll() {
    for (Accepted& one : accepted_) {
      one.end.poll();
    }
  }

  void step() {
    for (rdmadev_cm_event event; rdmadev_cm_get_event(channel_.get(), &event) == 0;) {
      if (event.type == RDMADEV_CM_EVENT_CONNECT_REQUEST) {
        accept(event);
      } else if (event.type != RDMADEV_CM_EVENT_ESTABLISHED) {
        static_cast<Accepted*>(event.context)->close();
      }
    }
    poll();
    for (Accepted& one : accepted_) {
      if (one.end.has_failed() || one.is_closing) {
        one.close();
      } else if (happens(0.1)) {  // late, so that there are RNR NAKs
        one.end.post_receives();
      }
    }
    accepted_.remove_if([](const Accepted& one) { return one.is_closing && one.end.is_drained(); });
  }

 private:
  struct Accepted {
    void close() {
      if (!std::exchange(is_closing, true)) {
        const rdmadev_qp_attr attr{.size = sizeof attr, .qp_state = RDMADEV_QPS_ERR};
        rdmadev_cm_disconnect(id.get());
        check(rdmadev_modify_qp(end.qp(), &attr, RDMADEV_QP_STATE));
        give_up_at = Clock::now() + 1s;
      }
      insist(end.is_drained() || Clock::now() < give_up_at, "receives were never flushed");
    }

    uint64_t stream;
    RcReceiver end;
    v0::CmId id;
    bool is_closing = false;
    Time give_up_at;
  };

  void accept(const rdmadev_cm_event& request) {
    const auto stream = nvmf::load<uint64_t>(request.private_data);
    insist(received_.has(stream), "a request has private data that nobody sent");
    // A client that has restarted says no goodbye.
    for (Accepted& older : accepted_) {
      if (older.stream < stream) {
        older.close();
      }
    }
    Accepted& one = accepted_.emplace_back(
        Accepted{stream, RcReceiver{node_, stream, received_[stream]}, v0::CmId{request.id}});
    check(rdmadev_cm_set_context(request.id, &one));
    const RcReceiver::Offer offer = one.end.offer();
    const rdmadev_cm_param parameters = parameters_with(offer);
    // The client may have given up already.
    if (rdmadev_cm_attach_qp(request.id, one.end.qp(), all_rights) != 0 ||
        rdmadev_cm_accept(request.id, &parameters) != 0) {
      accepted_.pop_back();
    }
  }

  const Node& node_;
  Receipts& received_;
  v0::CmChannel channel_;
  v0::CmId listener_;
  std::list<Accepted> accepted_;
};

class RcClient {
 public:
  RcClient(const Node& node, const sockaddr_storage& server, uint64_t stream, Pace pace)
      : stream_(stream),
        pace_(pace),
        end_(node, stream),
        channel_(cm_create_channel(node.device.get())),
        id_(make_id(channel_, pace)) {
    check(rdmadev_cm_resolve(id_.get(), reinterpret_cast<const sockaddr*>(&server), 500));
  }

  unsigned step(const std::function<uint64_t()>& arrived) {
    for (rdmadev_cm_event event; rdmadev_cm_get_event(channel_.get(), &event) == 0;) {
      take(event);
    }
    has_ended_ = has_ended_ || (!offer_ && Clock::now() - began_ > pace_.patience);
    const unsigned succeeded = end_.poll(arrived);
    if (offer_ && wants_more() && Clock::now() >= next_burst_) {
      end_.post_burst(*offer_);
      next_burst_ = Clock::now() + pace_.up_to(10ms);
    }
    return succeeded;
  }

  uint64_t stream() const { return stream_; }
  bool has_failed() const { return has_ended_ || end_.has_failed(); }
  bool is_finished() const { return !wants_more() && end_.is_drained(); }

 private:
  bool wants_more() const { return !has_failed() && end_.posted() < requests_; }

  void take(const rdmadev_cm_event& event) {
    if (event.type == RDMADEV_CM_EVENT_ROUTE_RESOLVED) {
      const rdmadev_cm_param parameters = parameters_with(stream_);
      check(rdmadev_cm_attach_qp(id_.get(), end_.qp(), 0));
      check(rdmadev_cm_connect(id_.get(), &parameters));
    } else if (event.type == RDMADEV_CM_EVENT_ESTABLISHED) {
      insist(!offer_ && !has_ended_, "a connection was established twice, or after its end");
      offer_ = nvmf::load<RcReceiver::Offer>(event.private_data);
    } else {
      has_ended_ = true;
      rdmadev_cm_disconnect(id_.get());
    }
  }

  uint64_t stream_;
  Pace pace_;
  RcSender end_;
  v0::CmChannel channel_;
  v0::CmId id_;
  std::optional<RcReceiver::Offer> offer_;
  uint64_t requests_ = 1 + below(100);
  Time began_ = Clock::now();
  Time next_burst_;
  bool has_ended_ = false;
};

class RcTraffic final : public Workload {
 public:
  RcTraffic(const Node& from, const Node& to, uint16_t port, Receipts& received, Pace pace)
      : from_(from), to_(to), port_(port), received_(received), pace_(pace) {
    name = fmt::format("RC from {} to {}", from.spec, to.spec);
  }

  void step() override {
    if (server_) {
      server_->step();
    }
    if (client_) {
      successes += client_->step([this] { return arrived(); });
      if (client_->is_finished()) {
        failures += client_->has_failed();
        client_.reset();
        next_connection_ = Clock::now() + pace_.up_to(20ms);
      }
    } else if (from_.device && Clock::now() >= next_connection_) {
      client_.emplace(from_, to_.address(port_), received_.add_stream(), pace_);
    }
  }

  void attach(const Node& node) override {
    if (&node == &to_) {
      server_.emplace(node, port_, received_, pace_);
    }
  }

  void detach(const Node& node) override {
    if (&node == &to_) {
      server_->poll();
      server_.reset();
    } else if (&node == &from_) {
      client_.reset();
    }
  }

 private:
  // A server in another process may not have polled yet. It still finds any gap in its messages.
  uint64_t arrived() {
    if (!server_) {
      return UINT64_MAX;
    }
    server_->poll();
    return received_[client_->stream()];
  }

  const Node& from_;
  const Node& to_;
  uint16_t port_;
  Receipts& received_;
  Pace pace_;
  std::optional<RcServer> server_;
  std::optional<RcClient> client_;
  Time next_connection_;
};

}  // namespace

std::unique_ptr<Workload> make_rc_traffic(const Node& from, const Node& to, uint16_t port,
                                          Receipts& received, Pace pace) {
  return std::make_unique<RcTraffic>(from, to, port, received, pace);
}

}  // namespace rdmadev::sim
