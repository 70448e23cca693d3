// What the connection protocol knows of one connection.
#pragma once

#include <rdmadev_cm.h>

#include <list>
#include <span>

#include "lib/base/clock.hpp"
#include "lib/rdmadev/mad_port.hpp"
#include "lib/wire/address.hpp"

namespace rdmadev::cm {

using Bytes = std::span<const std::byte>;

struct Route {
  rdmadev_mad_address peer{};  // its LID is 0 on Ethernet
  wire::Gid local_gid{};
  wire::Gid remote_gid{};
  uint32_t mtu = 0;
  uint16_t local_lid = 0;
  uint16_t pkey = 0xffff;
  uint8_t rate = 0;
};

// What one end tells the other about itself, in its REQ or REP.
struct EndParameters {
  uint64_t guid = 0;
  uint32_t comm_id = 0;
  uint32_t qpn = 0;
  uint32_t psn = 0;  // the first that it expects to receive
  uint32_t qkey = 0;
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t rnr_retry_count = 0;  // for the other end's QP
  bool srq = false;
};

// What the REQ and the REP settle: the path, each end's QP, and the timers.
struct Terms {
  uint64_t service_id = 0;
  bool datagram = false;  // the client only asks for the number of a UD QP
  Route route;
  EndParameters local;
  EndParameters remote;
  uint8_t retry_count = 0;
  uint8_t ack_timeout = 0;
  uint8_t response_timeout = 0;
  uint8_t max_retries = 0;
};

struct ConnectionEvent {
  rdmadev_cm_event_type type;
  int status = 0;
  Bytes private_data{};
};

// The most events that one connection raises: CONNECT_REQUEST or CONNECT_RESPONSE, ESTABLISHED,
// DISCONNECTED and TIMEWAIT_EXIT.
inline constexpr size_t most_events = 4;

// The application's side of a connection.
class Owner {
 public:
  virtual ~Owner() = default;
  // Delivers an event. It may call the protocol, but must not release the connection or throw.
  virtual void on_event(const ConnectionEvent& raised, Time now) = 0;
  // Moves the QP to the error state, so that it sends no more. It must not throw.
  virtual void stop_qp() = 0;
  // Whether the REP has come and the attached QP is on its way to RTS. The RTU follows by itself.
  virtual bool is_moving_qp_to_rts() const { return false; }
};

enum class State : uint8_t {
  request_sent,
  request_received,
  reply_sent,
  reply_received,
  established,
  disconnect_sent,
  disconnect_received,
  timewait,  // it has ended, and still answers the peer's repeats
  closed,
};

struct Connection : Terms {
  State state = State::closed;
  Owner* owner = nullptr;

  // Only Protocol uses the rest.
  uint64_t transaction = 0;
  MadBytes last_sent{};
  Time due = never;
  uint8_t retries_left = 0;
  uint8_t stale_rejects = 0;
  bool wait_extended = false;
  bool disconnected = false;
  bool lingers = false;                 // its owner has released it
  std::list<uint32_t>::iterator place;  // among the owned or the lingering ones
};

// The CM encodes a timeout as 4.096 us * 2^code.
constexpr Duration duration_of(uint8_t code) {
  return std::chrono::nanoseconds{int64_t{4096} << code};
}

}  // namespace rdmadev::cm
