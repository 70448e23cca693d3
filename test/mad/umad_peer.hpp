// Linux's MAD layer, with its own RMPP, as libibumad reaches it.
#pragma once

#include <arpa/inet.h>
#include <infiniband/umad.h>

#include <optional>
#include <system_error>

#include "test/mad/messages.hpp"

namespace rdmadev::test {

class UmadPeer {
 public:
  // On Ethernet it sends from the GID at that index.
  UmadPeer(const char* device, uint8_t gid_index, const rdmadev_path& to)
      : port_(checked(umad_open_port(device, 1))), gid_index_(gid_index), to_(to) {}
  UmadPeer(const UmadPeer&) = delete;
  ~UmadPeer() { umad_close_port(port_); }

  // It then sends in that class, and serves Get and Send.
  void join(uint8_t mgmt_class) {
    std::array<long, 16 / sizeof(long)> methods{1 << get | 1 << send_only};
    std::array<uint8_t, 3> oui{test_oui >> 16, test_oui >> 8 & 0xff, test_oui & 0xff};
    agent_ = checked(mgmt_class == vendor_class
                         ? umad_register_oui(port_, mgmt_class, 1, oui.data(), methods.data())
                         : umad_register(port_, mgmt_class, 1, 1, methods.data()));
  }

  void send(const Bytes& bytes, int timeout_ms, int retries) {
    constexpr int qp1_qkey = static_cast<int>(0x80010000);
    void* const packet = buffer_.data();
    std::fill_n(buffer_.begin(), umad_size(), 0);
    umad_set_addr(packet, to_.dlid, 1, 0, qp1_qkey);
    if (to_.dlid == 0) {
      ib_mad_addr_t& address = *umad_get_mad_addr(packet);
      address.grh_present = 1;
      address.gid_index = gid_index_;
      address.hop_limit = 64;
      std::memcpy(address.gid, to_.dgid.raw, sizeof address.gid);
    }
    std::memcpy(umad_get_mad(packet), bytes.data(), bytes.size());
    checked(umad_send(port_, agent_, packet, static_cast<int>(bytes.size()), timeout_ms, retries));
  }

  // It leaves out the reports of sends that timed out.
  std::optional<Bytes> receive() {
    int length = largest;
    if (umad_poll(port_, 0) != 0) {
      return std::nullopt;
    }
    checked(umad_recv(port_, buffer_.data(), &length, 0));
    const auto* const mad = static_cast<const uint8_t*>(umad_get_mad(buffer_.data()));
    return umad_status(buffer_.data()) == 0 ? std::optional{Bytes(mad, mad + length)}
                                            : std::nullopt;
  }

 private:
  static constexpr int largest = 5 << 20;

  static int checked(int result) {
    if (result < 0) {
      throw std::system_error(errno, std::generic_category(), "libibumad");
    }
    return result;
  }

  int port_;
  int agent_ = -1;
  uint8_t gid_index_;
  rdmadev_path to_;
  Bytes buffer_ = Bytes(umad_size() + largest);
};

}  // namespace rdmadev::test
