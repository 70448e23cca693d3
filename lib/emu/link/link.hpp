// What carries a port's frames. A "true frame" is a packet as on the wire, with its ICRC. A
// "bundle" holds several packets behind one set of network headers, and has no ICRC.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/base/clock.hpp"
#include "lib/base/device_args.hpp"
#include "lib/base/result.hpp"
#include "lib/emu/engines.hpp"
#include "lib/wire/address.hpp"
#include "lib/wire/bundle.hpp"

namespace rdmadev::emu {

// What a link receives: a true frame, or on a link with offloads also a bundle of packets.
struct Frame : std::span<const std::byte> {
  using span::span;
  Frame(span bytes, bool holds_bundle = false) : span(bytes), is_bundle(holds_bundle) {}

  // How many true frames it stands for, and their size in all.
  size_t wire_packets() const {
    return is_bundle ? load<wire::BundleHeader>(data()).wire_packets : 1;
  }
  size_t wire_bytes() const {
    return is_bundle ? load<wire::BundleHeader>(data()).wire_bytes : size();
  }

  bool is_bundle = false;
};

inline constexpr size_t max_frame_size = 9280;
inline constexpr size_t frame_overhead = 18;  // beyond the MTU: an Ethernet header with a VLAN tag
inline constexpr size_t link_burst = 32;
// A link hands frames over after this many bytes, so that the peer starts on a long burst early.
inline constexpr size_t link_burst_bytes = 32 << 10;

// Like InfiniBand's head-of-queue lifetime: past this a full link loses frames, so that the
// transport's own timeouts can report a peer that has stopped reading.
inline constexpr Duration longest_wait_for_room = std::chrono::seconds{2};

struct Destination {
  uint64_t address : 48 = 0;  // a MAC, or on InfiniBand a LID
  bool is_datagram : 1 = false;

  bool operator==(const Destination&) const = default;
};

constexpr wire::Mac mac_numbered(uint64_t number) {
  wire::Mac mac{};
  for (auto byte = mac.rbegin(); byte != mac.rend(); ++byte, number >>= 8) {
    *byte = static_cast<uint8_t>(number);
  }
  return mac;
}

// The first few that a port has. Unused entries are zero.
struct PortAddresses {
  std::array<uint64_t, 4> macs;
  std::array<wire::Gid, 4> gids;
  uint16_t lid;
  uint8_t lmc;

  bool operator==(const PortAddresses&) const = default;
};

struct PortStatus {
  PortAddresses addresses;
  uint64_t retries;
  uint64_t errors;
};

class Link {
 public:
  virtual ~Link() = default;

  // For a link with several receivers, each with room of its own: where the next frames go.
  virtual void aim(Destination /*destination*/) {}
  // Room for one frame of any size, or null while the link is full. Without a commit(), nothing is
  // sent.
  virtual std::byte* claim() = 0;
  // Claims one more frame behind `claimed` uncommitted ones, of which the last has `size` bytes.
  // Null if the link cannot. Fewer than a burst may be claimed, and they are committed in order.
  virtual std::byte* claim_ahead(size_t /*claimed*/, size_t /*size*/) { return nullptr; }
  virtual void commit(size_t size) = 0;

  // A link on which nothing can see or damage frames has offloads: it carries bundles
  // (lib/wire/bundle.hpp), once both of its ends have allowed them. No filter passes these calls
  // on unless it leaves the frames alone, so each filter gets true frames from the moment it is
  // added.
  virtual void allow_offloads(bool /*allowed*/) {}
  // After claim(): 0, or the size of the bundle that may take the frame's place, which is at least
  // max_frame_size.
  virtual size_t bundle_room() { return 0; }
  virtual void commit_bundle(size_t /*size*/) {}

  // Hands committed frames over, and says whether any are left for a later call.
  virtual bool flush() = 0;
  // The same for frames that are in no hurry. On a link where that costs less, a busy peer sees
  // them only with the next flush(), or else after some microseconds.
  virtual bool flush_quietly() { return flush(); }

  // At most a burst, valid until the next call.
  virtual std::span<const Frame> receive() = 0;

  virtual bool carrier() { return true; }
  // Takes the carrier from the far end, or gives it back, on a link that can.
  virtual void set_signal(bool /*on*/) {}
  // Readable when there is input, or -1. Ask again before each sleep.
  virtual int descriptor() const { return -1; }
  // Turns off and on again the wake-ups that descriptor() has asked for, on a link that can do so
  // without a system call. False if input has come that will cause none.
  virtual bool set_wakeups(bool /*on*/) { return true; }
  // How long its owner may sleep, if no descriptor would wake it.
  virtual std::optional<Duration> poll_interval() const { return std::nullopt; }
  // Called whenever an address has changed, and as often as carrier().
  virtual void follow_port(const PortStatus& /*port*/) {}
};

// One for each engine.
using Links = std::vector<std::unique_ptr<Link>>;
// Makes each receive the frames for its engine's QPs, and the first all that is not RoCEv2.
Links steer(Links queues, Engines engines);

// Receives what it sends.
std::unique_ptr<Link> make_loopback_link();

struct CableEnd {
  std::unique_ptr<Link> link;
  unsigned side;
};
// The two ends may be driven by different threads.
Result<CableEnd> plug_cable(const std::string& name);

// Its members may be in any processes of one user. By default it takes the first free place.
Result<CableEnd> join_fabric(const std::string& folder, bool is_infiniband,
                             std::optional<unsigned> wanted_end);

// Works on a duplicate of the descriptor.
Result<std::unique_ptr<Link>> open_socket_link(int descriptor);

struct EthdevLinks {
  Links queues;
  std::optional<wire::Mac> mac;
  uint32_t mtu;
};
inline bool port_needs_eal(std::string_view devargs) { return !devargs.starts_with("net_memif"); }

// These take the value of port=. The first passes a memif on to the second.
Result<EthdevLinks> open_ethdev_links(const std::string& devargs, uint16_t queues);
Result<EthdevLinks> open_memif_links(const std::string& devargs, uint16_t queues);

// The probability of each, for every frame sent.
struct Faults {
  double drop = 0;
  double duplicate = 0;
  double reorder = 0;
  double corrupt = 0;
  uint64_t seed = 1;
  Duration delay{};  // of every frame
  // Ethernet's own check turns damage into loss, where no ICRC is there to be tested.
  bool has_ethernet_check = false;

  bool any() const {
    return drop > 0 || duplicate > 0 || reorder > 0 || corrupt > 0 || delay > Duration{};
  }
};
std::unique_ptr<Link> add_faults(std::unique_ptr<Link> link, const Faults& faults);
// Has no carrier, and passes nothing either way.
std::unique_ptr<Link> unplug(std::unique_ptr<Link> link);

class CaptureFile;
enum class CaptureFormat : uint8_t { ethernet, infiniband };
enum class Captured : uint8_t { sent, sent_and_received };
Result<std::shared_ptr<CaptureFile>> create_capture_file(DeviceArgs& args, const std::string& path,
                                                         CaptureFormat format);
std::unique_ptr<Link> add_capture(std::unique_ptr<Link> link, std::shared_ptr<CaptureFile> file,
                                  Captured captured);
// For frames that were sent at other times, which count nanoseconds of the system clock. False if
// the file cannot be written.
bool record_sent_frames(CaptureFile& file, std::span<const std::pair<uint64_t, Frame>> frames);

// Base for a link that adds something to another.
class LinkFilter : public Link {
 public:
  explicit LinkFilter(std::unique_ptr<Link> inner) : inner_(std::move(inner)) {}

  void aim(Destination destination) override { inner_->aim(destination); }
  std::span<const Frame> receive() override { return inner_->receive(); }
  bool carrier() override { return inner_->carrier(); }
  int descriptor() const override { return inner_->descriptor(); }
  bool set_wakeups(bool on) override { return inner_->set_wakeups(on); }
  std::optional<Duration> poll_interval() const override { return inner_->poll_interval(); }
  void follow_port(const PortStatus& port) override { inner_->follow_port(port); }

  // Leaves only the destructor.
  std::unique_ptr<Link> take_inner() { return std::move(inner_); }

 protected:
  Link& inner() const { return *inner_; }

 private:
  std::unique_ptr<Link> inner_;
};

inline void remove_filters(std::unique_ptr<Link>& link) {
  while (auto* filter = dynamic_cast<LinkFilter*>(link.get())) {
    link = filter->take_inner();
  }
}

}  // namespace rdmadev::emu
