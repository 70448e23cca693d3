// MADs for the tests, written and read without the library's layouts.
#pragma once

#include <rdmadev_mad.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace rdmadev::test {

using Bytes = std::vector<uint8_t>;

inline constexpr uint8_t subnet_class = 0x01, sa_class = 0x03, performance_class = 0x04,
                         device_class = 0x06, plain_class = 0x0b, vendor_class = 0x33,
                         directed_class = 0x81;
inline constexpr uint8_t get = 1, set = 2, send_only = 3, get_response = 0x81;
inline constexpr uint32_t test_oui = 0x123456;

// A field's first byte, and its size.
struct Place {
  size_t offset;
  size_t size;
};
namespace at {
inline constexpr Place base_version{0, 1}, mgmt_class{1, 1}, class_version{2, 1}, method{3, 1},
    status{4, 2}, hop_pointer{6, 1}, hop_count{7, 1}, transaction{8, 8}, low_transaction{12, 4},
    attribute{16, 2}, modifier{20, 4}, rmpp_version{24, 1}, rmpp_type{25, 1}, rmpp_flags{26, 1},
    rmpp_status{27, 1}, segment{28, 4}, length{32, 4}, window{32, 4}, oui{37, 3};
}

inline void put(Bytes& bytes, Place place, uint64_t value) {
  for (size_t index = place.size; index-- > 0; value >>= 8) {
    bytes.at(place.offset + index) = static_cast<uint8_t>(value);
  }
}

inline uint64_t field(const Bytes& bytes, Place place) {
  uint64_t value = 0;
  for (size_t index = 0; index < place.size; ++index) {
    value = value << 8 | bytes.at(place.offset + index);
  }
  return value;
}

inline Bytes with(Bytes bytes, Place place, uint64_t value) {
  put(bytes, place, value);
  return bytes;
}

// The class's header, and data that depends on the transaction and never repeats.
inline Bytes message(uint8_t mgmt_class, uint8_t method, uint64_t transaction, size_t size = 0) {
  const size_t header = rdmadev_mad_header_size(mgmt_class);
  Bytes bytes(header + size + sizeof(uint64_t));
  put(bytes, at::base_version, 1);
  put(bytes, at::mgmt_class, mgmt_class);
  put(bytes, at::class_version, 1);
  put(bytes, at::method, method);
  put(bytes, at::transaction, transaction);
  if (mgmt_class == vendor_class) {
    put(bytes, at::oui, test_oui);
  }
  uint64_t word = transaction & UINT32_MAX;
  for (uint8_t *next = &bytes[header], *end = next + size; next < end; next += sizeof word) {
    word = word * 6364136223846793005 + 1442695040888963407;
    std::memcpy(next, &word, sizeof word);
  }
  bytes.resize(header + size);
  return bytes;
}

enum RmppPacket : uint8_t { rmpp_data = 1, rmpp_ack, rmpp_stop, rmpp_abort };

// It travels against `mad`.
inline Bytes control(const Bytes& mad, uint8_t type, uint8_t status = 0) {
  Bytes bytes(mad.begin(), mad.begin() + rdmadev_mad_header_size(mad.at(1)));
  bytes.resize(RDMADEV_MAD_SIZE);
  put(bytes, at::method, field(mad, at::method) ^ 0x80);
  put(bytes, at::rmpp_version, 1);
  put(bytes, at::rmpp_type, type);
  put(bytes, at::rmpp_flags, 1);
  put(bytes, at::rmpp_status, status);
  return with(with(bytes, at::segment, 0), at::length, 0);
}

inline Bytes ack(const Bytes& mad, uint64_t segment, uint64_t window_last) {
  return with(with(control(mad, rmpp_ack), at::segment, segment), at::window, window_last);
}

// Segment `number` of a message, counting from 1.
inline Bytes segment(const Bytes& whole, size_t number) {
  const size_t header = rdmadev_mad_header_size(whole.at(1));
  const size_t each = RDMADEV_MAD_SIZE - header;
  const size_t count = std::max<size_t>((whole.size() - header + each - 1) / each, 1);
  const size_t padding = header + count * each - whole.size();
  Bytes bytes = with(control(whole, rmpp_data), at::method, field(whole, at::method));
  std::copy_n(whole.data() + header + (number - 1) * each, each - (number == count ? padding : 0),
              &bytes[header]);
  put(bytes, at::rmpp_flags, 1 | (number == 1 ? 2 : 0) | (number == count ? 4 : 0));
  put(bytes, at::segment, number);
  put(bytes, at::length, number == count ? 220 - padding : number == 1 ? 220 * count - padding : 0);
  return bytes;
}

// Whether the two are alike after their class's header.
inline bool same_data(const Bytes& a, const Bytes& b) {
  const size_t header = rdmadev_mad_header_size(a.at(1));
  return a.size() == b.size() &&
         std::memcmp(a.data() + header, b.data() + header, a.size() - header) == 0;
}

inline Bytes bytes_of(const rdmadev_mad_message* received) {
  Bytes bytes(rdmadev_mad_length(received));
  bytes.resize(rdmadev_mad_read(received, 0, bytes.data(), bytes.size()));
  return bytes;
}

inline rdmadev_mad_agent_attr serving(uint8_t mgmt_class, std::initializer_list<uint8_t> methods,
                                      uint32_t flags = 0) {
  rdmadev_mad_agent_attr attr{.size = sizeof attr,
                              .flags = flags,
                              .oui = mgmt_class == vendor_class ? test_oui : 0,
                              .mgmt_class = mgmt_class,
                              .class_version = 1};
  for (const uint8_t method : methods) {
    attr.method_mask[method / 64] |= uint64_t{1} << method % 64;
  }
  return attr;
}

}  // namespace rdmadev::test
