// How a driver stores completions, in rdmadev's structure or in libibverbs'.
#pragma once

#include "lib/base/vector.hpp"
#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

// An rdmadev_wc as two vectors, in which a driver builds it.
struct CompletionHalves {
  Vector32 head;  // wr_id; qp_num; status, opcode and wc_flags
  Vector32 rest;  // byte_len; imm_data; ud
};
static_assert(sizeof(CompletionHalves) == sizeof(rdmadev_wc));

// The last word of the head, for a success.
constexpr uint32_t opcode_and_flags(uint32_t opcode, uint32_t flags) {
  return opcode << 8 | flags << 16;
}

// What has come of an attempt to take a lone completion. The first two are also their number.
enum class Read : uint8_t { empty, taken, declined };

// put_send() and put_receive() are for successes, and put() for anything.
template <class Completion>
struct CompletionWriter;

template <>
struct CompletionWriter<rdmadev_wc> {
  static void put_send(rdmadev_wc& to, Vector32 head, uint32_t byte_len) {
    put_receive(to, {head, Vector32{byte_len}});
  }
  static void put_receive(rdmadev_wc& to, CompletionHalves halves) {
    store(&to, halves.head);
    store(&to.byte_len, halves.rest);
  }
  static void put(rdmadev_wc& to, const rdmadev_wc& completion) { to = completion; }
};

}  // namespace rdmadev
