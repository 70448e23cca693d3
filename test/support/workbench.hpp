// Attributes for one small object of each kind, for tests that make many or make them many times.
#pragma once

#include <rdmadev_mad.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "test/support/loopback.hpp"

namespace rdmadev::test {

// An open device. Its functions allocate nothing.
struct Workbench {
  explicit Workbench(const char* spec) {
    check(rdmadev_open(spec, &device));
    check(rdmadev_query(device, &info));
    rdmadev_port_info port{.size = sizeof port};
    check(rdmadev_query_port(device, &port));
    check(rdmadev_query_gid(device, 0, &path_to_itself.dgid));
    std::ranges::copy(port.mac, path_to_itself.dmac);
    path_to_itself.dlid = port.lid;
  }
  Workbench(const Workbench&) = delete;
  ~Workbench() { rdmadev_close(device); }

  int close() { return rdmadev_close(std::exchange(device, nullptr)); }
  bool has(uint64_t capability) const { return (info.capabilities & capability) != 0; }

  static rdmadev_qp_init_attr rc_qp(rdmadev_cq* cq, rdmadev_srq* srq = nullptr) {
    return {.size = sizeof(rdmadev_qp_init_attr),
            .qp_type = RDMADEV_QPT_RC,
            .send_cq = cq,
            .recv_cq = cq,
            .srq = srq,
            .cap = {4, 4, 1, 1}};
  }

  // Calls `modify(attr, mask)` for each step that connects an RC QP to itself.
  void connect_to_itself(rdmadev_qp* qp, const auto& modify) const {
    rdmadev_qp_attr attr{.size = sizeof attr,
                         .qp_access_flags = RDMADEV_ACCESS_REMOTE_WRITE,
                         .path_mtu = 1024,
                         .dest_qp_num = rdmadev_qp_num(qp),
                         .path = path_to_itself,
                         .timeout = 14,
                         .retry_cnt = 7};
    constexpr uint32_t to_rts = RDMADEV_QP_SQ_PSN | RDMADEV_QP_TIMEOUT | RDMADEV_QP_RETRY_CNT |
                                RDMADEV_QP_RNR_RETRY | RDMADEV_QP_MAX_QP_RD_ATOMIC;
    for (const auto& [state, mask] :
         {std::pair{RDMADEV_QPS_INIT, uint32_t{RDMADEV_QP_ACCESS_FLAGS}},
          {RDMADEV_QPS_RTR, to_rtr},
          {RDMADEV_QPS_RTS, to_rts}}) {
      attr.qp_state = state;
      modify(attr, RDMADEV_QP_STATE | mask);
    }
  }

  // An agent that serves Get, in a vendor class that has RMPP.
  static rdmadev_mad_agent_attr mad_server(uint32_t oui) {
    return {.size = sizeof(rdmadev_mad_agent_attr),
            .flags = RDMADEV_MAD_AGENT_RMPP,
            .method_mask = {1 << get_method},
            .oui = oui,
            .mgmt_class = vendor_class,
            .class_version = 1};
  }

  // Fills in the header of a Get for that agent. The transaction is below 65536.
  static void write_mad_request(std::span<uint8_t> mad, uint32_t oui, uint16_t transaction) {
    std::ranges::copy(std::array<uint8_t, 4>{1, vendor_class, 1, get_method}, mad.begin());
    mad[14] = transaction >> 8;
    mad[15] = transaction;
    mad[37] = oui >> 16;
    mad[38] = oui >> 8;
    mad[39] = oui;
  }

  static constexpr uint8_t vendor_class = 0x30;
  static constexpr uint8_t get_method = 1;

  rdmadev_device* device = nullptr;
  rdmadev_info info{.size = sizeof info};
  rdmadev_path path_to_itself{};
};

}  // namespace rdmadev::test
