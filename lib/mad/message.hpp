// MAD messages, the keys that identify their transactions, and the events that report them.
#pragma once

#include <compare>

#include "lib/base/clock.hpp"
#include "lib/mad/buffer_pool.hpp"
#include "lib/wire/address.hpp"
#include "lib/wire/mad.hpp"

namespace rdmadev {
class Management;
}

struct rdmadev_mad_message {
  // The bytes from there to the end of their buffer. Empty past the end.
  std::span<const std::byte> piece(size_t offset) const;
  size_t read(size_t offset, std::span<std::byte> to) const;

  rdmadev::MadBytes head{};  // a single MAD, or the first segment
  rdmadev_mad_address source{};
  size_t length = RDMADEV_MAD_SIZE;
  // RMPP only.
  std::unique_ptr<rdmadev::mad::Segments> segments;
  uint32_t header_size = 0;
  uint32_t data_offset = 0;  // in each buffer
  // Freeing the segments takes this lock.
  rdmadev::Management* management = nullptr;
};

namespace rdmadev::mad {

using Message = rdmadev_mad_message;
using Header = ConstView<wire::MadHeader>;
using wire::MadHeader;

// The high half of its requests' transaction IDs.
using AgentId = uint32_t;
inline constexpr AgentId no_agent = 0;

inline Header header_of(const MadBytes& mad) { return Header{mad.data()}; }
inline uint8_t class_of(Header mad) { return mad.get<uint8_t>(MadHeader::mgmt_class); }
inline bool is_rmpp(Header mad) {
  return wire::mad_class::has_rmpp(class_of(mad)) && mad.get<bool>(MadHeader::rmpp_active);
}

// A message in one direction of a transaction.
struct Key {
  static Key of(Header mad, const rdmadev_mad_address& peer);
  Key reversed() const { return {transaction, peer, mgmt_class, !response}; }
  auto operator<=>(const Key&) const = default;

  uint64_t transaction;
  std::array<uint64_t, 2> peer;
  uint8_t mgmt_class;
  bool response;
};

// The agent that gets a send's DONE event, and how long the send waits for the peer.
struct Ticket {
  AgentId agent = no_agent;
  uint64_t wr_id = 0;
  Duration timeout{};
  uint32_t retries = 0;
};

struct Ending {
  int code = 0;  // a positive errno
  wire::RmppStatus rmpp_status = wire::RmppStatus::normal;
};

struct Event {
  AgentId agent = no_agent;
  rdmadev_mad_event_type type = RDMADEV_MAD_EVENT_MESSAGE;
  uint64_t wr_id = 0;
  Ending ending;
  std::unique_ptr<Message> message;
};

inline Event done(const Ticket& ticket, Ending ending, std::unique_ptr<Message> response = {}) {
  return {ticket.agent, RDMADEV_MAD_EVENT_DONE, ticket.wr_id, ending, std::move(response)};
}

// The time for a first try and its retries, cut short where the clock would overflow.
Duration time_for_tries(Duration timeout, uint32_t retries);

}  // namespace rdmadev::mad
