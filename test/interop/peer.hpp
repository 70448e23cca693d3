// One end of a conversation, on our API or on libibverbs. Opcodes, flags and statuses have the same
// numbers in both, so they go by our names here. A call that fails throws.
#pragma once

#include <rdmadev.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace interop {

inline constexpr uint32_t queue_depth = 64;
inline constexpr uint32_t reads_in_flight = 4;
inline constexpr uint32_t datagram_key = 0x1234'5678;
inline constexpr uint32_t remote_rights =
    RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_ATOMIC;
inline constexpr uint32_t region_rights =
    remote_rights | RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_MW_BIND;

struct Connection {
  rdmadev_gid own_gid;
  rdmadev_gid peer_gid;
  uint32_t peer_qp;
  uint32_t mtu;
  uint32_t first_psn;
  uint8_t timeout;
  uint8_t retries;
};

// With the bytes as its one segment, or with none if they are empty.
struct Request {
  rdmadev_wr_opcode opcode;
  std::span<uint8_t> bytes;
  uint64_t remote_address;
  uint32_t rkey;
  uint32_t immediate;  // or the key to invalidate
  uint64_t compare_add;
  uint64_t swap;
  bool is_signalled = true;  // Linux's end signals every request
};

// The ways to lend memory under a key that can be taken back. libibverbs has only the first two.
enum class Loan : uint8_t { window_type_1, window_type_2, fast_region };

// A QP with its own domain and CQ, and one region over the memory that it was made with.
class Peer {
 public:
  virtual ~Peer() = default;

  virtual uint32_t qp_number() const = 0;
  virtual uint32_t rkey() const = 0;
  virtual void connect(const Connection& connection) = 0;

  virtual void post(const Request& request) = 0;
  virtual void post_receive(std::span<uint8_t> bytes) = 0;
  // Posts the request that binds or registers, and returns the new key.
  virtual uint32_t lend(Loan kind, std::span<uint8_t> bytes, uint32_t rights) = 0;
  virtual std::optional<rdmadev_wc> poll() = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual bool has_windows() const { return true; }
  virtual std::unique_ptr<Peer> make_peer(rdmadev_qp_type type, std::span<uint8_t> memory) = 0;
};

// Our driver has no ARP, so it is told the peer's MAC address.
std::unique_ptr<Device> open_our_device(const std::string& spec, const std::string& peer_mac);
std::unique_ptr<Device> open_linux_device(const std::string& name);

struct Testbed {
  std::unique_ptr<Device> ours;
  std::unique_ptr<Device> linux_device;
  bool linux_is_rxe = false;
  bool lossy = false;
};

Testbed& testbed();

// Ours is the guest's first HCA, and Linux has the second.
inline constexpr const char* our_ipv4 = "192.0.2.1";
inline constexpr const char* our_ipv6 = "2001:db8::1";
inline constexpr const char* linux_ipv4 = "192.0.2.2";
inline constexpr const char* linux_ipv6 = "2001:db8::2";

}  // namespace interop
