// The connection manager's messages, which follow a MAD's common header.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::wire {

inline constexpr uint8_t cm_class_version = 2;
inline constexpr size_t cm_message_offset = 24;

RDMADEV_NAMED_ENUM(CmAttribute, uint16_t,
  (req, 0x10) (mra, 0x11) (rej, 0x12) (rep, 0x13) (rtu, 0x14) (dreq, 0x15) (drep, 0x16)
  (sidr_req, 0x17) (sidr_rep, 0x18));

// What an MRA or a REJ answers.
RDMADEV_NAMED_ENUM(CmAnswered, uint8_t, (req, 0) (rep, 1) (other, 2));

RDMADEV_NAMED_ENUM(CmReason, uint16_t,
  (no_qp, 1) (timeout, 4) (invalid_comm_id, 6) (invalid_service_id, 8) (invalid_transport_type, 9)
  (stale_connection, 10) (invalid_mtu, 26) (consumer, 28));

RDMADEV_NAMED_ENUM(SidrStatus, uint8_t, (valid, 0) (unsupported, 1) (rejected, 2));

inline constexpr uint8_t cm_transport_rc = 0;

// "Local" is the sender. A timeout is 4.096 us * 2^n, and an MTU 128 * 2^n bytes.
RDMADEV_LAYOUT(CmReq, 1856,
  (Bits, local_comm_id, 0, 32)
  (Bits64, service_id, 64)
  (Bits64, local_ca_guid, 128)
  (Bits, local_qpn, 256, 24)
  (Bits, responder_resources, 280, 8)
  (Bits, initiator_depth, 312, 8)
  (Bits, remote_response_timeout, 344, 5)
  (Bits, transport_type, 349, 2)
  (Bits, flow_control, 351, 1)
  (Bits, starting_psn, 352, 24)
  (Bits, local_response_timeout, 376, 5)
  (Bits, retry_count, 381, 3)
  (Bits, pkey, 384, 16)
  (Bits, mtu, 400, 4)
  (Bits, rnr_retry_count, 405, 3)
  (Bits, max_retries, 408, 4)
  (Bits, srq, 412, 1)
  (Bits, local_lid, 416, 16)
  (Bits, remote_lid, 432, 16)
  (Bytes, local_gid, 448, 128)
  (Bytes, remote_gid, 576, 128)
  (Bits, flow_label, 704, 20)
  (Bits, rate, 730, 6)
  (Bits, traffic_class, 736, 8)
  (Bits, hop_limit, 744, 8)
  (Bits, sl, 752, 4)
  (Bits, subnet_local, 756, 1)
  (Bits, ack_timeout, 760, 5)
  (Bytes, private_data, 1120, 736));

// How MRA, REJ, REP, RTU, DREQ and DREP begin.
RDMADEV_LAYOUT(CmIds, 64,
  (Bits, local_comm_id, 0, 32)
  (Bits, remote_comm_id, 32, 32));

RDMADEV_LAYOUT(CmMra, 1856,
  (Bits, answered, 64, 2)
  (Bits, service_timeout, 72, 5));

RDMADEV_LAYOUT(CmRej, 1856,
  (Bits, answered, 64, 2)
  (Bits, info_length, 72, 7)
  (Bits, reason, 80, 16)
  (Bits64, timed_out_guid, 96)  // the reason decides which of these two is there
  (Bits, supported_mtu, 96, 4)
  (Bytes, private_data, 672, 1184));

RDMADEV_LAYOUT(CmRep, 1856,
  (Bits, local_qpn, 96, 24)
  (Bits, starting_psn, 160, 24)
  (Bits, responder_resources, 192, 8)
  (Bits, initiator_depth, 200, 8)
  (Bits, target_ack_delay, 208, 5)
  (Bits, flow_control, 215, 1)
  (Bits, rnr_retry_count, 216, 3)
  (Bits, srq, 219, 1)
  (Bits64, local_ca_guid, 224)
  (Bytes, private_data, 288, 1568));

RDMADEV_LAYOUT(CmDreq, 1856,
  (Bits, remote_qpn, 64, 24));

RDMADEV_LAYOUT(SidrReq, 1856,
  (Bits, request_id, 0, 32)
  (Bits, pkey, 32, 16)
  (Bits64, service_id, 64)
  (Bytes, private_data, 128, 1728));

RDMADEV_LAYOUT(SidrRep, 1856,
  (Bits, request_id, 0, 32)
  (Bits, status, 32, 8)
  (Bits, qpn, 64, 24)
  (Bits64, service_id, 96)
  (Bits, qkey, 160, 32)
  (Bytes, private_data, 768, 1088));

// Opens the private data of a request to an IP address. An IPv4 address follows 12 zero bytes.
RDMADEV_LAYOUT(CmIpHeader, 288,
  (Bits, version, 0, 8)
  (Bits, ip_version, 8, 4)
  (Bits, source_port, 16, 16)
  (Bytes, source, 32, 128)
  (Bytes, destination, 160, 128));

}  // namespace rdmadev::wire
