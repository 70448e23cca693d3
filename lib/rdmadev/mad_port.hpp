// What a poll-mode driver implements for management datagrams.
#pragma once

#include <rdmadev_mad.h>

#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

using MadBytes = std::array<std::byte, RDMADEV_MAD_SIZE>;

// Memory inside a range that MadChannel::attach() gave this key.
struct MadBuffer {
  std::byte* data = nullptr;
  uint32_t key = 0;
};

// The header is copied. The payload, if any, is the rest of the 256 bytes and is sent in place.
struct OutgoingMad {
  std::span<const std::byte> header;
  MadBuffer payload;
};

struct IncomingMad {
  std::byte* buffer;
  bool valid;  // otherwise the buffer is only being given back
  bool on_qp0;
  rdmadev_mad_address source;  // with a dmac only if the device tells it
};

// Carries a port's MADs: on QP0 and QP1, or on whatever stands in for them. One thread at a time
// uses it, and destroys it, without the device's lock.
class MadChannel {
 public:
  struct Geometry {
    uint32_t buffer_size;          // a multiple of 8
    uint32_t mad_offset;           // of a MAD in the buffer that received it
    uint32_t receive_depth;        // of QP1
    bool needs_hugepages = false;  // attach() takes no other memory
  };

  // Takes all buffers back from the device, and detaches all memory.
  virtual ~MadChannel() = default;

  virtual Geometry geometry() const = 0;
  // As the subnet knows the port, and directed routes name it.
  virtual uint32_t port_number() const { return 1; }
  virtual Result<uint32_t> attach(std::span<std::byte> memory) = 0;
  // These two do not wait for the firmware. Repeat the call, with the same argument, until it gives
  // a result.
  virtual std::optional<Result<uint32_t>> try_attach(std::span<std::byte> memory) {
    return attach(memory);
  }
  // On failure the device may still use the memory.
  virtual std::optional<Result<>> try_detach(uint32_t key) = 0;

  virtual size_t buffers_wanted() const = 0;
  virtual void supply(std::span<const MadBuffer> buffers) = 0;
  virtual size_t receive(std::span<IncomingMad> mads) = 0;

  // Returns how many it had room for. A qp_num of 0 sends from and to QP0. The dmac is filled in.
  virtual Result<size_t> send(const rdmadev_mad_address& to, std::span<const OutgoingMad> mads) = 0;
  // Polls for send completions. Returns how many MADs in all, oldest first, have been sent.
  virtual uint64_t reap_sent() = 0;

  // Lets the firmware answer the MAD in place, one at a time. The bytes outlive the channel.
  virtual Result<> start_relay(MadBytes& mad, const rdmadev_mad_address& source) = 0;
  virtual std::optional<Result<>> poll_relay() = 0;
};

// The device's lock is held, unless a function says otherwise.
class MadPort {
 public:
  virtual ~MadPort() = default;

  // Called without the lock. A family with real QP0 and QP1 returns open_qp_channel().
  virtual Result<std::unique_ptr<MadChannel>> open_channel() = 0;

  // The rest is called only on InfiniBand.
  virtual Result<rdmadev_subnet_info> query_subnet() = 0;
  virtual Result<std::vector<uint16_t>> query_pkeys() = 0;
  virtual Result<> change_capabilities(uint32_t set, uint32_t clear) = 0;
  // MAD_IFC, with key checks. The job writes the firmware's answer over the request.
  virtual Result<std::unique_ptr<Job>> start_relay(MadBytes& mad,
                                                   const rdmadev_mad_address& source) = 0;

  // The driver increments it on each port event, which invalidates cached GIDs, LIDs and P_Keys.
  std::atomic<uint32_t> changes = 0;
};

// After the subnet's prefix, this makes a GID that reaches the subnet administrator wherever it is.
inline constexpr uint64_t sa_well_known_guid = 0x0200'0000'0000'0002;

// From the 40 bytes before a received MAD. False if they name none of the port's GIDs.
bool read_return_path(const std::byte* network_header,
                      std::span<const std::array<uint8_t, 16>> own_gids, bool ethernet,
                      rdmadev_path& path);

// The QP types that open_qp_channel() creates. They go through Hca::start_create_qp() and the
// states INIT, RTR and RTS as a UD QP does, and are posted to and polled as one, except that:
// - a request has at most two elements, and its ah may be destroyed as soon as it is posted;
// - a request's `reserved` holds the P_Key index, and the LID's path bits from path_bits_shift;
// - a receive completion's imm_data holds the P_Key index, or the P_Key with pkey_is_value.
namespace special_qp {
inline constexpr uint32_t smi = 0x100;
inline constexpr uint32_t gsi = 0x101;
// Only sends, as QP1 but with its own P_Key.
inline constexpr uint32_t gsi_sender = 0x102;

inline constexpr unsigned path_bits_shift = 16;
inline constexpr uint32_t pkey_is_value = 1U << 16;
}  // namespace special_qp

struct QpChannelOptions {
  bool has_qp0 = false;
  // QP1 ignores a request's P_Key index, so each index but 0 needs a gsi_sender.
  bool sender_for_each_pkey = false;
  // Index 0 needs one too.
  bool qp1_only_receives = false;
  uint32_t port_number = 1;
};

Result<std::unique_ptr<MadChannel>> open_qp_channel(Device& device, QpChannelOptions options);

}  // namespace rdmadev
