// Work requests and completions in no family's format, and the interface that supplies them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "lib/base/reserve.hpp"
#include "lib/wire/address.hpp"

namespace rdmadev::emu {

inline constexpr uint32_t max_message_size = uint32_t{1} << 31;
inline constexpr unsigned max_segments = 64;

enum class Status : uint8_t {
  success,
  local_length,
  local_qp_operation,
  local_protection,
  flushed,
  bind_error,
  bad_response,
  local_access,
  remote_invalid_request,
  remote_access,
  remote_operation,
  retry_exceeded,
  rnr_retry_exceeded,
};

enum class QpEvent : uint8_t {
  established,       // the first packet came in RTR
  send_drained,      // SQD was reached
  last_wqe_reached,  // a QP with a shared receive queue entered the error state
  // The responder failed, and had no receive to report it on.
  invalid_request,
  access_violation,
  fatal,
};

// The way to a peer: an address vector.
struct Path {
  wire::Gid gid{};
  wire::Mac mac{};
  uint16_t lid = 0;
  uint16_t udp_source_port = 0;
  uint32_t flow_label = 0;
  uint8_t source_index = 0;  // into the port's address table
  uint8_t hop_limit = 0;
  uint8_t traffic_class = 0;
  uint8_t service_level = 0;  // on Ethernet, the VLAN priority
  uint8_t path_bits = 0;      // InfiniBand: the low bits of the source LID
  bool global = false;        // InfiniBand: add a GRH
  // For a source address with `any_link`, which leaves these to the path.
  wire::Mac source_mac{};
  std::optional<uint16_t> vlan;

  bool operator==(const Path&) const = default;
};

struct Segment {
  uint64_t address;
  uint32_t length;
  uint32_t key;
};

struct SegmentList {
  uint32_t count = 0;
  std::array<Segment, max_segments> items;

  std::span<const Segment> view() const { return {items.data(), count}; }
};

enum class SendOpcode : uint8_t {
  send,
  send_immediate,
  send_invalidate,
  write,
  write_immediate,
  read,
  compare_swap,
  fetch_add,
  masked_compare_swap,
  masked_fetch_add,
  local,    // UMR, bind, invalidate, NOP: see WorkQueues::execute_local()
  invalid,  // malformed: completes in its turn with SendWqe::error
};

// What must have completed before a request starts.
enum class Fence : uint8_t { none, reads_and_atomics, everything };

// The transport reuses one of these, so a family sets all of the first group each time, and of the
// rest what the opcode and the QP's type need. All numbers are in host order.
struct SendWqe {
  uint64_t cookie;  // the family's own: enough to find the WQE again, and to write its completion
  SendOpcode opcode;
  Fence fence;
  bool signalled;
  bool solicited;
  // The payload is this, then the segments. It must last until the next fetch or reload of any QP,
  // or the end of the step: point into the queue, or copy a WQE that wraps into `buffer`.
  std::span<const std::byte> inline_data;

  Status error;
  uint32_t immediate;  // or the key to invalidate
  uint32_t remote_key;
  uint64_t remote_address;
  uint64_t swap_or_add;
  uint64_t compare;
  uint64_t swap_mask;
  uint64_t compare_mask;  // of a masked add, the top bit of each field
  uint32_t xrc_srq;
  uint32_t remote_qp;  // this and the next two: datagrams
  uint32_t qkey;       // with its top bit set, the QP's own is used
  Path path;

  SegmentList segments;  // always set the count
  alignas(16) std::array<std::byte, 1024> buffer;
};

struct SendCompletion {
  uint64_t cookie;
  uint32_t length;
  Status status;
};

// The first packet of a message that needs a receive.
struct Arrival {
  std::span<const std::byte> payload;  // for tag matching. Empty for a WRITE with immediate data.
  uint32_t xrc_srq;
  bool whole;  // no other packet follows
};

// Asks the responder's QP to READ a matched message into the receive's segments and then to SEND
// `finish`. The receive completes when the data is in place.
struct Rendezvous {
  uint64_t remote_address;
  uint32_t remote_key;
  uint32_t length;
  uint32_t finish_length;
  std::array<std::byte, 64> finish;
};

struct ReceiveWqe : reserve::Allocated {
  uint64_t cookie;  // the family's own
  uint32_t pd;      // of the queue that it came from
  // These two are 0 on entry.
  uint32_t skip;          // leading payload bytes to leave out: a matched tag header
  uint32_t inline_limit;  // a whole SEND up to this size goes to the completion, not to memory
  SegmentList segments;
  Rendezvous rendezvous;
};

enum class Take : uint8_t {
  taken,
  rendezvous,  // taken, with ReceiveWqe::rendezvous set; only for a whole message on RC
  empty,       // receiver not ready
  malformed,   // taken, with its cookie set: it completes with local_qp_operation
};

enum class ReceiveOpcode : uint8_t { send, send_immediate, send_invalidate, write_immediate };
using wire::Network;

// Where a datagram came from.
struct Source {
  uint32_t qp;
  uint16_t lid;
  uint16_t pkey;
  wire::Mac mac;
  std::optional<uint16_t> vlan;
  uint8_t service_level;
  Network network;
  uint8_t destination_low_bits;  // of the LID, for Port::path_bits()
};

struct ReceiveCompletion {
  uint64_t cookie;
  Status status;
  ReceiveOpcode opcode;
  bool solicited;
  uint32_t length;     // a datagram's includes the 40 bytes for its GRH; skipped bytes do not count
  uint32_t immediate;  // or the invalidated key
  std::span<const std::byte> inline_data;
  Source source;  // on a connected QP, that of the last packet, with the peer's QP number
};

// One QP's queues. The transport calls these from step() and from Qp::modify(). They may call
// Qp::fail() and Qp::ring_send() on any QP, but not modify, create or destroy one.
class WorkQueues {
 public:
  virtual ~WorkQueues() = default;

  // Decodes the next posted WQE, or returns false. Each is fetched once, with no side effect yet.
  virtual bool fetch_send(SendWqe& wqe) = 0;
  // Decodes again, from wqe.cookie, one that has not completed: to go on with a long message, to
  // resend it, or to place a response. As on a card, the queue is the only copy.
  virtual void reload_send(SendWqe& wqe) = 0;
  // Called once for each local request, in its turn, right after its fetch or reload.
  virtual Status execute_local(const SendWqe& wqe) = 0;
  // In order, for requests that are signalled or failed.
  virtual void complete_send(const SendCompletion& completion) = 0;

  // From the QP's own queue, its SRQ, the XRC SRQ that the packet names, or a tag list.
  virtual Take take_receive(const Arrival& arrival, ReceiveWqe& wqe) = 0;
  // Once for each receive that was taken, unless the QP is reset or destroyed first.
  virtual void complete_receive(const ReceiveCompletion& completion) = 0;
  // Completes as flushed what is posted to the QP's own queue. Receives have no doorbell, so this
  // is called again from time to time while the QP is in error.
  virtual void flush_receives() = 0;

  // XRC target: the PD of that SRQ, if it exists and is in the QP's domain.
  virtual std::optional<uint32_t> xrc_srq_pd(uint32_t /*srq*/) { return std::nullopt; }

  virtual void raise(QpEvent event) = 0;
};

}  // namespace rdmadev::emu
