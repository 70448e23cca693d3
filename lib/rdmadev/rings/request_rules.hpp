// What every PMD checks of a request. Each calls refuse() when it returns false.
#pragma once

#include <span>

#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

// A ConnectX's data segment has 31 bits for its length. Another card may pass a limit of its own.
inline constexpr uint32_t max_element_bytes = INT32_MAX;
inline constexpr uint32_t wr_opcode_limit = 16;

// What a request holds besides its data.
enum class RequestForm : uint8_t { absent, message, remote, atomic, key_change };

struct RequestKind {
  RequestForm form = RequestForm::absent;
  uint8_t wc_opcode = 0;
  bool has_word = false;  // immediate data, or a key for the peer to invalidate
};

// Of an opcode on a type of QP. Any type that is not connected is as UD.
constexpr RequestKind request_kind(uint32_t qp_type, uint32_t opcode) {
  using enum RequestForm;
  const bool reliable = qp_type == RDMADEV_QPT_RC || qp_type == RDMADEV_QPT_XRC_SEND;
  const bool connected = reliable || qp_type == RDMADEV_QPT_UC;
  const auto only_if = [](bool allowed, RequestKind kind) {
    return allowed ? kind : RequestKind{};
  };
  switch (opcode) {
    case RDMADEV_WR_SEND:
    case RDMADEV_WR_SEND_WITH_IMM:
      return {message, RDMADEV_WC_SEND, opcode != RDMADEV_WR_SEND};
    case RDMADEV_WR_SEND_WITH_INV:
      return only_if(reliable, {message, RDMADEV_WC_SEND, true});
    case RDMADEV_WR_RDMA_WRITE:
    case RDMADEV_WR_RDMA_WRITE_WITH_IMM:
      return only_if(connected, {remote, RDMADEV_WC_RDMA_WRITE, opcode != RDMADEV_WR_RDMA_WRITE});
    case RDMADEV_WR_RDMA_READ:
      return only_if(reliable, {remote, RDMADEV_WC_RDMA_READ});
    case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
      return only_if(reliable, {atomic, RDMADEV_WC_COMP_SWAP});
    case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
      return only_if(reliable, {atomic, RDMADEV_WC_FETCH_ADD});
    case RDMADEV_WR_MASKED_ATOMIC_CMP_AND_SWP:
      return only_if(reliable, {atomic, RDMADEV_WC_MASKED_COMP_SWAP});
    case RDMADEV_WR_MASKED_ATOMIC_FETCH_AND_ADD:
      return only_if(reliable, {atomic, RDMADEV_WC_MASKED_FETCH_ADD});
    case RDMADEV_WR_LOCAL_INV:
      return only_if(connected, {key_change, RDMADEV_WC_LOCAL_INV});
    case RDMADEV_WR_BIND_MW:
      return only_if(connected, {key_change, RDMADEV_WC_BIND_MW});
    case RDMADEV_WR_REG_MR:
      return only_if(connected, {key_change, RDMADEV_WC_REG_MR});
    default:
      return {};
  }
}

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

// An atomic's operands, or the rules of memory_rules.hpp.
bool may_post_special(const rdmadev_qp& qp, const rdmadev_send_wr& request, RequestForm form);

// Everything but a datagram's address.
inline bool may_post(const rdmadev_qp& qp, const rdmadev_send_wr& request, RequestForm form,
                     uint32_t longest_element = max_element_bytes) {
  if (form == RequestForm::absent && !may_post_absent(qp, request)) {
    return false;
  }
  if (request.send_flags >= 2 * RDMADEV_SEND_INLINE) {
    return refused(EINVAL, "post: send_flags holds an unknown bit");
  }
  if (form >= RequestForm::atomic) {
    return may_post_special(qp, request, form);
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
  return request.num_sge == 1 && request.sg_list->length - 1 < max_element_bytes;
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

inline bool may_address(const rdmadev_qp& qp, const rdmadev_send_wr& request) {
  const auto& to = request.wr.ud;
  return (to.ah != nullptr && (to.ah->pd == qp.pd || card_checks(qp)) &&
          to.remote_qpn <= 0xffffff) ||
         refused(EINVAL, "post: a datagram needs an ah of the QP's domain, and a 24-bit QPN");
}

}  // namespace rdmadev
