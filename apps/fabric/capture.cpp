// The capture joins the fabric as its monitor, to which every member sends copies.
#include <poll.h>

#include <csignal>

#include "apps/fabric/commands.hpp"
#include "lib/emu/fabric/member_link.hpp"

namespace operate {
namespace {

using emu::fabric::MemberLink;
using emu::fabric::MirrorTime;

volatile std::sig_atomic_t is_interrupted = 0;

bool has_infiniband_members(const Folder& fabric) {
  for (unsigned place = 0; place < emu::fabric::most_members; ++place) {
    if (fabric.member(place).is_infiniband && fabric.is_occupied(place)) {
      return true;
    }
  }
  return false;
}

// Each member's frames come in a ring of their own, so a batch is put in order of time.
size_t write_batch(MemberLink& monitor, emu::CaptureFile& file, uint64_t most_packets) {
  constexpr size_t longest_batch = 4096;
  std::vector<std::vector<std::byte>> copies;
  for (std::span<const emu::Frame> frames;
       copies.size() < longest_batch && !(frames = monitor.receive()).empty();) {
    for (const emu::Frame frame : frames) {
      copies.emplace_back(frame.begin(), frame.end());
    }
  }
  std::vector<std::pair<uint64_t, emu::Frame>> timed;
  timed.reserve(copies.size());
  for (const emu::Frame copy : copies) {
    timed.emplace_back(rdmadev::load<MirrorTime>(copy.data()), copy.subspan(sizeof(MirrorTime)));
  }
  std::ranges::stable_sort(timed, {}, &std::pair<uint64_t, emu::Frame>::first);
  timed.resize(std::min<uint64_t>(timed.size(), most_packets));
  if (!emu::record_sent_frames(file, timed)) {
    app::fail("the capture ends, since its file cannot be written");
  }
  return timed.size();
}

}  // namespace

uint64_t capture(const Folder& fabric, const std::string& path, uint64_t most_packets) {
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int) { is_interrupted = 1; });
  }
  if (fabric.is_occupied(emu::fabric::monitor_place)) {
    app::fail("another capture of this fabric is running");
  }
  const auto monitor = value_of(MemberLink::join(fabric.path(), false, emu::fabric::monitor_place));
  rdmadev::DeviceArgs acceptance;
  const auto file = value_of(emu::create_capture_file(acceptance, path,
                                                      has_infiniband_members(fabric)
                                                          ? emu::CaptureFormat::infiniband
                                                          : emu::CaptureFormat::ethernet));
  acceptance.accept();
  fmt::print(stderr, "capturing to {}; Ctrl-C ends it\n", path);

  uint64_t count = 0;
  for (bool is_last = false; count < most_packets && !is_last;) {
    is_last = is_interrupted != 0;
    const size_t written = write_batch(*monitor, *file, most_packets - count);
    count += written;
    monitor->follow_port({});
    if (written == 0 && !is_last) {
      pollfd input{monitor->descriptor(), POLLIN};
      poll(&input, 1, 100);
    }
  }
  return count;
}

}  // namespace operate
