// Records a link's frames in a pcapng file. DPDK's rte_pcapng takes only the mbufs of Ethernet
// ports.
#include <cstdio>
#include <cstring>

#include "lib/base/bits.hpp"
#include "lib/base/endian.hpp"
#include "lib/base/log.hpp"
#include "lib/emu/link/link.hpp"

namespace rdmadev::emu {
namespace {

constexpr uint16_t linktype_ethernet = 1;
constexpr uint16_t linktype_erf = 197;

// A block has its length at both ends, and an option of code 0 ends its options.
struct SectionBlock {
  uint32_t type = 0x0a0d0d0a;
  uint32_t length = sizeof(SectionBlock);
  uint32_t byte_order = 0x1a2b3c4d;
  uint16_t major_version = 1;
  uint16_t minor_version = 0;
  int32_t section_length[2] = {-1, -1};  // unknown
  uint32_t length_again = sizeof(SectionBlock);
};

struct InterfaceBlock {
  uint32_t type = 1;
  uint32_t length = sizeof(InterfaceBlock);
  uint16_t link_type;
  uint16_t reserved = 0;
  uint32_t snap_length = 0;  // none
  uint16_t resolution_code = 9;
  uint16_t resolution_length = 1;
  uint8_t resolution[4] = {9};  // nanoseconds
  uint32_t end_of_options = 0;
  uint32_t length_again = sizeof(InterfaceBlock);
};

struct PacketBlockHead {
  uint32_t type = 6;
  uint32_t length;
  uint32_t interface = 0;
  uint32_t time_high;
  uint32_t time_low;
  uint32_t captured_length;
  uint32_t original_length;
};

enum class Direction : uint32_t { inbound = 1, outbound = 2 };

struct PacketBlockTail {
  uint16_t flags_code = 2;
  uint16_t flags_length = sizeof(Direction);
  Direction flags;
  uint32_t end_of_options = 0;
  uint32_t length;
};

// Wireshark reads InfiniBand only inside an Endace record.
struct ErfHeader {
  uint64_t time;  // seconds, with 32 bits after the point
  uint8_t type = 21;
  uint8_t flags = 4;  // records vary in length
  Be16 record_length;
  Be16 losses = 0;
  Be16 wire_length;
};

// Our links leave InfiniBand's link CRC out, as they do Ethernet's, but readers expect it.
uint16_t variant_crc(Frame frame) {
  uint16_t crc = 0xffff;
  for (const std::byte byte : frame) {
    crc ^= std::to_integer<uint16_t>(byte);
    for (int bit = 0; bit < 8; ++bit) {
      crc = crc >> 1 ^ (crc & 1 ? 0xd008 : 0);
    }
  }
  return ~crc;
}

}  // namespace

class CaptureFile {
 public:
  CaptureFile(std::FILE* file, std::string path, CaptureFormat format)
      : file_(file), path_(std::move(path)), infiniband_(format == CaptureFormat::infiniband) {
    write(SectionBlock{});
    write(InterfaceBlock{.link_type = infiniband_ ? linktype_erf : linktype_ethernet});
    flush();
  }
  CaptureFile(const CaptureFile&) = delete;
  ~CaptureFile() { std::fclose(file_); }

  void record(Frame frame, Direction direction) {
    const std::lock_guard lock{mutex_};
    const uint64_t now =
        std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count();
    const auto wire_length = static_cast<uint16_t>(frame.size() + (infiniband_ ? 2 : 0));
    const auto length = static_cast<uint16_t>(wire_length + (infiniband_ ? sizeof(ErfHeader) : 0));
    const uint32_t padding = align_up(length, sizeof(uint32_t)) - length;
    const uint32_t block_length =
        sizeof(PacketBlockHead) + length + padding + sizeof(PacketBlockTail);
    write(PacketBlockHead{.length = block_length,
                          .time_high = static_cast<uint32_t>(now >> 32),
                          .time_low = static_cast<uint32_t>(now),
                          .captured_length = length,
                          .original_length = length});
    if (infiniband_) {
      write(ErfHeader{
          .time = now / std::nano::den << 32 | (now % std::nano::den << 32) / std::nano::den,
          .record_length = length,
          .wire_length = wire_length});
    }
    std::fwrite(frame.data(), 1, frame.size(), file_);
    if (infiniband_) {
      write(variant_crc(frame));
    }
    std::fwrite("\0\0\0", 1, padding, file_);
    write(PacketBlockTail{.flags = direction, .length = block_length});
  }

  void flush() {
    const std::lock_guard lock{mutex_};
    if ((std::fflush(file_) != 0 || std::ferror(file_) != 0) && !std::exchange(failed_, true)) {
      log(LogLevel::error, "capture={} is incomplete: {}", path_, std::strerror(errno));
    }
  }

 private:
  template <class T>
  void write(const T& value) {
    std::fwrite(&value, sizeof value, 1, file_);
  }

  std::mutex mutex_;  // a card's engines share the file
  std::FILE* file_;
  std::string path_;
  bool infiniband_;
  bool failed_ = false;
};

namespace {

class CapturingLink final : public LinkFilter {
 public:
  CapturingLink(std::unique_ptr<Link> link, std::shared_ptr<CaptureFile> file, Captured captured)
      : LinkFilter(std::move(link)), file_(std::move(file)), captured_(captured) {}

  std::byte* claim() override { return claimed_ = inner().claim(); }

  void commit(size_t size) override {
    file_->record({claimed_, size}, Direction::outbound);
    inner().commit(size);
  }

  bool flush() override {
    file_->flush();
    return inner().flush();
  }

  std::span<const Frame> receive() override {
    const auto frames = inner().receive();
    if (captured_ == Captured::sent_and_received && !frames.empty()) {
      for (const Frame frame : frames) {
        file_->record(frame, Direction::inbound);
      }
      file_->flush();
    }
    return frames;
  }

 private:
  std::shared_ptr<CaptureFile> file_;
  Captured captured_;
  std::byte* claimed_ = nullptr;
};

}  // namespace

Result<std::shared_ptr<CaptureFile>> create_capture_file(const std::string& path,
                                                         CaptureFormat format) {
  std::FILE* file = std::fopen(path.c_str(), "wbe");
  if (file == nullptr) {
    return fail(errno, "capture={}: cannot create the file: {}", path, std::strerror(errno));
  }
  return std::make_shared<CaptureFile>(file, path, format);
}

std::unique_ptr<Link> add_capture(std::unique_ptr<Link> link, std::shared_ptr<CaptureFile> file,
                                  Captured captured) {
  return std::make_unique<CapturingLink>(std::move(link), std::move(file), captured);
}

}  // namespace rdmadev::emu
