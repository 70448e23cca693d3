#include "lib/wire/icrc.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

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

alignas(64) constexpr std::array masks = {
    variant_bits(Network::infiniband), variant_bits(Network::infiniband_global),
    variant_bits(Network::roce_v1), variant_bits(Network::ipv4), variant_bits(Network::ipv6)};

uint32_t extend(uint32_t crc, std::span<const std::byte> bytes) {
  return crc32_gzip_refl(crc, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

// The source may change meanwhile, so the CRC is that of the copy.
uint32_t copy_then_extend(uint32_t crc, std::span<const std::byte> from, std::byte* to) {
  std::memcpy(to, from.data(), from.size());
  return extend(crc, {to, from.size()});
}

#ifdef __x86_64__

// Polynomials are bit-reflected, as the CRC is: the lowest bit is the highest power.
constexpr uint64_t polynomial = 0x1db710641;
constexpr uint64_t barrett_quotient = 0x1f7011641;  // x^64 / polynomial

constexpr uint64_t times_x_to_the(uint64_t value, int power) {
  for (; power > 0; --power) {
    value = (value ^ (value & 1 ? polynomial : 0)) >> 1;
  }
  for (; power < 0; ++power) {
    value = value << 1 ^ (value >> 31 ? polynomial : 0);
  }
  return value;
}

constexpr uint64_t x_to_the(int power) { return times_x_to_the(0x80000000, power); }

// Entry n weighs the 64-bit words of a block that begins 4n bytes before the end. The CRC's own
// factor is x^32, and a reflected multiplication supplies one x.
alignas(64) constexpr auto weights = [] {
  std::array<std::array<uint64_t, 8>, 2 * short_size / 4> table{};
  for (int word = 0; word < 8; ++word) {
    uint64_t weight = x_to_the(31 - 64 * (word + 1));
    for (auto& entry : table) {
      entry[word] = std::exchange(weight, times_x_to_the(weight, 32));
    }
  }
  return table;
}();

// A mask for the last bytes of a block.
template <size_t block_size>
const uint8_t* keeping_last(size_t bytes) {
  alignas(64) static constexpr auto filter = [] {
    std::array<uint8_t, 2 * block_size> ones_last{};
    std::fill_n(&ones_last[block_size], block_size, 0xff);
    return ones_last;
  }();
  return &filter[bytes];
}

[[gnu::target("pclmul")]] inline __m128i weigh(__m128i block, size_t bytes_left) {
  const auto weight = load<__m128i>(&weights[bytes_left / 4]);
  return _mm_clmulepi64_si128(block, weight, 0x00) ^ _mm_clmulepi64_si128(block, weight, 0x11);
}

// The remainder of a 96-bit polynomial.
[[gnu::target("pclmul,sse4.1")]] inline uint32_t reduce(__m128i sum) {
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
  __m128i sum = weigh(block(0) ^ initial_value, size);
  size_t at = 16;
  for (; at + 16 < size; at += 16) {
    sum ^= weigh(block(at), size - at);
  }
  sum ^= weigh(block(size - 16) & load<__m128i>(keeping_last<16>(size - at)), 16);
  return ~reduce(sum);
}

uint32_t narrow_icrc(Network network, std::span<const std::byte> covered) {
  const Mask& mask = masks[to_underlying(network)];
  if (covered.size() <= short_size) {
    return short_icrc(mask, covered.data(), covered.size());
  }
  // ISA-L is fastest on whole multiples of 128 bytes.
  const size_t head = masked_size + (covered.size() - masked_size) % 128;
  return extend(short_icrc(mask, covered.data(), head), covered.subspan(head));
}

#define RDMADEV_DOUBLE gnu::target("avx2,vpclmulqdq,pclmul")

[[RDMADEV_DOUBLE]] inline __m256i read_double(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

[[RDMADEV_DOUBLE]] inline __m256i multiply(__m256i block, __m256i weight) {
  return _mm256_clmulepi64_epi128(block, weight, 0x00) ^
         _mm256_clmulepi64_epi128(block, weight, 0x11);
}

[[RDMADEV_DOUBLE]] inline __m256i weigh(__m256i block, size_t bytes_left) {
  return multiply(block, read_double(&weights[bytes_left / 4]));
}

// Reads blocks of 32 bytes, and either copies them or masks their variant fields.
template <bool copies>
struct DoubleReader {
  const std::byte* from;
  std::byte* to;
  const Mask* mask;

  [[RDMADEV_DOUBLE]] __m256i plain(size_t at) const {
    const __m256i block = read_double(from + at);
    if constexpr (copies) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + at), block);
    }
    return block;
  }

  // For one that begins before masked_size, or anywhere in a short packet.
  [[RDMADEV_DOUBLE]] __m256i masked(size_t at) const {
    return copies ? plain(at) : plain(at) | read_double(&(*mask)[at]);
  }
};

// As short_icrc(), for more than one larger block. A long packet is first folded onto four.
template <bool copies>
[[RDMADEV_DOUBLE, gnu::always_inline]] inline uint32_t double_crc(DoubleReader<copies> reader,
                                                                  size_t size, uint32_t crc) {
  const bool is_short = size < short_size;
  // The last block overlaps the one before, which must be the later to copy what they share.
  const size_t last_at = size - 32;
  const __m256i last = is_short ? reader.masked(last_at) : reader.plain(last_at);
  __m256i first = reader.masked(0) ^ __m256i { ~crc };
  __m256i sum{};
  size_t at = 32;
  if (is_short) {
    sum = weigh(first, size);
    for (; at < last_at; at += 32) {
      sum ^= weigh(reader.masked(at), size - at);
    }
  } else {
    // Read as a whole block, a product stands 32 powers higher still.
    constexpr auto low = static_cast<int64_t>(x_to_the(8 * 128 + 64 - 33));
    constexpr auto high = static_cast<int64_t>(x_to_the(8 * 128 - 33));
    const __m256i stride{low, high, low, high};
    __m256i second = reader.masked(32);
    __m256i third = reader.plain(64);
    __m256i fourth = reader.plain(96);
    for (at = 128; at + 128 <= size; at += 128) {
      first = multiply(first, stride) ^ reader.plain(at);
      second = multiply(second, stride) ^ reader.plain(at + 32);
      third = multiply(third, stride) ^ reader.plain(at + 64);
      fourth = multiply(fourth, stride) ^ reader.plain(at + 96);
    }
    sum = weigh(first, size - at + 128) ^ weigh(second, size - at + 96) ^
          weigh(third, size - at + 64) ^ weigh(fourth, size - at + 32);
    for (; at < last_at; at += 32) {
      sum ^= weigh(reader.plain(at), size - at);
    }
  }
  sum ^= weigh(last & read_double(keeping_last<32>(size - at)), 32);
  return ~reduce(_mm256_castsi256_si128(sum) ^ _mm256_extracti128_si256(sum, 1));
}

[[RDMADEV_DOUBLE]] uint32_t double_icrc(Network network, std::span<const std::byte> covered) {
  const Mask& mask = masks[to_underlying(network)];
  return covered.size() <= 32
             ? short_icrc(mask, covered.data(), covered.size())
             : double_crc<false>({covered.data(), nullptr, &mask}, covered.size(), 0);
}

[[RDMADEV_DOUBLE]] uint32_t double_copy(uint32_t crc, std::span<const std::byte> from,
                                        std::byte* to) {
  return from.size() <= 32 ? copy_then_extend(crc, from, to)
                           : double_crc<true>({from.data(), to, nullptr}, from.size(), crc);
}

#define RDMADEV_WIDE gnu::target("avx512f,vpclmulqdq,pclmul,bmi2")

[[RDMADEV_WIDE]] inline __m512i multiply_add(__m512i block, __m512i weight, __m512i sum) {
  return sum ^ _mm512_clmulepi64_epi128(block, weight, 0x00) ^
         _mm512_clmulepi64_epi128(block, weight, 0x11);
}

[[RDMADEV_WIDE]] inline __m512i add_weighed(__m512i block, size_t bytes_left, __m512i sum) {
  return multiply_add(block, _mm512_load_si512(&weights[bytes_left / 4]), sum);
}

// Reads blocks of 64 bytes, with zeros past the end, and on request copies what it reads.
template <bool copies>
struct BlockReader {
  const std::byte* from;
  std::byte* to;
  size_t size;

  [[RDMADEV_WIDE]] __m512i whole(size_t at) const {
    const __m512i block = _mm512_loadu_si512(from + at);
    if constexpr (copies) {
      _mm512_storeu_si512(to + at, block);
    }
    return block;
  }

  [[RDMADEV_WIDE]] __m512i part(size_t at) const {
    const auto words =
        static_cast<__mmask16>(_bzhi_u32(~0U, std::min<size_t>((size - at) / 4, 16)));
    const __m512i block = _mm512_maskz_loadu_epi32(words, from + at);
    if constexpr (copies) {
      _mm512_mask_storeu_epi32(to + at, words, block);
    }
    return block;
  }
};

// As short_icrc(), in larger blocks. A long packet is first folded onto four of them.
template <bool copies>
[[RDMADEV_WIDE, gnu::always_inline]] inline uint32_t wide_crc(BlockReader<copies> reader,
                                                              __m512i mask, uint32_t crc) {
  __m512i first = (reader.part(0) | mask) ^ __m512i { ~crc };
  __m512i sum{};
  size_t left = reader.size;
  size_t at = 64;
  if (left >= 2 * short_size) {
    // Read as a whole block, a product stands 32 powers higher still.
    constexpr auto low = static_cast<int64_t>(x_to_the(8 * short_size + 64 - 33));
    constexpr auto high = static_cast<int64_t>(x_to_the(8 * short_size - 33));
    const __m512i stride{low, high, low, high, low, high, low, high};
    __m512i second = reader.whole(64);
    __m512i third = reader.whole(128);
    __m512i fourth = reader.whole(192);
    for (at = short_size; left >= 2 * short_size; left -= short_size, at += short_size) {
      first = multiply_add(first, stride, reader.whole(at));
      second = multiply_add(second, stride, reader.whole(at + 64));
      third = multiply_add(third, stride, reader.whole(at + 128));
      fourth = multiply_add(fourth, stride, reader.whole(at + 192));
    }
    sum = add_weighed(second, left - 64, sum);
    sum = add_weighed(third, left - 128, sum);
    sum = add_weighed(fourth, left - 192, sum);
  }
  sum = add_weighed(first, left, sum);
  for (; at < reader.size; at += 64) {
    sum = add_weighed(reader.part(at), reader.size - at, sum);
  }
  const __m256i half =
      _mm512_maskz_extracti64x4_epi64(0xff, sum, 0) ^ _mm512_maskz_extracti64x4_epi64(0xff, sum, 1);
  return ~reduce(_mm256_castsi256_si128(half) ^ _mm256_extracti128_si256(half, 1));
}

[[RDMADEV_WIDE]] uint32_t wide_icrc(Network network, std::span<const std::byte> covered) {
  return wide_crc<false>({covered.data(), nullptr, covered.size()},
                         _mm512_load_si512(&masks[to_underlying(network)]), 0);
}

[[RDMADEV_WIDE]] uint32_t wide_copy(uint32_t crc, std::span<const std::byte> from, std::byte* to) {
  return wide_crc<true>({from.data(), to, from.size()}, __m512i{}, crc);
}

#endif

uint32_t portable_icrc(Network network, std::span<const std::byte> covered) {
  const Mask& mask = masks[to_underlying(network)];
  std::array<std::byte, masked_size> head;
  const size_t head_size = std::min(covered.size(), head.size());
  for (size_t i = 0; i < head_size; ++i) {
    head[i] = covered[i] | std::byte{mask[i]};
  }
  return extend(extend(0, {head.data(), head_size}), covered.subspan(head_size));
}

}  // namespace

std::vector<Icrc> icrc_variants() {
  std::vector<Icrc> variants{{portable_icrc, copy_then_extend}};
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("pclmul")) {
    variants.push_back({narrow_icrc, copy_then_extend});
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq")) {
    variants.push_back({double_icrc, double_copy});
  }
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq")) {
    variants.push_back({wide_icrc, wide_copy});
  }
#endif
  return variants;
}

const Icrc icrc = icrc_variants().back();

}  // namespace rdmadev::wire
