// Records a link's frames in a pcapng file. DPDK's rte_pcapng takes only the mbufs of Ethernet
// ports.
#include "lib/base/bits.hpp"
#include "lib/base/endian.hpp"
#include "lib/emu/link/link.hpp"
#include "lib/emu/output_file.hpp"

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

template <class T>
std::string_view raw_bytes(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace

class CaptureFile {
 public:
  CaptureFile(std::shared_ptr<OutputFile> file, CaptureFormat format)
      : file_(std::move(file)), infiniband_(format == CaptureFormat::infiniband) {}

  void record(Frame frame, Direction direction) {
    record(frame, direction,
           std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count());
  }

  void record(Frame frame, Direction direction, uint64_t now) {
    const auto wire_length = static_cast<uint16_t>(frame.size() + (infiniband_ ? 2 : 0));
    const auto length = static_cast<uint16_t>(wire_length + (infiniband_ ? sizeof(ErfHeader) : 0));
    const uint32_t padding = align_up(length, sizeof(uint32_t)) - length;
    const uint32_t block_length =
        sizeof(PacketBlockHead) + length + padding + sizeof(PacketBlockTail);
    const PacketBlockHead head{.length = block_length,
                               .time_high = static_cast<uint32_t>(now >> 32),
                               .time_low = static_cast<uint32_t>(now),
                               .captured_length = length,
                               .original_length = length};
    const ErfHeader erf{
        .time = now / std::nano::den << 32 | (now % std::nano::den << 32) / std::nano::den,
        .record_length = length,
        .wire_length = wire_length};
    const uint16_t crc = infiniband_ ? variant_crc(frame) : 0;
    const PacketBlockTail tail{.flags = direction, .length = block_length};
    // In one piece, since a card's engines share the file.
    file_->write({raw_bytes(head),
                  infiniband_ ? raw_bytes(erf) : "",
                  {reinterpret_cast<const char*>(frame.data()), frame.size()},
                  infiniband_ ? raw_bytes(crc) : "",
                  {"\0\0\0", padding},
                  raw_bytes(tail)});
  }

  bool flush() { return file_->flush(); }

 private:
  std::shared_ptr<OutputFile> file_;
  bool infiniband_;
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
        record_received(frame);
      }
      file_->flush();
    }
    return frames;
  }

 private:
  // Bundles that were on their way when the capture began are recorded as true frames too.
  void record_received(Frame frame) {
    const auto record = [this](Frame bytes) { file_->record(bytes, Direction::inbound); };
    if (!frame.is_bundle) {
      record(frame);
      return;
    }
    wire::BundleReader bundle{frame};
    wire::Packet packet;
    for (bool found = bundle.read_first(packet); found; found = bundle.read_next(packet)) {
      bundle.each_true_frame(packet, record);
    }
  }

  std::shared_ptr<CaptureFile> file_;
  Captured captured_;
  std::byte* claimed_ = nullptr;
};

}  // namespace

Result<std::shared_ptr<CaptureFile>> create_capture_file(DeviceArgs& args, const std::string& path,
                                                         CaptureFormat format) {
  const InterfaceBlock interface{
      .link_type = format == CaptureFormat::infiniband ? linktype_erf : linktype_ethernet};
  const std::string header = std::string{raw_bytes(SectionBlock{})}.append(raw_bytes(interface));
  return std::make_shared<CaptureFile>(RDMADEV_TRY(OutputFile::open(args, "capture", path, header)),
                                       format);
}

bool record_sent_frames(CaptureFile& file, std::span<const std::pair<uint64_t, Frame>> frames) {
  for (const auto& [time, frame] : frames) {
    file.record(frame, Direction::outbound, time);
  }
  return file.flush();
}

std::unique_ptr<Link> add_capture(std::unique_ptr<Link> link, std::shared_ptr<CaptureFile> file,
                                  Captured captured) {
  return std::make_unique<CapturingLink>(std::move(link), std::move(file), captured);
}

}  // namespace rdmadev::emu
