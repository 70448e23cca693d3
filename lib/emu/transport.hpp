// The InfiniBand transport that every emulated family shares.
#pragma once

#include <cstdint>
#include <memory>

#include "lib/base/clock.hpp"
#include "lib/emu/memory_keys.hpp"
#include "lib/emu/port.hpp"
#include "lib/emu/work.hpp"

namespace rdmadev::emu {

// smi and gsi are QP0 and QP1 on the wire, whatever their numbers. A `local` QP runs local
// requests only, and needs no path.
enum class QpType : uint8_t { rc, uc, ud, xrc_initiator, xrc_target, smi, gsi, local };
enum class QpState : uint8_t { reset, init, rtr, rts, sqd, sqe, error };

inline constexpr unsigned max_reads_in_flight = 128;

struct QpAttributes {
  uint32_t pd = 0;
  bool privileged = false;      // may use keys of any_pd
  bool shared_receive = false;  // its receives come from an SRQ
  Rights remote_rights = 0;
  uint16_t pkey = 0xffff;  // the value, not the index
  uint32_t qkey = 0;
  bool sends_as_qp1 = false;  // a UD QP, which lends QP1 its P_Key

  Path path;
  uint32_t remote_qp = 0;
  uint32_t mtu = 1024;  // 256 to 4096, a power of two; for datagrams the largest payload
  uint32_t max_message = max_message_size;

  uint32_t receive_psn = 0;  // taken on the way from INIT to RTR
  uint32_t send_psn = 0;     // taken on the way from RTR to RTS

  // In the specification's encodings.
  uint8_t ack_timeout = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry = 0;
  uint8_t min_rnr_timer = 0;

  // READs and atomics, as counts.
  uint8_t initiator_depth = 0;
  uint8_t responder_depth = 0;
  bool big_endian_atomic_result = false;  // as the requester stores it; otherwise in host order

  bool notify_drained = false;  // raise send_drained in SQD
};

class Qp {
 public:
  // Drops the work in progress, with no completion.
  virtual ~Qp() = default;

  virtual QpState state() const = 0;
  virtual bool draining() const = 0;
  // With the PSNs as they are now. Change what a command changes, and pass it to modify().
  virtual QpAttributes attributes() const = 0;

  // False, with nothing changed, if the specification has no such transition. Entering the error
  // state flushes at once; entering reset drops all work, and the family rewinds its queues.
  virtual bool modify(QpState state, const QpAttributes& attributes) = 0;

  // The send doorbell. The WQEs are fetched in step(), or once the QP gets to RTS.
  virtual void ring_send() = 0;

  // Moves to the error state at the next safe point, with no event: for a CQ overrun, say.
  virtual void fail() = 0;

  // From now on it counts there, and not in the port. Null goes back to the port.
  virtual void count_in(QpCounters* counters) = 0;
  virtual QpCounters& counters() const = 0;
};

class Transport {
 public:
  virtual ~Transport() = default;

  // Null if the number is in use, or if there is an smi or gsi QP already. The queues outlive the
  // QP, and the transport outlives both.
  virtual std::unique_ptr<Qp> create_qp(QpType type, uint32_t number, WorkQueues& queues) = 0;

  // As in PciModel. These cover the port too.
  virtual bool step(Time now) = 0;
  virtual Time next_deadline() const = 0;

  // Sends the work of earlier doorbells. Call it before running a firmware command: on a real card
  // a command takes so long that megabytes are sent meanwhile.
  virtual void catch_up(Time now) = 0;
};

// For one of the port's engines.
std::unique_ptr<Transport> make_transport(Port& port, MemoryKeys& keys, unsigned engine = 0);

}  // namespace rdmadev::emu
