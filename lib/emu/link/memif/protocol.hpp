// Version 2.0 of the memif protocol, as DPDK's net_memif driver speaks it. A client connects to a
// server's Unix socket and hands it shared memory, in which rings of descriptors carry the frames.
// All fields are in the host's byte order.
//
//   client                              server
//                                  <--  Hello
//   Init, AddRegion..., AddRing... -->  an Ack for each
//   Connect                        -->
//                                  <--  Connected
#pragma once

#include <rte_config.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace rdmadev::emu::memif {

inline constexpr uint16_t protocol_version = 0x0200;
inline constexpr uint8_t max_log_ring_size = 14;
inline constexpr uint16_t max_regions = 256;

enum class MessageType : uint16_t {
  ack = 1,
  hello,
  init,
  add_region,
  add_ring,
  connect,
  connected,
  disconnect,
};

struct [[gnu::packed]] Hello {
  static constexpr auto type = MessageType::hello;
  char program[32] = "rdmadev";
  uint16_t oldest_version = protocol_version;
  uint16_t newest_version = protocol_version;
  uint16_t last_region = max_regions - 1;
  uint16_t last_ring_to_client = 255;
  uint16_t last_ring_to_server = 255;
  uint8_t log_ring_size_limit = max_log_ring_size;
};

using Secret = std::array<char, 24>;

struct [[gnu::packed]] Init {
  static constexpr auto type = MessageType::init;
  uint16_t version = protocol_version;
  uint32_t id = 0;
  uint8_t mode = 0;  // Ethernet
  Secret secret{};
  char program[32] = "rdmadev";
};

// Comes with the descriptor of the region's file.
struct [[gnu::packed]] AddRegion {
  static constexpr auto type = MessageType::add_region;
  uint16_t index;
  uint64_t size;
};

enum Direction : uint16_t { to_client = 0, to_server = 1 };

// Comes with an eventfd, on which the sender interrupts a receiver that does not poll.
struct [[gnu::packed]] AddRing {
  static constexpr auto type = MessageType::add_ring;
  uint16_t direction;
  uint16_t index;
  uint16_t region;
  uint32_t offset;
  uint8_t log_size;
  uint16_t private_header_size = 0;
};

struct Ack {
  static constexpr auto type = MessageType::ack;
  char unused = 0;
};

struct Connect {
  static constexpr auto type = MessageType::connect;
  char interface[32] = "rdmadev";
};

struct Connected {
  static constexpr auto type = MessageType::connected;
  char interface[32] = "rdmadev";
};

struct [[gnu::packed]] Disconnect {
  static constexpr auto type = MessageType::disconnect;
  uint32_t code = 0;
  char reason[96] = {};
};

// What one read of the socket gives.
struct Message {
  MessageType type{};
  std::array<std::byte, 126> body{};

  template <class Body>
  static Message of(const Body& contents) {
    Message message{Body::type};
    std::memcpy(message.body.data(), &contents, sizeof contents);
    return message;
  }

  template <class Body>
  Body as() const {
    Body contents;
    std::memcpy(&contents, body.data(), sizeof contents);
    return contents;
  }
};
static_assert(sizeof(Message) == 128);

// The client alone advances the head, and the server the tail, whichever way the frames go. So the
// slots from tail to head belong to the server: frames to take, or empty buffers to fill.
struct RingHeader {
  static constexpr uint32_t valid_cookie = 0x3e31f20;
  static constexpr uint16_t receiver_polls = 1;

  alignas(RTE_CACHE_LINE_SIZE) uint32_t cookie;
  uint16_t flags;
  uint16_t head;
  alignas(RTE_CACHE_LINE_SIZE) uint16_t tail;
};

// These follow the ring's header.
struct Descriptor {
  static constexpr uint16_t frame_continues = 1;

  uint16_t flags;
  uint16_t region;
  uint32_t length;
  uint32_t offset;
  uint32_t metadata;
};

}  // namespace rdmadev::emu::memif
