// BTH opcodes, and the headers that follow each.
#pragma once

#include <array>
#include <cstdint>

#include "lib/base/bits.hpp"
#include "lib/wire/headers.hpp"

namespace rdmadev::wire {

// The top three bits of an opcode.
enum class Service : uint8_t { rc = 0x00, uc = 0x20, ud = 0x60, xrc = 0xa0 };

// The low five.
enum class Operation : uint8_t {
  send_first,
  send_middle,
  send_last,
  send_last_immediate,
  send_only,
  send_only_immediate,
  write_first,
  write_middle,
  write_last,
  write_last_immediate,
  write_only,
  write_only_immediate,
  read_request,
  read_response_first,
  read_response_middle,
  read_response_last,
  read_response_only,
  acknowledge,
  atomic_acknowledge,
  compare_swap,
  fetch_add,
  send_last_invalidate = 0x16,
  send_only_invalidate,
  // Mellanox has not published their encoding, so these two reserved values are our own choice.
  masked_compare_swap = 0x1d,
  masked_fetch_add,
};

// A congestion notification packet, for a QP of any service.
inline constexpr uint8_t cnp_opcode = 0x81;

constexpr uint8_t opcode_of(Service service, Operation operation) {
  return to_underlying(service) | to_underlying(operation);
}
constexpr Service service_of(uint8_t opcode) { return static_cast<Service>(opcode & 0xe0); }
constexpr Operation operation_of(uint8_t opcode) { return static_cast<Operation>(opcode & 0x1f); }

enum class Kind : uint8_t {
  reserved,
  send,
  write,
  read,
  atomic,
  read_response,
  acknowledge,
  atomic_acknowledge,
};

// Extension headers come in this order: DETH or XRCETH; RETH, AtomicETH or AETH; and last the
// immediate data, the key to invalidate, or an atomic's result.
struct alignas(8) OpcodeTraits {
  Kind kind = Kind::reserved;
  bool first = false;
  bool last = false;
  bool immediate = false;
  bool invalidate = false;
  uint8_t operation_offset = sizeof(Bth);  // of the RETH, AtomicETH or AETH
  uint8_t header_size = sizeof(Bth);       // from the BTH to the payload
  uint8_t unused = 0;                      // so that one move copies it

  constexpr bool is_response() const { return kind >= Kind::read_response; }
};

namespace detail {

constexpr OpcodeTraits traits_on_rc(Operation operation) {
  using enum Operation;
  constexpr unsigned aeth = 4;
  const auto make = [](Kind kind, bool first, bool last, unsigned extension = 0) {
    return OpcodeTraits{.kind = kind,
                        .first = first,
                        .last = last,
                        .header_size = static_cast<uint8_t>(sizeof(Bth) + extension)};
  };
  const auto with = [](bool OpcodeTraits::* word, OpcodeTraits traits) {
    traits.*word = true;
    traits.header_size += 4;
    return traits;
  };
  switch (operation) {
    case send_first:
      return make(Kind::send, true, false);
    case send_middle:
      return make(Kind::send, false, false);
    case send_last:
      return make(Kind::send, false, true);
    case send_only:
      return make(Kind::send, true, true);
    case send_last_immediate:
      return with(&OpcodeTraits::immediate, traits_on_rc(send_last));
    case send_only_immediate:
      return with(&OpcodeTraits::immediate, traits_on_rc(send_only));
    case send_last_invalidate:
      return with(&OpcodeTraits::invalidate, traits_on_rc(send_last));
    case send_only_invalidate:
      return with(&OpcodeTraits::invalidate, traits_on_rc(send_only));
    case write_first:
      return make(Kind::write, true, false, sizeof(Reth));
    case write_middle:
      return make(Kind::write, false, false);
    case write_last:
      return make(Kind::write, false, true);
    case write_only:
      return make(Kind::write, true, true, sizeof(Reth));
    case write_last_immediate:
      return with(&OpcodeTraits::immediate, traits_on_rc(write_last));
    case write_only_immediate:
      return with(&OpcodeTraits::immediate, traits_on_rc(write_only));
    case read_request:
      return make(Kind::read, true, true, sizeof(Reth));
    case read_response_first:
      return make(Kind::read_response, true, false, aeth);
    case read_response_middle:
      return make(Kind::read_response, false, false);
    case read_response_last:
      return make(Kind::read_response, false, true, aeth);
    case read_response_only:
      return make(Kind::read_response, true, true, aeth);
    case acknowledge:
      return make(Kind::acknowledge, true, true, aeth);
    case atomic_acknowledge:
      return make(Kind::atomic_acknowledge, true, true, aeth + sizeof(uint64_t));
    case compare_swap:
    case fetch_add:
      return make(Kind::atomic, true, true, AtomicOperands::offset + sizeof(AtomicOperands));
    case masked_compare_swap:
    case masked_fetch_add:
      return make(Kind::atomic, true, true,
                  AtomicOperands::offset + sizeof(AtomicOperands) + sizeof(AtomicMasks));
  }
  return {};
}

constexpr OpcodeTraits traits_of(uint8_t opcode) {
  OpcodeTraits traits = traits_on_rc(operation_of(opcode));
  const auto behind = [&](uint8_t service_header) {
    traits.operation_offset += service_header;
    traits.header_size += service_header;
    return traits;
  };
  const bool unreliable =
      (traits.kind == Kind::send || traits.kind == Kind::write) && !traits.invalidate;
  switch (service_of(opcode)) {
    case Service::rc:
      return traits;
    case Service::xrc:
      return traits.is_response() || traits.kind == Kind::reserved ? traits : behind(4);
    case Service::uc:
      return unreliable ? traits : OpcodeTraits{};
    case Service::ud:
      return unreliable && traits.kind == Kind::send && traits.first && traits.last
                 ? behind(sizeof(Deth))
                 : OpcodeTraits{};
  }
  return {};
}

}  // namespace detail

inline constexpr auto opcode_traits = [] {
  std::array<OpcodeTraits, 256> table;
  for (unsigned opcode = 0; opcode < table.size(); ++opcode) {
    table[opcode] = detail::traits_of(static_cast<uint8_t>(opcode));
  }
  return table;
}();

}  // namespace rdmadev::wire
