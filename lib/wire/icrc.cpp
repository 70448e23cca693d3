#include "lib/wire/icrc.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>

#include "lib/base/bits.hpp"
#include "lib/wire/headers.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace rdmadev::wire {
namespace {

constexpr size_t masked_size = 64;  // every variant field lies within this
constexpr size_t short_size = 256;  // ISA-L's set-up outweighs its speed up to here

using Mask = std::array<uint8_t, short_size>;

constexpr Mask variant_bits(Network network) {
  Mask mask{};
  size_t at = sizeof(Lrh);
  if (network == Network::infiniband) {
    mask[offsetof(Lrh, lane_version)] = 0xf0;
  } else {
    std::fill_n(mask.begin(), sizeof(Lrh), 0xff);
  }
  if (network == Network::ipv4) {
    mask[at + offsetof(Ipv4Header, traffic_class)] = 0xff;
    mask[at + offsetof(Ipv4Header, hop_limit)] = 0xff;
    std::fill_n(&mask[at + offsetof(Ipv4Header, checksum)], 2, 0xff);
    at += sizeof(Ipv4Header);
  } else if (network != Network::infiniband) {
    mask[at] = 0x0f;
    std::fill_n(&mask[at + 1], 3, 0xff);
    mask[at + offsetof(Grh, hop_limit)] = 0xff;
    at += sizeof(Grh);
  }
  if (network == Network::ipv4 || network == Network::ipv6) {
    std::fill_n(&mask[at + offsetof(UdpHeader, checksum)], 2, 0xff);
    at += sizeof(UdpHeader);
  }
  mask[at + offsetof(Bth, congestion_qp)] = 0xff;
  return mask;
}

alignas(64) constexpr std::array masks = {variant_bits(Network::infiniband),
                                          variant_bits(Network::infiniband_global),
                                          variant_bits(Network::ipv4), variant_bits(Network::ipv6)};

uint32_t extend(uint32_t crc, std::span<const std::byte> bytes) {
  return crc32_gzip_refl(crc, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

#ifdef __x86_64__

// Polynomials are bit-reflected, as the CRC is: the lowest bit is the highest power.
constexpr uint64_t polynomial = 0x1db710641;
constexpr uint64_t barrett_quotient = 0x1f7011641;  // x^64 / polynomial

constexpr uint64_t x_to_the(size_t power) {
  uint64_t value = 0x80000000;
  for (size_t i = 0; i < power; ++i) {
    value = (value ^ (value & 1 ? polynomial : 0)) >> 1;
  }
  return value;
}

// Entry n weighs the halves of a 16-byte block that 4n more bytes follow. The CRC's own factor is
// x^32, and a reflected multiplication supplies one x.
alignas(64) constexpr auto weights = [] {
  std::array<std::array<uint64_t, 2>, short_size / 4> table{};
  for (size_t n = 0; n < table.size(); ++n) {
    table[n] = {x_to_the(32 * n + 64 + 31), x_to_the(32 * n + 31)};
  }
  return table;
}();

// Read at offset n, it keeps a block's last n bytes.
constexpr auto tail_filter = [] {
  std::array<uint8_t, 32> filter{};
  std::fill_n(&filter[16], 16, 0xff);
  return filter;
}();

[[gnu::target("pclmul")]] __m128i weigh(__m128i block, size_t bytes_after) {
  const auto weight = load<__m128i>(&weights[bytes_after / 4]);
  return _mm_clmulepi64_si128(block, weight, 0x00) ^ _mm_clmulepi64_si128(block, weight, 0x11);
}

// The remainder of a 96-bit polynomial.
[[gnu::target("pclmul,sse4.1")]] uint32_t reduce(__m128i sum) {
  constexpr auto x63 = static_cast<int64_t>(x_to_the(63));
  const __m128i low_word = _mm_cvtsi32_si128(-1);
  const __m128i barrett = _mm_set_epi64x(polynomial, barrett_quotient);
  sum = _mm_srli_si128(sum, 4) ^ _mm_clmulepi64_si128(sum & low_word, _mm_cvtsi64_si128(x63), 0);
  const __m128i quotient = _mm_clmulepi64_si128(sum & low_word, barrett, 0x00) & low_word;
  return _mm_extract_epi32(sum ^ _mm_clmulepi64_si128(quotient, barrett, 0x10), 1);
}

// Each block is weighed by its distance from the end, so that none waits for another.
[[gnu::target("pclmul,sse4.1")]] uint32_t short_icrc(const Mask& mask, const std::byte* bytes,
                                                     size_t size) {
  const auto block = [&](size_t at) {
    return load<__m128i>(bytes + at) | load<__m128i>(&mask[at]);
  };
  const __m128i initial_value = _mm_cvtsi32_si128(-1);
  __m128i sum = weigh(block(0) ^ initial_value, size - 16);
  size_t at = 16;
  for (; at + 16 < size; at += 16) {
    sum ^= weigh(block(at), size - at - 16);
  }
  sum ^= weigh(block(size - 16) & load<__m128i>(&tail_filter[size - at]), 0);
  return ~reduce(sum);
}

#endif

}  // namespace

uint32_t portable_icrc(Network network, std::span<const std::byte> covered) {
  const Mask& mask = masks[to_underlying(network)];
  std::array<std::byte, masked_size> head;
  const size_t head_size = std::min(covered.size(), head.size());
  for (size_t i = 0; i < head_size; ++i) {
    head[i] = covered[i] | std::byte{mask[i]};
  }
  return extend(extend(0, {head.data(), head_size}), covered.subspan(head_size));
}

uint32_t icrc(Network network, std::span<const std::byte> covered) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("pclmul")) [[likely]] {
    const Mask& mask = masks[to_underlying(network)];
    if (covered.size() <= short_size) {
      return short_icrc(mask, covered.data(), covered.size());
    }
    // ISA-L is fastest on whole multiples of 128 bytes.
    const size_t head = masked_size + (covered.size() - masked_size) % 128;
    return extend(short_icrc(mask, covered.data(), head), covered.subspan(head));
  }
#endif
  return portable_icrc(network, covered);
}

}  // namespace rdmadev::wire
