#include "lib/base/layout.hpp"

#include <gtest/gtest.h>

namespace rdmadev {
namespace {

RDMADEV_NAMED_ENUM(Colour, uint8_t, (red, 1) (green, 5));

RDMADEV_LAYOUT(Inner, 0x20,
  (Bits, colour, 0x4, 3)
  (Bits, count, 0x8, 24));

RDMADEV_LAYOUT(Outer, 0xa0,
  (Bytes, tag, 0x0, 16)
  (Bits, flag, 0x1f, 1)
  (Part<Inner>, inner, 0x20)
  (Bits64, address, 0x60)
  (Bits64, pages, 0xa0));

TEST(Layout, CountsBitsFromTheMostSignificant) {
  std::array<uint8_t, 36> bytes{};
  const View<Outer> outer{reinterpret_cast<std::byte*>(bytes.data())};
  outer.set(Outer::flag, true).set(Outer::address, 0x0102030405060708).set(Outer::pages[1], 9);
  outer.at(Outer::inner).set(Inner::colour, Colour::green).set(Inner::count, 0xabcdef);

  const std::array<uint8_t, 36> expected = {0, 0, 0, 1, 0x0a, 0xab, 0xcd, 0xef, 0, 0, 0, 0,
                                            1, 2, 3, 4, 5,    6,    7,    8,    0, 0, 0, 0,
                                            0, 0, 0, 0, 0,    0,    0,    0,    0, 0, 0, 9};
  EXPECT_EQ(bytes, expected);
  EXPECT_EQ(outer.at(Outer::inner).get<Colour>(Inner::colour), Colour::green);
}

RDMADEV_LITTLE_LAYOUT(Little, 0x60,
  (Bits, colour, 0x4, 3)
  (Bits, count, 0x8, 24)
  (Bits64, address, 0x20));

TEST(Layout, ALittleOneCountsBitsFromTheLeastSignificant) {
  std::array<uint8_t, 12> bytes{};
  const View<Little> little{reinterpret_cast<std::byte*>(bytes.data())};
  little.set(Little::colour, Colour::green).set(Little::count, 0xabcdef);
  little.set(Little::address, 0x0102030405060708);

  const std::array<uint8_t, 12> expected = {0x50, 0xef, 0xcd, 0xab, 8, 7, 6, 5, 4, 3, 2, 1};
  EXPECT_EQ(bytes, expected);
  EXPECT_EQ(describe(little), " colour=0x5 count=0xabcdef address=0x102030405060708");
}

TEST(Layout, AWideValueLeavesItsNeighboursAlone) {
  Record<Inner> record;
  record.view().set(Inner::count, 0xffffffff);
  EXPECT_EQ(record.view().get(Inner::colour), 0U);
  EXPECT_EQ(record.view().get(Inner::count), 0xffffffU);
}

TEST(Layout, DescribesTheFieldsThatAreSet) {
  Record<Outer> record;
  record.view().at(Outer::tag)[1] = std::byte{0x7f};
  record.view().at(Outer::inner).set(Inner::count, 16);
  EXPECT_EQ(describe(record.view()), " tag=007f inner.count=0x10");
}

TEST(NamedEnum, NamesOnlyItsValues) {
  EXPECT_EQ(name_of(Colour::green), "green");
  EXPECT_EQ(name_of(Colour{2}), "");
}

}  // namespace
}  // namespace rdmadev
