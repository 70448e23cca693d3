#include "lib/wire/icrc.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "lib/wire/headers.hpp"

namespace rdmadev::wire {
namespace {

TEST(Icrc, EveryVariantAgreesAtEverySize) {
  std::mt19937 random{1};
  for (const Network network : {Network::infiniband, Network::infiniband_global, Network::roce_v1,
                                Network::ipv4, Network::ipv6}) {
    for (size_t size = network == Network::infiniband ? 20
                       : network == Network::ipv4     ? 48
                                                      : 68;
         size <= 4300; size += 4) {
      std::vector<std::byte> bytes(size);
      std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
      for (const Icrc& variant : icrc_variants()) {
        const uint32_t expected = icrc_variants().front().compute(network, bytes);
        ASSERT_EQ(variant.compute(network, bytes), expected) << size;
        if (constexpr size_t head = 68; size > head) {
          const auto rest = std::span{bytes}.subspan(head);
          std::vector<std::byte> copy(rest.size());
          ASSERT_EQ(variant.copy(variant.compute(network, {bytes.data(), head}), rest, copy.data()),
                    expected);
          ASSERT_TRUE(std::ranges::equal(copy, rest));
        }
      }
    }
  }
}

TEST(Psn, HalfOfTheSpaceLiesBehind) {
  EXPECT_EQ(psn_distance(0xffffff, 1), 2);
  EXPECT_EQ(psn_distance(1, 0xffffff), -2);
  EXPECT_EQ(psn_distance(5, 0x800004), 0x7fffff);
  EXPECT_EQ(psn_distance(5, 0x800005), -0x800000);
}

TEST(Pkey, OneMemberMustBeFull) {
  EXPECT_TRUE(pkeys_match(0xffff, 0x7fff));
  EXPECT_FALSE(pkeys_match(0x7fff, 0x7fff));
  EXPECT_FALSE(pkeys_match(0xffff, 0xfffe));
  EXPECT_FALSE(pkeys_match(0x8000, 0x8000));
}

}  // namespace
}  // namespace rdmadev::wire
