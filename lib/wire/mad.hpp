// Management datagrams: their common header, and the headers of RMPP, SMPs and the SA.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::wire {

inline constexpr size_t mad_size = 256;
inline constexpr uint8_t mad_base_version = 1;

namespace mad_class {
inline constexpr uint8_t subnet = 0x01;
inline constexpr uint8_t subnet_admin = 0x03;
inline constexpr uint8_t performance = 0x04;
inline constexpr uint8_t baseboard = 0x05;
inline constexpr uint8_t device_management = 0x06;
inline constexpr uint8_t connection = 0x07;
inline constexpr uint8_t first_vendor = 0x09;
inline constexpr uint8_t device_admin = 0x10;
inline constexpr uint8_t boot_information = 0x12;
inline constexpr uint8_t congestion_control = 0x21;
inline constexpr uint8_t subnet_directed = 0x81;

constexpr bool is_subnet(uint8_t value) { return value == subnet || value == subnet_directed; }
constexpr bool has_oui(uint8_t value) { return value >= 0x30 && value <= 0x4f; }

constexpr size_t header_size(uint8_t value) {
  if (value == device_management || value == device_admin || value == boot_information) {
    return 64;
  }
  return value == subnet_admin ? 56 : has_oui(value) ? 40 : 24;
}
constexpr bool has_rmpp(uint8_t value) { return header_size(value) > 24; }
}  // namespace mad_class

namespace mad_method {
inline constexpr uint8_t get = 0x01;
inline constexpr uint8_t set = 0x02;
inline constexpr uint8_t send = 0x03;
inline constexpr uint8_t trap = 0x05;
inline constexpr uint8_t trap_repress = 0x07;
inline constexpr uint8_t get_table = 0x12;
inline constexpr uint8_t response = 0x80;  // a bit
inline constexpr uint8_t get_response = get | response;
}  // namespace mad_method

namespace mad_status {
inline constexpr uint16_t bad_version = 1 << 2;
inline constexpr uint16_t unsupported_method = 2 << 2;
inline constexpr uint16_t unsupported_attribute = 3 << 2;  // with that method
inline constexpr uint16_t invalid_value = 7 << 2;
inline constexpr uint16_t returning = 0x8000;  // a directed SMP's direction
inline constexpr uint16_t sa_no_records = 3 << 8;
inline constexpr uint16_t sa_invalid_gid = 5 << 8;
}  // namespace mad_status

RDMADEV_LAYOUT(MadHeader, 320,
  (Bits, base_version, 0, 8)
  (Bits, mgmt_class, 8, 8)
  (Bits, class_version, 16, 8)
  (Bits, method, 24, 8)
  (Bits, status, 32, 16)
  (Bits64, transaction, 64)
  (Bits, attribute, 128, 16)
  (Bits, modifier, 160, 32)
  // Only in classes with RMPP.
  (Bits, rmpp_version, 192, 8)
  (Bits, rmpp_type, 200, 8)
  (Bits, rmpp_response_time, 208, 5)
  (Bits, rmpp_last, 213, 1)
  (Bits, rmpp_first, 214, 1)
  (Bits, rmpp_active, 215, 1)
  (Bits, rmpp_status, 216, 8)
  (Bits, segment, 224, 32)
  (Bits, length_or_window, 256, 32)
  // Only in vendor classes with an OUI.
  (Bits, oui, 296, 24));

RDMADEV_LAYOUT(Smp, 2048,
  (Bits, returning, 32, 1)
  (Bits, hop_pointer, 48, 8)
  (Bits, hop_count, 56, 8)
  (Bits64, m_key, 192)
  (Bits, directed_slid, 256, 16)
  (Bits, directed_dlid, 272, 16)
  (Bytes, data, 512, 512)
  (Bits, initial_path, 1024, 8)
  (Bits, return_path, 1536, 8));

RDMADEV_LAYOUT(SaHeader, 2048,
  (Bits, record_words, 352, 16)  // of 8 bytes
  (Bits64, component_mask, 384)
  (Bytes, data, 448, 1600));

RDMADEV_NAMED_ENUM(RmppType, uint8_t, (data, 1) (ack, 2) (stop, 3) (abort, 4));

RDMADEV_NAMED_ENUM(RmppStatus, uint8_t,
  (normal, 0) (resources_exhausted, 1) (total_time_too_long, 118) (inconsistent_length, 119)
  (inconsistent_first, 120) (bad_type, 121) (window_too_small, 122) (segment_too_big, 123)
  (illegal_status, 124) (unsupported_version, 125) (too_many_retries, 126) (unspecified, 127));

inline constexpr uint8_t rmpp_version = 1;
inline constexpr uint8_t rmpp_no_response_time = 0x1f;
inline constexpr size_t rmpp_header_offset = 24;
inline constexpr size_t rmpp_header_end = 36;
inline constexpr uint8_t sa_class_version = 2;

inline bool is_response(ConstView<MadHeader> mad) {
  const uint32_t method = mad.get(MadHeader::method);
  return (method & mad_method::response) != 0 || method == mad_method::trap_repress ||
         (mad.get(MadHeader::mgmt_class) == mad_class::baseboard &&
          (mad.get(MadHeader::modifier) & 1) != 0);
}

}  // namespace rdmadev::wire
