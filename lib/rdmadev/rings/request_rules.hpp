// What every PMD checks of a request. Each calls refuse() when it returns false.
#pragma once

#include <algorithm>
#include <span>

#include "lib/rdmadev/memory_rules.hpp"

namespace rdmadev {

// A ConnectX's data segment has 31 bits for its length. Another card may pass a limit of its own.
inline constexpr uint32_t max_element_bytes = INT32_MAX;
inline constexpr uint32_t wr_opcode_limit = 16;

// What a request holds besides its data.
enum class RequestForm : uint8_t { absent, message, remote, atomic, key_change };

struct RequestKind {
  RequestForm form = RequestForm::absent;
  uint8_t wc_opcode = 0;
  bool has_imm_or_rkey = false;  // immediate data, or a key for the peer to invalidate
};

// Sets of opcodes, as a bit for each.
namespace opcodes {
constexpr uint32_t set_of(auto... opcode) { return ((1U << opcode) | ...); }

inline constexpr uint32_t sends = set_of(RDMADEV_WR_SEND, RDMADEV_WR_SEND_WITH_IMM);
inline constexpr uint32_t writes = set_of(RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_WRITE_WITH_IMM);
inline constexpr uint32_t atomics =
    set_of(RDMADEV_WR_ATOMIC_CMP_AND_SWP, RDMADEV_WR_ATOMIC_FETCH_AND_ADD,
           RDMADEV_WR_MASKED_ATOMIC_CMP_AND_SWP, RDMADEV_WR_MASKED_ATOMIC_FETCH_AND_ADD);
inline constexpr uint32_t reliable =
    set_of(RDMADEV_WR_RDMA_READ, RDMADEV_WR_SEND_WITH_INV) | atomics;
inline constexpr uint32_t key_changes =
    set_of(RDMADEV_WR_LOCAL_INV, RDMADEV_WR_BIND_MW, RDMADEV_WR_REG_MR);
}  // namespace opcodes

struct TransportService {
  uint32_t qp_type;
  uint32_t opcodes;
};

// What each type of QP may post. A type that is not here has no way to post at all.
inline constexpr std::array services = {
    TransportService{RDMADEV_QPT_RC,
                     opcodes::sends | opcodes::writes | opcodes::reliable | opcodes::key_changes},
    TransportService{RDMADEV_QPT_UC, opcodes::sends | opcodes::writes | opcodes::key_changes},
    TransportService{RDMADEV_QPT_UD, opcodes::sends},
    TransportService{RDMADEV_QPT_XRC_SEND, opcodes::sends | opcodes::writes | opcodes::reliable},
};

constexpr uint32_t opcodes_of(uint32_t qp_type) {
  const auto* const service = std::ranges::find(services, qp_type, &TransportService::qp_type);
  return service != services.end() ? service->opcodes : 0;
}

// Calls a template function with the type as its constant, if the type is among the services.
template <size_t index = 0>
void with_service(uint32_t qp_type, const auto& function) {
  if constexpr (index < services.size()) {
    constexpr uint32_t type = services[index].qp_type;
    qp_type == type ? function.template operator()<type>()
                    : with_service<index + 1>(qp_type, function);
  }
}

// In the order of enum rdmadev_wr_opcode.
inline constexpr std::array<RequestKind, wr_opcode_limit> kinds_by_opcode = {{
    {RequestForm::remote, RDMADEV_WC_RDMA_WRITE},
    {RequestForm::remote, RDMADEV_WC_RDMA_WRITE, true},
    {RequestForm::message, RDMADEV_WC_SEND},
    {RequestForm::message, RDMADEV_WC_SEND, true},
    {RequestForm::remote, RDMADEV_WC_RDMA_READ},
    {RequestForm::atomic, RDMADEV_WC_COMP_SWAP},
    {RequestForm::atomic, RDMADEV_WC_FETCH_ADD},
    {RequestForm::key_change, RDMADEV_WC_LOCAL_INV},
    {RequestForm::key_change, RDMADEV_WC_BIND_MW},
    {RequestForm::message, RDMADEV_WC_SEND, true},
    {},
    {RequestForm::key_change, RDMADEV_WC_REG_MR},
    {RequestForm::atomic, RDMADEV_WC_MASKED_COMP_SWAP},
    {RequestForm::atomic, RDMADEV_WC_MASKED_FETCH_ADD},
}};

constexpr RequestKind request_kind(uint32_t qp_type, uint32_t opcode) {
  return opcode < wr_opcode_limit && (opcodes_of(qp_type) >> opcode & 1) != 0
             ? kinds_by_opcode[opcode]
             : RequestKind{};
}

// The same, for an opcode that is known only at run time.
template <uint32_t qp_type>
RequestForm form_of(uint32_t opcode) {
  constexpr uint32_t allowed = opcodes_of(qp_type);
  return opcode < wr_opcode_limit && (allowed >> opcode & 1) != 0 ? kinds_by_opcode[opcode].form
                                                                  : RequestForm::absent;
}

constexpr bool may_be_inline(uint32_t opcode) {
  return opcode < RDMADEV_WR_RDMA_READ || opcode == RDMADEV_WR_SEND_WITH_INV;
}

// Whether an element needs a data segment, and one can hold its length.
inline bool fits_segment(uint32_t length) { return static_cast<int32_t>(length) > 0; }

inline std::span<const rdmadev_sge> elements_of(const rdmadev_send_wr& request) {
  return {request.sg_list, request.num_sge};
}

inline uint64_t total_length(std::span<const rdmadev_sge> elements) {
  uint64_t total = 0;
  for (const rdmadev_sge& element : elements) {
    total += element.length;
  }
  return total;
}

inline bool is_inline(const rdmadev_send_wr& request) {
  return (request.send_flags & RDMADEV_SEND_INLINE) != 0;
}

inline bool card_checks(const rdmadev_qp& qp) {
  return (qp.init.flags & RDMADEV_QP_CREATE_CARD_CHECKS) != 0;
}

// For an opcode that the QP's type lacks. A driver writes it as a SEND is written, with its own
// opcode, which the card then fails.
bool may_post_absent(const rdmadev_qp& qp, const rdmadev_send_wr& request);

bool may_post_atomic(const rdmadev_qp& qp, const rdmadev_send_wr& request);

inline bool has_known_flags(const rdmadev_send_wr& request) {
  return request.send_flags < 2 * RDMADEV_SEND_INLINE ||
         refused(EINVAL, "post: send_flags holds an unknown bit");
}

// The opcode is the request's, which the caller may know at compile time.
inline bool may_change_key(const rdmadev_qp& qp, const rdmadev_send_wr& request, uint32_t opcode) {
  if ((qp.init.flags & RDMADEV_QP_CREATE_MEMORY_OPS) == 0) {
    return refused(EINVAL, "post: the QP was created without RDMADEV_QP_CREATE_MEMORY_OPS");
  }
  if (opcode == RDMADEV_WR_BIND_MW && card_checks(qp)) {
    // Only what the driver needs to write the request.
    const rdmadev_bind& bind = request.wr.bind;
    return (bind.mw != nullptr && (bind.mr != nullptr || bind.length == 0)) ||
           refused(EINVAL, "bind: it needs a window, and a region unless it is empty");
  }
  // The device judges a key to invalidate, so a bad one gives an error completion.
  return opcode == RDMADEV_WR_REG_MR ? may_register(qp, request)
                                     : opcode != RDMADEV_WR_BIND_MW || may_bind(qp, request);
}

// Everything but a datagram's address.
inline bool may_post(const rdmadev_qp& qp, const rdmadev_send_wr& request, RequestForm form,
                     uint32_t longest_element = max_element_bytes) {
  if (form == RequestForm::absent && !may_post_absent(qp, request)) {
    return false;
  }
  if (!has_known_flags(request)) {
    return false;
  }
  if (form >= RequestForm::atomic) {
    return form == RequestForm::atomic ? may_post_atomic(qp, request)
                                       : may_change_key(qp, request, request.opcode);
  }
  if (request.num_sge > qp.init.cap.max_send_sge) {
    return refused(EINVAL, "post: the request has more elements than the QP was created for");
  }
  if (is_inline(request)) {
    if (request.opcode == RDMADEV_WR_RDMA_READ) {
      return refused(EINVAL, "post: a READ cannot be inline");
    }
    return total_length(elements_of(request)) <= qp.init.cap.max_inline_data ||
           refused(EINVAL, "post: the request has more inline data than the QP was created for");
  }
  for (const rdmadev_sge& element : elements_of(request)) {
    if (element.length > longest_element) {
      return refused(EINVAL, "post: an element is longer than the device's max_msg_sz");
    }
  }
  return true;
}

inline bool is_plain(const rdmadev_recv_wr& request) {
  return request.num_sge == 1 && fits_segment(request.sg_list->length);
}

inline bool may_receive(const rdmadev_recv_wr& request, uint32_t max_elements,
                        uint32_t longest_element = max_element_bytes) {
  if (request.num_sge > max_elements) {
    return refused(EINVAL, "post: the request has more elements than the queue was created for");
  }
  for (const rdmadev_sge& element : std::span{request.sg_list, request.num_sge}) {
    if (element.length > longest_element) {
      return refused(EINVAL, "post: an element is longer than the device's max_msg_sz");
    }
  }
  return true;
}

inline bool is_valid_destination(const rdmadev_qp& qp, const rdmadev_ah* ah, uint32_t qpn) {
  return ah != nullptr && (ah->pd == qp.pd || card_checks(qp)) && qpn <= 0xffffff;
}

inline bool may_address(const rdmadev_qp& qp, const rdmadev_send_wr& request) {
  return is_valid_destination(qp, request.wr.ud.ah, request.wr.ud.remote_qpn) ||
         refused(EINVAL, "post: a datagram needs an ah of the QP's domain, and a 24-bit QPN");
}

}  // namespace rdmadev
