// The vendor's file, and what becomes of it.
#include "pmd/qedr/driver/firmware_file.hpp"

#include <gmock/gmock.h>
#include <rdmadev.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "lib/base/endian.hpp"
#include "test/support/result.hpp"

namespace rdmadev::qedr {
namespace {

using test::fails_with;
using testing::AllOf;
using testing::HasSubstr;

class VendorFile : public testing::Test {
 protected:
  enum Section : uint8_t { version, steps, arrays, modes, memory_map, overlays };

  void SetUp() override {
    const char* const folder = std::getenv("RDMADEV_FIRMWARE");
    const auto path =
        std::filesystem::path{folder != nullptr ? folder : "/lib/firmware"} / firmware_name;
    bytes.resize(std::filesystem::file_size(path));
    std::ifstream{path}.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  }
  void TearDown() override { std::filesystem::remove(copy); }

  std::byte* start_of(Section section) {
    return &bytes[4 + load<uint32_t>(&bytes[4 + 8 * section])];
  }
  void set_step(size_t index, uint32_t head, uint32_t argument) {
    store(start_of(steps) + 8 * index, std::array{head, argument});
  }

  std::string error_of_opening() const {
    rdmadev_device* device = nullptr;
    EXPECT_LT(rdmadev_open(("emu_qedr,firmware_file=" + copy).c_str(), &device), 0);
    return rdmadev_error();
  }
  void save() const {
    std::ofstream{copy}.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }

  std::vector<std::byte> bytes;
  std::string copy = testing::TempDir() + "rdmadev_firmware_" + std::to_string(getpid());
};

// The figures come from a separate reading of the file, with Python's struct and zlib.
TEST_F(VendorFile, IsReadWhole) {
  const FirmwareFile file = test::must(FirmwareFile::parse(bytes));
  size_t words = 0;
  for (const FirmwareFile::Step& each : file.steps) {
    const auto* const write = std::get_if<step::Write>(&each);
    words += write != nullptr ? write->words.size() : 0;
  }
  EXPECT_EQ(file.steps.size(), 3544U);
  EXPECT_EQ(words, 356'200U);
  EXPECT_THAT(file.overlays, testing::ElementsAre(testing::SizeIs(40160), testing::SizeIs(19776),
                                                  testing::SizeIs(416), testing::IsEmpty(),
                                                  testing::IsEmpty(), testing::IsEmpty()));
}

TEST_F(VendorFile, OpeningSaysWhichIsNeeded) {
  const auto names_both =
      AllOf(HasSubstr(copy), HasSubstr(firmware_name), HasSubstr("firmware-qlogic"));
  EXPECT_THAT(error_of_opening(), AllOf(names_both, HasSubstr("No such file")));
  start_of(version)[5] = std::byte{42};
  save();
  EXPECT_THAT(error_of_opening(), AllOf(names_both, HasSubstr("it is version 8.42.1")));
  bytes.resize(bytes.size() / 2);
  save();
  EXPECT_THAT(error_of_opening(), AllOf(names_both, HasSubstr("truncated")));
  std::filesystem::resize_file(copy, uint64_t{1} << 36);
  EXPECT_THAT(error_of_opening(), AllOf(names_both, HasSubstr("larger than 16 MiB")));
  std::filesystem::remove(copy);
  std::filesystem::create_directory(copy);
  EXPECT_THAT(error_of_opening(), AllOf(names_both, HasSubstr("directory")));
}

TEST_F(VendorFile, EveryTruncationIsNoticed) {
  for (size_t missing = 1; missing <= bytes.size(); missing += 1 + missing / 2) {
    for (const size_t size : {bytes.size() - missing, missing - 1}) {
      EXPECT_TRUE(
          fails_with(FirmwareFile::parse(std::span{bytes}.first(size)), EINVAL, "truncated"))
          << size;
    }
  }
}

TEST_F(VendorFile, StepsThatReachTooFarAreRefused) {
  constexpr uint32_t last_register = 0x7fffffU << 9;
  const std::tuple<uint32_t, uint32_t, const char*> cases[] = {
      {0x11 | last_register, 2, "past the last register"},
      {0x11, 6U << 20, "more than"},
      {0x21, UINT32_MAX, "an array ends"},
      {0x31, 34984U << 16 | 1, "a value that the driver does not have"},
      {0x71, 0, "no kind of write"},
      {0x02, 0xffffU << 16, "a condition ends"},
      {0xffff0003, 0, "past the program's end"},
      {0x04, UINT32_MAX, "delays"},
      {0x05, 1, "no operation"},
      {0x0f, 0, "no operation"},
  };
  for (const auto& [head, argument, cause] : cases) {
    set_step(1, head, argument);
    const auto parsed = FirmwareFile::parse(bytes);
    EXPECT_TRUE(fails_with(parsed, EINVAL, cause));
    EXPECT_TRUE(fails_with(parsed, EINVAL, "in step 1"));
  }
}

TEST_F(VendorFile, ADamagedCompressedArrayIsNoticed) {
  start_of(arrays)[300'000] ^= std::byte{0x10};
  EXPECT_TRUE(fails_with(FirmwareFile::parse(bytes), EINVAL, "does not unpack"));
}

TEST_F(VendorFile, RandomDamageGivesAnErrorOrStepsInsideTheChip) {
  std::minstd_rand random{1};
  unsigned refused = 0;
  for (unsigned round = 0; round < 100; ++round) {
    std::byte& victim = bytes[random() % (start_of(arrays) - bytes.data())];
    const std::byte before = std::exchange(victim, static_cast<std::byte>(random()));
    const auto parsed = FirmwareFile::parse(bytes);
    refused += parsed ? 0 : 1;
    for (const FirmwareFile::Step& each :
         parsed ? std::span{parsed->steps} : std::span<const FirmwareFile::Step>{}) {
      const auto* const write = std::get_if<step::Write>(&each);
      ASSERT_TRUE(write == nullptr || write->address + 4 * write->words.size() <= 1U << 25);
    }
    victim = before;
  }
  EXPECT_GT(refused, 10U);
}

TEST(ModeCondition, IsReadInPrefixNotation) {
  // (not A and B) or C
  const step::IfMode condition{{1, 2, 0, 3, 4, 5}, 0};
  for (uint32_t modes = 0; modes < 8; ++modes) {
    EXPECT_EQ(condition.holds(modes), (modes & 3) == 2 || modes >= 4) << modes;
  }
}

}  // namespace
}  // namespace rdmadev::qedr
