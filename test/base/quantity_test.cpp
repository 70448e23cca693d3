#include "lib/common/quantity.hpp"

#include <gtest/gtest.h>

namespace rdmadev {
namespace {

TEST(Quantity, IsReadAsPeopleWriteIt) {
  const std::pair<const char*, uint64_t> cases[] = {
      {"0", 0},          {"010", 10},          {"0x1B", 27},
      {"0X10k", 16384},  {"512b", 512},        {"4k", 4096},
      {"4KB", 4096},     {" 4 KiB\r\n", 4096}, {"2\u00a0M", 2 << 20},
      {"1.5g", 3 << 29}, {"4096.0", 4096},     {".5k", 512},
      {"0.1k", 102},     {"3T", 3ULL << 40},   {"18446744073709551615", UINT64_MAX}};
  for (const auto& [text, value] : cases) {
    EXPECT_EQ(parse_quantity(text), value) << text;
  }
}

TEST(Quantity, AnythingElseIsRefused) {
  for (const char* text : {"",          "k",     "0x",     "-1",        "-0.0",
                           "-1.5k",     "+1",    "1.5",    "1e3",       "1,000",
                           "4 4",       "4kk",   "4ib",    "4q",        "nan",
                           "inf.",      "1.2.3", "0x1.8k", "16777216T", "18446744073709551616",
                           "9999999.5T"}) {
    EXPECT_EQ(parse_quantity(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace rdmadev
