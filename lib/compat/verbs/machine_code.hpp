// What the memory hooks must know of each processor: how to make a system call, and how to divert a
// function by overwriting its first instruction.
//
// A near jump is written with one store, so that another thread never runs half of it. Its reach is
// short, so it leads to a FarJump, which lies within near_jump_reach. ThreadSanitizer must not see
// that store, since it has no writable shadow for code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lib/base/endian.hpp"

namespace compat::machine {

using Arguments = std::array<unsigned long, 6>;

#if defined(__x86_64__)

inline long system_call(long number, const Arguments& arguments) {
  const auto [a, b, c, d, e, f] = arguments;
  register unsigned long fourth asm("r10") = d;
  register unsigned long fifth asm("r8") = e;
  register unsigned long sixth asm("r9") = f;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
               : "rcx", "r11", "memory");
  return number;
}

inline constexpr uint8_t breakpoint = 0xcc;
inline constexpr uint8_t near_jump = 0xe9;  // with a 32-bit distance from its end
inline constexpr intptr_t near_jump_reach = intptr_t{2} << 30;

struct [[gnu::packed]] FarJump {
  std::array<uint8_t, 6> through_next_word{0xff, 0x25};
  uintptr_t target;
};

// Other monitors jump directly, through memory, or through RAX or R11.
inline bool opens_with_jump_or_breakpoint(const uint8_t* code) {
  constexpr std::array<uint8_t, 4> endbr64{0xf3, 0x0f, 0x1e, 0xfa};
  code += std::equal(endbr64.begin(), endbr64.end(), code) ? endbr64.size() : 0;
  return code[0] == near_jump || code[0] == breakpoint || (code[0] == 0xff && code[1] == 0x25) ||
         (code[0] == 0x48 && code[1] == 0xb8) || (code[0] == 0x49 && code[1] == 0xbb);
}

[[gnu::no_sanitize_thread]] inline void write_near_jump(uint8_t* entry, const FarJump* target) {
  constexpr size_t size = 5;
  const auto distance =
      static_cast<uint32_t>(reinterpret_cast<const uint8_t*>(target) - (entry + size));
  auto* const code = reinterpret_cast<uint64_t*>(entry);
  __atomic_store_n(code, (*code >> 8 * size << 8 * size) | uint64_t{distance} << 8 | near_jump,
                   __ATOMIC_SEQ_CST);
}

#elif defined(__aarch64__)

inline long system_call(long number, const Arguments& arguments) {
  const auto [a, b, c, d, e, f] = arguments;
  register long call asm("x8") = number;
  register unsigned long first asm("x0") = a;
  register unsigned long second asm("x1") = b;
  register unsigned long third asm("x2") = c;
  register unsigned long fourth asm("x3") = d;
  register unsigned long fifth asm("x4") = e;
  register unsigned long sixth asm("x5") = f;
  asm volatile("svc #0"
               : "+r"(first)
               : "r"(call), "r"(second), "r"(third), "r"(fourth), "r"(fifth), "r"(sixth)
               : "memory");
  return static_cast<long>(first);
}

inline constexpr uint32_t breakpoint = 0xd420'0000;  // BRK #0
inline constexpr uint32_t near_jump = 0x1400'0000;   // B, with a distance in instructions
inline constexpr uint32_t near_jump_distance = 0x03ff'ffff;
inline constexpr intptr_t near_jump_reach = 128 << 20;

// The calling convention leaves X16 to stubs such as this one.
struct FarJump {
  uint32_t load_target = 0x5800'0050;  // LDR X16, .+8
  uint32_t jump = 0xd61f'0200;         // BR X16
  uintptr_t target;
};

// UCX and Open MPI build their target's address in a register, from its top 16 bits down.
inline bool opens_with_jump_or_breakpoint(const uint8_t* code) {
  constexpr uint32_t landing_pad = 0xd503'245f;    // BTI C
  constexpr uint32_t move_top_bits = 0xd2e0'0000;  // MOVZ Xd, #imm, LSL #48
  constexpr uint32_t operands = 0x001f'ffff;
  code += rdmadev::load<uint32_t>(code) == landing_pad ? sizeof landing_pad : 0;
  const auto first = rdmadev::load<uint32_t>(code);
  return (first & ~near_jump_distance) == near_jump || (first & ~operands) == breakpoint ||
         (first & ~operands) == move_top_bits;
}

[[gnu::no_sanitize_thread]] inline void write_near_jump(uint8_t* entry, const FarJump* target) {
  const ptrdiff_t distance = (reinterpret_cast<const uint8_t*>(target) - entry) / 4;
  __atomic_store_n(reinterpret_cast<uint32_t*>(entry),
                   near_jump | (static_cast<uint32_t>(distance) & near_jump_distance),
                   __ATOMIC_SEQ_CST);
}

#else
#error "The drop-in libraries are for x86-64 and arm64"
#endif

// On Arm, instruction fetch does not see a store until the caches have been told.
inline void publish_code(void* start, size_t size) {
  __builtin___clear_cache(static_cast<char*>(start), static_cast<char*>(start) + size);
}

}  // namespace compat::machine
