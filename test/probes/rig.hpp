// What most probes of libibverbs start from: a context, memory, and QPs that loop back.
#pragma once

#include <cstdlib>
#include <memory>
#include <optional>
#include <vector>

#include "test/probes/probe.hpp"

namespace probe {

inline constexpr unsigned remote_rights =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned all_rights = remote_rights | IBV_ACCESS_LOCAL_WRITE;
inline constexpr uint32_t qkey = 0x1234;
inline constexpr uint32_t immediate = 0x01020304;
inline constexpr uint32_t unknown_key = 0x00f1e2d3;

// Two connected QPs, each with a CQ of its own.
struct Pair {
  ibv_qp* a;
  ibv_qp* b;
};

// Closing the context destroys whatever a probe has made.
struct Rig {
  // Requests go from the first half of the memory to the second.
  static constexpr size_t half = 16 << 10;

  Rig();
  Rig(const Rig&) = delete;
  ~Rig();

  uint64_t address(size_t offset) const { return reinterpret_cast<uintptr_t>(memory + offset); }
  ibv_sge element(size_t offset, uint32_t length) const {
    return {address(offset), length, mr->lkey};
  }
  ibv_mr* make_mr(unsigned rights, ibv_pd* domain = nullptr) const;
  ibv_cq* make_cq(ibv_comp_channel* channel = nullptr) const;
  ibv_srq* make_srq() const;
  ibv_ah_attr own_address() const;

  // A device without XRC ends the probe.
  ibv_xrcd* make_xrcd() const;
  ibv_srq* make_xrc_srq(ibv_xrcd* xrcd, ibv_cq* cq) const;
  // An initiator and a target, not yet connected.
  Pair make_xrc_pair(ibv_xrcd* xrcd) const;

  // These give a new CQ to each QP, unless they are given one. A device that lacks the type ends
  // the probe.
  ibv_qp_init_attr_ex init_attr(ibv_qp_type type, ibv_cq* cq = nullptr) const;
  ibv_qp* make_qp(ibv_qp_init_attr_ex attr) const;
  ibv_qp* make_qp(ibv_qp_type type = IBV_QPT_RC) const { return make_qp(init_attr(type)); }
  // Takes a QP from RESET to the state, with `attributes`.
  void bring_to(ibv_qp* qp, ibv_qp_state state, const ibv_qp* peer);
  Pair connect(ibv_qp* a, ibv_qp* b);
  Pair connect(ibv_qp_type type = IBV_QPT_RC);

  // A signalled request for `source`, to the second half of the memory or to the peer.
  ibv_send_wr request(const Pair& pair, ibv_wr_opcode opcode);
  // Posts a receive into the second half.
  void receive(ibv_qp* qp, uint64_t id = 2) const;

  ibv_context* context = open_device();
  ibv_device_attr limits{};
  uint8_t* memory = static_cast<uint8_t*>(std::aligned_alloc(4096, 2 * half));
  ibv_pd* pd = nullptr;
  ibv_mr* mr = nullptr;
  ibv_sge source{};
  ibv_qp_attr attributes{};
};

void needs_xrc(const Rig& rig);
uint32_t number_of(ibv_srq* srq);

// What the change into a state needs.
int required_mask(ibv_qp_type type, ibv_qp_state state);
int move_to(ibv_qp* qp, ibv_qp_state state);

int post(ibv_qp* qp, ibv_send_wr request);
int post(ibv_qp* qp, ibv_recv_wr request);
int post(ibv_srq* srq, ibv_recv_wr request);
std::optional<ibv_wc> next_completion(ibv_cq* cq);

std::string name_of(ibv_qp_type type);
std::string name_of(ibv_qp_state state);
std::string name_of(ibv_wr_opcode opcode);
std::string state_of(ibv_qp* qp);
// The fields that are defined for such a completion.
std::string describe(const ibv_wc& completion);
std::string describe_next(ibv_cq* cq);
// Those that come soon.
std::string describe_rest(ibv_cq* cq);
// Why the post failed, or else the completion.
std::string run(ibv_qp* qp, const ibv_send_wr& request);
// Takes and acknowledges the context's events. It waits in earnest for so many.
std::string async_events(ibv_context* context, int expected);

}  // namespace probe
