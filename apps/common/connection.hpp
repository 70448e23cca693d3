// Takes a queue pair of any service from RESET to ready.
#pragma once

#include "apps/common/device.hpp"

namespace app {

constexpr uint32_t datagram_qkey = 0x11111111;

// `wanted` holds every attribute but the state; the QP takes those that its service has.
void connect_qp(rdmadev_qp* qp, rdmadev_qp_type type, rdmadev_qp_attr wanted);

struct QpEnd {
  const Device& device;
  rdmadev_qp* qp;
  rdmadev_qp_type type;
};

struct Tuning {
  uint32_t mtu = 0;  // 0 for the largest that both ports have
  uint8_t timeout = 18;
  uint8_t retries = 7;
  uint8_t rnr_retries = 7;
};

// `wanted`, or for 0 the largest that both ports have. Fails if they do not carry it.
uint32_t path_mtu(const Device& one, const Device& other, uint32_t wanted);

// Joins two QPs of this process that are in RESET, with every remote right. Returns the path MTU.
uint32_t connect_ends(const QpEnd& one, const QpEnd& other, const Tuning& tuning = {});

}  // namespace app
