/** @file
 * The fast path: posting and polling in bursts. Include rdmadev.h.
 *
 * Posting and polling do not lock, allocate or call the kernel. Any call here may do all three
 * while the driver flushes a failed QP, and so may a poll that does the work of rdmadev_progress().
 *
 * A request's `reserved` fields are ignored. They can gain a meaning only under a new opcode, or a
 * new flag of the request or of its queue.
 */
#ifndef RDMADEV_IO_H
#define RDMADEV_IO_H

#include "rdmadev_queue.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmadev_sge {
  uint64_t addr;
  uint32_t length;
  uint32_t lkey; /**< unused for inline data */
};

enum rdmadev_wr_opcode {
  RDMADEV_WR_RDMA_WRITE = 0,
  RDMADEV_WR_RDMA_WRITE_WITH_IMM = 1,
  RDMADEV_WR_SEND = 2,
  RDMADEV_WR_SEND_WITH_IMM = 3,
  RDMADEV_WR_RDMA_READ = 4,
  RDMADEV_WR_ATOMIC_CMP_AND_SWP = 5,
  RDMADEV_WR_ATOMIC_FETCH_AND_ADD = 6,
  RDMADEV_WR_LOCAL_INV = 7,
  RDMADEV_WR_BIND_MW = 8,
  RDMADEV_WR_SEND_WITH_INV = 9,
  RDMADEV_WR_REG_MR = 11, /**< libibverbs leaves this number to drivers; the next two are Linux's */
  /** If the word equals compare_add in compare_add_mask's bits, it takes swap in swap_mask's. */
  RDMADEV_WR_MASKED_ATOMIC_CMP_AND_SWP = 12,
  /** Adds compare_add, with no carry out of the bits that are set in compare_add_mask. */
  RDMADEV_WR_MASKED_ATOMIC_FETCH_AND_ADD = 13,
};

enum rdmadev_send_flags {
  RDMADEV_SEND_FENCE = 1 << 0,    /**< wait for earlier READs and atomics */
  RDMADEV_SEND_SIGNALED = 1 << 1, /**< complete on success too, which frees earlier slots */
  RDMADEV_SEND_SOLICITED = 1 << 2,
  RDMADEV_SEND_INLINE = 1 << 3, /**< copy the data while posting */
};

struct rdmadev_bind {
  struct rdmadev_mw* mw;
  struct rdmadev_mr* mr; /**< NULL, with addr and length 0, unbinds a type 1 window */
  uint64_t addr;
  uint64_t length;
  uint32_t access; /**< RDMADEV_ACCESS_REMOTE_*, and ZERO_BASED for type 2 */
  union {
    uint32_t reserved;
    uint32_t old_rkey; /**< with RDMADEV_QP_CREATE_CARD_CHECKS: the window's present key */
  };
};

struct rdmadev_send_wr {
  uint64_t wr_id;
  const struct rdmadev_sge* sg_list;
  uint16_t num_sge;
  uint8_t opcode;     /**< enum rdmadev_wr_opcode */
  uint8_t send_flags; /**< enum rdmadev_send_flags */
  union {
    uint32_t imm_data;
    uint32_t invalidate_rkey; /**< LOCAL_INV, SEND_WITH_INV */
    uint32_t new_rkey;        /**< REG_MR, BIND_MW: the object's key with a new low byte */
  };
  union {
    struct {
      uint64_t remote_addr;
      uint32_t rkey;
    } rdma;
    struct {
      uint64_t remote_addr;
      uint32_t rkey;
      uint64_t compare_add;
      uint64_t swap;
      uint64_t compare_add_mask; /**< masked atomics */
      uint64_t swap_mask;
    } atomic; /**< the operands, the remote word and the fetched value are in host order */
    struct {
      struct rdmadev_ah* ah;
      uint32_t remote_qpn;
      uint32_t remote_qkey;
    } ud;
    struct {
      struct rdmadev_mr* mr;
      uint32_t access; /**< enum rdmadev_access */
    } reg;
    struct rdmadev_bind bind;
  } wr;
  uint32_t remote_srqn; /**< XRC */
  uint32_t reserved;
};

struct rdmadev_recv_wr {
  uint64_t wr_id;
  const struct rdmadev_sge* sg_list;
  uint16_t num_sge;
  uint16_t reserved[3];
};

/** Posts requests in order, and rings one doorbell.
 * @param qp  A QP that has reached RTS.
 * @param wrs,count  The requests. They and their scatter lists may be reused on return.
 * @return How many it took. If that is less than `count`, rdmadev_errno() tells why the next was
 *   refused: -ENOMEM for a full queue, -EPERM for a registration or bind across domains, -EINVAL or
 *   -EOPNOTSUPP.
 * @threads The queue's owner. */
uint16_t rdmadev_post_send(struct rdmadev_qp* qp, const struct rdmadev_send_wr* wrs,
                           uint16_t count);

/** Posts receives to a QP.
 * @param qp  A QP that has left RESET, and has no SRQ.
 * @param wrs,count  The receives. They and their scatter lists may be reused on return.
 * @return How many it took, as rdmadev_post_send() does.
 * @threads The queue's owner. */
uint16_t rdmadev_post_recv(struct rdmadev_qp* qp, const struct rdmadev_recv_wr* wrs,
                           uint16_t count);

/** Posts receives to an SRQ.
 * @param srq  The SRQ.
 * @param wrs,count  As for rdmadev_post_recv().
 * @return How many it took, as rdmadev_post_send() does.
 * @threads The queue's owner. */
uint16_t rdmadev_post_srq_recv(struct rdmadev_srq* srq, const struct rdmadev_recv_wr* wrs,
                               uint16_t count);

/** Tells how full a send queue is.
 * @param qp  The QP.
 * @return How many more requests it has room for.
 * @threads The queue's owner. */
uint32_t rdmadev_send_room(const struct rdmadev_qp* qp);

/** Posts the bind of a type 1 window, under a new key that rdmadev_mw_rkey() then gives.
 * @param qp  A QP with RDMADEV_QP_CREATE_MEMORY_OPS.
 * @param bind  The window, and the range and rights that it gets.
 * @param wr_id,send_flags  As in struct rdmadev_send_wr.
 * @return 0, or an error of rdmadev_post_send().
 * @threads The queue's owner. */
int rdmadev_bind_mw(struct rdmadev_qp* qp, const struct rdmadev_bind* bind, uint64_t wr_id,
                    uint32_t send_flags);

/**
 * Tag matching. A message to a QP on a TM queue opens with this header. One that matches no tag
 * lands in an ordinary receive, header and all. These two structures are big-endian.
 */
struct rdmadev_tmh {
  uint8_t opcode; /**< enum rdmadev_tmh_opcode */
  uint8_t reserved[3];
  uint32_t app_ctx;
  uint64_t tag;
};

enum rdmadev_tmh_opcode {
  RDMADEV_TMH_NO_TAG = 0,
  RDMADEV_TMH_RNDV = 1,
  RDMADEV_TMH_FIN = 2,
  RDMADEV_TMH_EAGER = 3,
};

/** Follows an RNDV header. The device fetches the data itself if the QP has no send queue. */
struct rdmadev_rvh {
  uint64_t va;
  uint32_t rkey;
  uint32_t len;
};

enum rdmadev_tag_opcode {
  RDMADEV_TAG_ADD = 0,
  RDMADEV_TAG_DEL = 1,
  RDMADEV_TAG_SYNC = 2,
};

enum rdmadev_tag_flags {
  RDMADEV_TAG_SIGNALED = 1 << 0,
  RDMADEV_TAG_REPORT = 1 << 1, /**< unexpected_cnt is valid */
};

struct rdmadev_tag_op {
  uint64_t wr_id;
  uint16_t opcode;         /**< enum rdmadev_tag_opcode */
  uint16_t flags;          /**< enum rdmadev_tag_flags */
  uint32_t unexpected_cnt; /**< unexpected messages that the caller has handled so far */
  uint32_t handle;         /**< ADD sets it; DEL takes it */
  uint32_t reserved;
  uint64_t recv_wr_id; /**< ADD, as are the rest */
  struct rdmadev_sge sge;
  uint64_t tag;
  uint64_t mask;
};

/** Posts changes to the list of tags.
 * @param srq  A tag-matching queue.
 * @param ops,count  The operations. Each ADD receives its handle.
 * @return How many it took, as rdmadev_post_send() does. -ENOMEM there means that the list is full,
 *   or that max_ops operations are in flight.
 * @threads The queue's owner. */
uint16_t rdmadev_post_tag_ops(struct rdmadev_srq* srq, struct rdmadev_tag_op* ops, uint16_t count);

enum rdmadev_wc_status {
  RDMADEV_WC_SUCCESS = 0,
  RDMADEV_WC_LOC_LEN_ERR = 1,
  RDMADEV_WC_LOC_QP_OP_ERR = 2,
  RDMADEV_WC_LOC_PROT_ERR = 4,
  RDMADEV_WC_WR_FLUSH_ERR = 5,
  RDMADEV_WC_MW_BIND_ERR = 6,
  RDMADEV_WC_BAD_RESP_ERR = 7,
  RDMADEV_WC_LOC_ACCESS_ERR = 8,
  RDMADEV_WC_REM_INV_REQ_ERR = 9,
  RDMADEV_WC_REM_ACCESS_ERR = 10,
  RDMADEV_WC_REM_OP_ERR = 11,
  RDMADEV_WC_RETRY_EXC_ERR = 12,
  RDMADEV_WC_RNR_RETRY_EXC_ERR = 13,
  RDMADEV_WC_REM_ABORT_ERR = 16,
  RDMADEV_WC_GENERAL_ERR = 21,
  RDMADEV_WC_TM_ERR = 22,
  RDMADEV_WC_TM_RNDV_INCOMPLETE = 23,
};

/** Names a completion's status, as "remote access error".
 * @param status  An enum rdmadev_wc_status.
 * @return Text that stays valid for ever. For any other number it is "unknown status".
 * @threads Any. */
const char* rdmadev_wc_status_str(uint32_t status);

enum rdmadev_wc_opcode {
  RDMADEV_WC_SEND = 0,
  RDMADEV_WC_RDMA_WRITE = 1,
  RDMADEV_WC_RDMA_READ = 2,
  RDMADEV_WC_COMP_SWAP = 3,
  RDMADEV_WC_FETCH_ADD = 4,
  RDMADEV_WC_BIND_MW = 5,
  RDMADEV_WC_LOCAL_INV = 6,
  RDMADEV_WC_REG_MR = 12,
  RDMADEV_WC_MASKED_COMP_SWAP = 13,
  RDMADEV_WC_MASKED_FETCH_ADD = 14,
  RDMADEV_WC_RECV = 128,
  RDMADEV_WC_RECV_RDMA_WITH_IMM = 129,
  RDMADEV_WC_TM_ADD = 130,
  RDMADEV_WC_TM_DEL = 131,
  RDMADEV_WC_TM_SYNC = 132,
  RDMADEV_WC_TM_RECV = 133,
  RDMADEV_WC_TM_NO_TAG = 134,
};

enum rdmadev_wc_flags {
  RDMADEV_WC_GRH = 1 << 0, /**< UD: the buffer's first 40 bytes hold the network header */
  RDMADEV_WC_WITH_IMM = 1 << 1,
  RDMADEV_WC_WITH_INV = 1 << 3,
  RDMADEV_WC_TM_SYNC_REQ = 1 << 4,
  RDMADEV_WC_TM_MATCH = 1 << 5,
  RDMADEV_WC_TM_DATA_VALID = 1 << 6,
};

/** On failure only wr_id, qp_num, status and vendor_err are valid. */
struct rdmadev_wc {
  uint64_t wr_id;
  uint32_t qp_num;
  uint8_t status;    /**< enum rdmadev_wc_status */
  uint8_t opcode;    /**< enum rdmadev_wc_opcode */
  uint16_t wc_flags; /**< enum rdmadev_wc_flags */
  uint32_t byte_len; /**< receives, READs and atomics */
  union {
    uint32_t imm_data;
    uint32_t invalidated_rkey;
    uint32_t vendor_err;
    uint32_t tm_priv; /**< TM_MATCH: the header's app_ctx */
  };
  union {
    struct {
      uint32_t src_qp;
      uint16_t slid;
      uint8_t sl;
      union {
        uint8_t ip_version; /**< Ethernet: 4 or 6 if the device tells, otherwise 0 */
        uint8_t path_bits;  /**< InfiniBand: the low bits of the LID that it was sent to */
      };
    } ud;
    uint64_t tm_tag; /**< TM_MATCH */
  };
};

/** Describes a completion: for a failure, what happened and its likely cause.
 * @param wc  The completion.
 * @return Text that is valid until this thread calls the function again.
 * @threads Any. */
const char* rdmadev_wc_explain(const struct rdmadev_wc* wc);

/** Takes completions, oldest first. With no service lcore it also does the background work.
 * @param cq  The CQ.
 * @param wcs,count  Receives up to `count` completions.
 * @return How many it took. A failure shows in their status.
 * @threads The queue's owner. */
uint16_t rdmadev_poll(struct rdmadev_cq* cq, struct rdmadev_wc* wcs, uint16_t count);

/** Finds the connection that a completion belongs to, where wr_id cannot tell, as on an SRQ. It
 * reads the driver's table of QPs, in constant time and with no lock.
 * @param cq  The CQ that gave the completion.
 * @param wc  The completion, which may have failed. Its QP must not have been destroyed since.
 * @return The `context` that its QP was created with, or NULL if it names no QP of the caller's.
 * @threads Any, while no other destroys that QP. */
void* rdmadev_wc_qp_context(const struct rdmadev_cq* cq, const struct rdmadev_wc* wc);

/** Asks for one RDMADEV_EVENT_COMPLETION, for the next completion or for one that has not been
 * polled. The failure of the device, or of a QP, may give the event although nothing waits. So may,
 * on mlx4 and qedr, an unsolicited message that has waited since before the last event.
 * @param cq  The CQ.
 * @param solicited_only  If not 0, only a failure or the receipt of a solicited message counts.
 * @return 0, or -EOPNOTSUPP if the driver has no completion events.
 * @threads The queue's owner. */
int rdmadev_req_notify_cq(struct rdmadev_cq* cq, int solicited_only);

/** Asks for that event with the promise of ibv_req_notify_cq(): only a later completion is sure to
 * raise it, so poll afterwards. It suits a loop that takes an event, arms and then polls, to which
 * rdmadev_req_notify_cq() would give a second event for the same completion.
 * @param cq,solicited_only  As for rdmadev_req_notify_cq().
 * @return As that function.
 * @threads The queue's owner. */
int rdmadev_arm_cq(struct rdmadev_cq* cq, int solicited_only);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
