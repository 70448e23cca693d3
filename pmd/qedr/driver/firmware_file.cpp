#include "pmd/qedr/driver/firmware_file.hpp"

#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>

#include "lib/base/endian.hpp"
#include "pmd/qedr/hw/runtime.hpp"

namespace rdmadev::qedr {
namespace {

using FileBytes = std::span<const std::byte>;

enum class Section : uint8_t { version, steps, arrays, modes, memory_map, overlays, count };
enum class StepKind : uint8_t { read, write, if_mode, if_phase, delay, callback };
enum class WriteSource : uint8_t { immediate, zeros, array, values };
enum class ArrayKind : uint8_t { plain, zipped, pattern };
enum ModeOperator : uint8_t { mode_not, mode_or, mode_and, first_mode };

constexpr uint32_t register_words = 1U << 23;
constexpr size_t max_unzipped_words = 8192;
constexpr size_t max_mode_expression = 64;
// The vendor's file needs an eighth of each, or less.
constexpr size_t max_steps = 1U << 15;
constexpr uint64_t max_words = 5U << 20;
constexpr uint64_t max_delay_us = 1'000'000;

constexpr uint32_t bits_of(uint32_t word, unsigned first, unsigned width) {
  return word >> first & ((1U << width) - 1);
}

Result<FileBytes> part_of(FileBytes bytes, uint64_t offset, uint64_t size, std::string_view what) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    return fail(EINVAL, "it is truncated or damaged: {} ends {} bytes too late", what,
                offset + size - bytes.size());
  }
  return bytes.subspan(offset, size);
}

Result<uint32_t> word_at(FileBytes bytes, uint64_t offset, std::string_view what) {
  return load<uint32_t>(RDMADEV_TRY(part_of(bytes, offset, sizeof(uint32_t), what)).data());
}

// Each half of the file opens with a list of places and sizes, and all ones end that.
Result<std::vector<FileBytes>> read_sections(FileBytes half) {
  constexpr size_t max_sections = 64;
  std::vector<FileBytes> sections;
  for (uint64_t entry = 0; sections.size() < max_sections; entry += sizeof(uint64_t)) {
    const uint32_t offset = RDMADEV_TRY(word_at(half, entry, "its list of sections"));
    const uint32_t size = RDMADEV_TRY(word_at(half, entry + 4, "its list of sections"));
    if (offset == UINT32_MAX) {
      return sections;
    }
    sections.push_back(RDMADEV_TRY(part_of(half, offset, size, "a section")));
  }
  return fail(EINVAL, "it is not a firmware file");
}

class Parser {
 public:
  explicit Parser(std::vector<FileBytes> sections) : sections_(std::move(sections)) {}

  Result<FirmwareFile> parse() {
    if (sections_.size() < static_cast<size_t>(Section::count)) {
      return fail(EINVAL, "it is not a firmware file, or one of a version without overlays");
    }
    RDMADEV_TRY(check_version());
    FirmwareFile file;
    const FileBytes steps = section(Section::steps);
    const size_t count = steps.size() / sizeof(uint64_t);
    if (count == 0 || count > max_steps || steps.size() % sizeof(uint64_t) != 0) {
      return fail(EINVAL, "it is damaged: its program has {} bytes", steps.size());
    }
    for (size_t index = 0; index < count; ++index) {
      const auto [head, argument] = load<std::array<uint32_t, 2>>(&steps[index * sizeof(uint64_t)]);
      auto step = read_step(head, argument, count - index - 1);
      if (!step) {
        return fail(EINVAL, "{}, in step {}", step.error().message, index);
      }
      file.steps.push_back(*std::move(step));
    }
    RDMADEV_TRY(read_overlays(file));
    return file;
  }

 private:
  FileBytes section(Section which) const { return sections_[static_cast<size_t>(which)]; }

  // A fourth number follows, which is not the one in the file's name.
  Result<> check_version() const {
    const auto version = rdmadev::load<std::array<uint8_t, 3>>(
        RDMADEV_TRY(part_of(section(Section::version), 4, 3, "its version")).data());
    if (version != firmware_version) {
      return fail(EINVAL, "it is version {}.{}.{}", version[0], version[1], version[2]);
    }
    return {};
  }

  Result<FirmwareFile::Step> read_step(uint32_t head, uint32_t argument, size_t steps_after) {
    const auto kind = static_cast<StepKind>(bits_of(head, 0, 4));
    const auto dependent = static_cast<uint16_t>(head >> 16);
    if ((kind == StepKind::if_mode || kind == StepKind::if_phase) && dependent > steps_after) {
      return fail(EINVAL, "it is damaged: a condition reaches past the program's end");
    }
    switch (kind) {
      case StepKind::write:
        return read_write(head, argument);
      case StepKind::read:
        if (const auto until = static_cast<step::Read::Until>(bits_of(head, 4, 4));
            until <= step::Read::Until::all_bits) {
          return step::Read{(head >> 9) * 4, until, argument};
        }
        break;
      case StepKind::if_mode:
        return step::IfMode{RDMADEV_TRY(read_expression(argument >> 16)), dependent};
      case StepKind::if_phase:
        return step::IfPhase{static_cast<Phase>(argument), static_cast<uint16_t>(argument >> 16),
                             dependent};
      case StepKind::delay:
        delay_us_ += argument;
        if (delay_us_ > max_delay_us) {
          return fail(EINVAL, "it is damaged: its delays come to more than a second");
        }
        return step::Delay{argument};
      case StepKind::callback:
        if (bits_of(argument, 0, 16) == 0) {
          return step::DmaIsReady{};
        }
        break;
    }
    return fail(EINVAL, "it is damaged: {:#010x} {:#010x} is no operation", head, argument);
  }

  Result<FirmwareFile::Step> read_write(uint32_t head, uint32_t argument) {
    const uint32_t address = (head >> 9) * 4;
    const bool wide = bits_of(head, 8, 1) != 0;
    switch (static_cast<WriteSource>(bits_of(head, 4, 3))) {
      case WriteSource::immediate:
        return step::Write{address, false, {argument}};
      case WriteSource::zeros:
        RDMADEV_TRY(charge(address, argument));
        return step::Clear{address, wide, argument};
      case WriteSource::array:
        return step::Write{address, wide, RDMADEV_TRY(read_array(address, argument))};
      case WriteSource::values: {
        const step::WriteValues values{address, wide, static_cast<uint16_t>(argument >> 16),
                                       static_cast<uint16_t>(argument)};
        if (uint32_t{values.first} + values.count > hw::runtime::slots) {
          return fail(EINVAL, "it is damaged: it names a value that the driver does not have");
        }
        RDMADEV_TRY(charge(address, values.count));
        return values;
      }
    }
    return fail(EINVAL, "it is damaged: {:#010x} is no kind of write", head);
  }

  // Comes before the memory for the words is taken.
  Result<> charge(uint32_t address, uint64_t words) {
    if (address / 4 + words > register_words) {
      return fail(EINVAL, "it is damaged: a write runs past the last register");
    }
    words_ += words;
    if (words_ > max_words) {
      return fail(EINVAL, "it is damaged: it writes more than {} words", max_words);
    }
    return {};
  }

  Result<std::vector<uint32_t>> read_array(uint32_t address, uint64_t index) {
    const FileBytes arrays = section(Section::arrays);
    const uint32_t head = RDMADEV_TRY(word_at(arrays, index * 4, "an array"));
    const auto body = [&](uint64_t size) {
      return part_of(arrays, index * 4 + 4, size, "an array");
    };
    FileBytes bytes;
    uint64_t repeats = 1;
    switch (static_cast<ArrayKind>(bits_of(head, 0, 4))) {
      case ArrayKind::plain:
        bytes = RDMADEV_TRY(body(uint64_t{head >> 4} * 4));
        break;
      case ArrayKind::zipped:
        bytes = RDMADEV_TRY(unzip(RDMADEV_TRY(body(head >> 4))));
        break;
      case ArrayKind::pattern:
        bytes = RDMADEV_TRY(body(uint64_t{bits_of(head, 4, 4)} * 4));
        repeats = head >> 8;
        break;
    }
    const size_t size = bytes.size() / 4;
    if (size * repeats == 0) {
      return fail(EINVAL, "it is damaged: an array is empty, or of no known kind");
    }
    RDMADEV_TRY(charge(address, size * repeats));
    std::vector<uint32_t> words(size * repeats);
    for (size_t at = 0; at < words.size(); at += size) {
      std::memcpy(&words[at], bytes.data(), size * 4);
    }
    return words;
  }

  // The bytes are valid until the next call.
  Result<FileBytes> unzip(FileBytes zipped) {
    // Many steps could name one long stream that gives almost nothing.
    zipped_bytes_ += zipped.size();
    if (zipped_bytes_ > FirmwareFile::max_bytes) {
      return fail(EINVAL, "it is damaged: it unpacks the same arrays again and again");
    }
    isal_inflate_init(inflater_.get());
    inflater_->crc_flag = ISAL_ZLIB;
    // The library does not write to its input.
    inflater_->next_in = reinterpret_cast<uint8_t*>(const_cast<std::byte*>(zipped.data()));
    inflater_->avail_in = zipped.size();
    inflater_->next_out = reinterpret_cast<uint8_t*>(unzipped_.data());
    inflater_->avail_out = unzipped_.size();
    if (isal_inflate_stateless(inflater_.get()) != ISAL_DECOMP_OK ||
        inflater_->total_out % 4 != 0) {
      return fail(EINVAL, "it is damaged: a compressed array does not unpack");
    }
    return FileBytes{unzipped_}.first(inflater_->total_out);
  }

  Result<std::vector<uint8_t>> read_expression(size_t offset) const {
    std::vector<uint8_t> expression;
    for (size_t wanted = 1; wanted != 0;) {
      const auto symbol = load<uint8_t>(
          RDMADEV_TRY(part_of(section(Section::modes), offset++, 1, "a condition")).data());
      if (symbol >= first_mode + 32 || expression.size() == max_mode_expression) {
        return fail(EINVAL, "it is damaged: a condition makes no sense");
      }
      expression.push_back(symbol);
      wanted = symbol >= first_mode ? wanted - 1 : symbol == mode_not ? wanted : wanted + 1;
    }
    return expression;
  }

  Result<> read_overlays(FirmwareFile& file) const {
    for (FileBytes rest = section(Section::overlays); !rest.empty();) {
      const uint32_t head = RDMADEV_TRY(word_at(rest, 0, "an overlay"));
      const FileBytes code = RDMADEV_TRY(part_of(rest, 4, uint64_t{head >> 8} * 4, "an overlay"));
      const size_t processor = bits_of(head, 0, 8);
      if (processor >= file.overlays.size() || !file.overlays[processor].empty() || code.empty()) {
        return fail(EINVAL, "it is damaged: the overlay for processor {} is wrong", processor);
      }
      file.overlays[processor].assign(code.begin(), code.end());
      rest = rest.subspan(4 + code.size());
    }
    return {};
  }

  std::vector<FileBytes> sections_;
  uint64_t words_ = 0;
  uint64_t delay_us_ = 0;
  uint64_t zipped_bytes_ = 0;
  std::unique_ptr<inflate_state> inflater_ = std::make_unique<inflate_state>();
  std::vector<std::byte> unzipped_{max_unzipped_words * 4};
};

Result<std::vector<std::byte>> read_file(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) {
    return fail(error.value(), "{}", error.message());
  }
  // One byte more than the limit is enough for parse() to refuse it.
  std::vector<std::byte> bytes(std::min<uintmax_t>(size, FirmwareFile::max_bytes + 1));
  if (!std::ifstream{path, std::ios::binary}.read(reinterpret_cast<char*>(bytes.data()),
                                                  static_cast<std::streamsize>(bytes.size()))) {
    return fail(EIO, "it cannot be read: {}", std::generic_category().message(errno));
  }
  return bytes;
}

}  // namespace

bool step::IfMode::holds(uint32_t modes) const {
  uint64_t stack = 0;  // a bit for each operand, the nearest lowest
  for (size_t index = expression.size(); index-- > 0;) {
    const uint8_t symbol = expression[index];
    if (symbol >= first_mode) {
      stack = stack << 1 | (modes >> (symbol - first_mode) & 1);
    } else if (symbol == mode_not) {
      stack ^= 1;
    } else {
      stack = symbol == mode_or ? stack >> 1 | (stack & 1) : stack >> 1 & (stack | ~uint64_t{1});
    }
  }
  return (stack & 1) != 0;
}

// The first word says where the second half begins. That half is for debuggers, and only shows
// here whether the file is whole.
Result<FirmwareFile> FirmwareFile::parse(std::span<const std::byte> bytes) {
  if (bytes.size() > max_bytes) {
    return fail(EFBIG, "it is larger than {} MiB", max_bytes >> 20);
  }
  const uint32_t middle = std::max(RDMADEV_TRY(word_at(bytes, 0, "its first word")), 4U);
  const FileBytes program = RDMADEV_TRY(part_of(bytes, 4, middle - 4, "its program"));
  FirmwareFile file = RDMADEV_TRY(Parser{RDMADEV_TRY(read_sections(program))}.parse());
  RDMADEV_TRY(read_sections(bytes.subspan(middle)));
  return file;
}

Result<FirmwareFile> FirmwareFile::load(std::string path) {
  if (path.empty()) {
    const char* const folder = secure_getenv("RDMADEV_FIRMWARE");
    path = fmt::format("{}/{}", folder != nullptr ? folder : "/lib/firmware", firmware_name);
  }
  Result<FirmwareFile> file =
      read_file(path).and_then([](const std::vector<std::byte>& bytes) { return parse(bytes); });
  if (!file) {
    return fail(file.error().code,
                "{}: {}. The card needs {}, from Debian's firmware-qlogic: install that, or name "
                "the file with firmware_file=",
                path, file.error().message, firmware_name);
  }
  return file;
}

}  // namespace rdmadev::qedr
