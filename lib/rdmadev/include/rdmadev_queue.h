/** @file
 * Completion queues, shared receive queues and queue pairs. Include rdmadev.h. */
#ifndef RDMADEV_QUEUE_H
#define RDMADEV_QUEUE_H

#include "rdmadev_memory.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmadev_ah;
struct rdmadev_xrcd;

struct rdmadev_cq_attr {
  uint32_t size;
  uint32_t cqe; /**< it holds at least this many completions; one more is RDMADEV_EVENT_CQ_ERR */
  void* context;
  struct rdmadev_event_channel* channel; /**< for its events; NULL for rdmadev_get_event() */
};

/** Creates a completion queue.
 * @param dev  The device.
 * @param attr  Its `cqe` is from 1 to the device's max_cqe.
 * @param cq  Receives the CQ.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_create_cq(struct rdmadev_device* dev, const struct rdmadev_cq_attr* attr,
                      struct rdmadev_cq** cq);

/** Resizes a CQ, and keeps the completions that are waiting.
 * @param cq  The CQ.
 * @param cqe  From 1 to the device's max_cqe.
 * @return 0. -EINVAL if they would not fit, and -EOPNOTSUPP without RDMADEV_CAP_RESIZE_CQ.
 * @threads The queue's owner. */
int rdmadev_resize_cq(struct rdmadev_cq* cq, uint32_t cqe);

/** Destroys a CQ.
 * @param cq  The CQ.
 * @return 0, or -EBUSY while a QP or an SRQ uses it.
 * @threads Any. */
int rdmadev_destroy_cq(struct rdmadev_cq* cq);

/** Starts rdmadev_destroy_cq().
 * @param cq  The CQ.
 * @param op  Receives the operation, for rdmadev_op_poll().
 * @return 0 if it has started. -EBUSY while a QP or an SRQ uses it.
 * @threads Any. */
int rdmadev_destroy_cq_async(struct rdmadev_cq* cq, struct rdmadev_op** op);

/** Allocates an XRC domain, which joins XRC_RECV QPs to the SRQs that they may deliver to.
 * @param dev  The device.
 * @param xrcd  Receives the XRC domain.
 * @return 0, or -EOPNOTSUPP without RDMADEV_CAP_XRC.
 * @threads Any. */
int rdmadev_alloc_xrcd(struct rdmadev_device* dev, struct rdmadev_xrcd** xrcd);

/** Frees an XRC domain.
 * @param xrcd  The XRC domain.
 * @return 0, or -EBUSY while a QP or an SRQ uses it.
 * @threads Any. */
int rdmadev_dealloc_xrcd(struct rdmadev_xrcd* xrcd);

/** Starts rdmadev_dealloc_xrcd().
 * @param xrcd  The domain.
 * @param op  Receives the operation, for rdmadev_op_poll().
 * @return 0 if it has started. -EBUSY while a QP or an SRQ uses it.
 * @threads Any. */
int rdmadev_dealloc_xrcd_async(struct rdmadev_xrcd* xrcd, struct rdmadev_op** op);

enum rdmadev_srq_type {
  RDMADEV_SRQT_BASIC = 0,
  RDMADEV_SRQT_XRC = 1,
  RDMADEV_SRQT_TM = 2, /**< tag matching */
};

struct rdmadev_srq_attr {
  uint32_t size;
  uint32_t srq_type; /**< enum rdmadev_srq_type */
  uint32_t max_wr;
  uint32_t max_sge;
  struct rdmadev_cq* cq;     /**< XRC and TM: where receives complete */
  struct rdmadev_xrcd* xrcd; /**< XRC */
  uint32_t max_tags;         /**< TM */
  uint32_t max_ops;          /**< TM: list operations in flight */
  void* context;
  /**
   * The caller's own memory for the queue, of rdmadev_srq_buffer_size() bytes, or NULL. It may
   * start inside a page, at an offset that the device can express; otherwise creation gives
   * -EINVAL.
   */
  void* buffer;
  struct rdmadev_event_channel* channel; /**< for its events; NULL for rdmadev_get_event() */
};

/** Tells how much memory an SRQ needs, for a caller that supplies the buffer.
 * @param dev  The device.
 * @param attr  As for rdmadev_create_srq().
 * @param bytes  Receives the size.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_srq_buffer_size(struct rdmadev_device* dev, const struct rdmadev_srq_attr* attr,
                            size_t* bytes);

/** Creates a shared receive queue.
 * @param pd  The protection domain.
 * @param attr  Its type and sizes. rdmadev_query_srq() gives what was granted.
 * @param srq  Receives the SRQ.
 * @return 0, or -EOPNOTSUPP if the device lacks that type.
 * @threads Any. */
int rdmadev_create_srq(struct rdmadev_pd* pd, const struct rdmadev_srq_attr* attr,
                       struct rdmadev_srq** srq);

/** Asks for one RDMADEV_EVENT_SRQ_LIMIT_REACHED.
 * @param srq  The SRQ.
 * @param srq_limit  The event comes when fewer receives than this are left. At most max_wr.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_modify_srq(struct rdmadev_srq* srq, uint32_t srq_limit);

/** Destroys an SRQ.
 * @param srq  The SRQ.
 * @return 0, or -EBUSY while a QP uses it.
 * @threads The queue's owner. */
int rdmadev_destroy_srq(struct rdmadev_srq* srq);

/** Starts rdmadev_destroy_srq(). Until the operation ends, do not poll the CQ of an XRC or
 * tag-matching queue, or give that CQ another queue.
 * @param srq  The queue.
 * @param op  Receives the operation, for rdmadev_op_poll().
 * @return 0 if it has started. -EBUSY while a QP uses it.
 * @threads Any. */
int rdmadev_destroy_srq_async(struct rdmadev_srq* srq, struct rdmadev_op** op);

struct rdmadev_srq_info {
  uint32_t size;
  uint32_t srq_num; /**< what an XRC sender names */
  uint32_t max_wr;
  uint32_t max_sge;
  uint32_t srq_limit; /**< 0 once the event has fired */
};

/** Reads an SRQ's number, sizes and limit.
 * @param srq  The SRQ.
 * @param info  Receives them.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_query_srq(struct rdmadev_srq* srq, struct rdmadev_srq_info* info);

/** The way to a peer. */
struct rdmadev_path {
  struct rdmadev_gid dgid; /**< on InfiniBand, zero for a packet with no global header */
  uint8_t dmac[6];         /**< Ethernet: the next hop */
  uint16_t dlid;           /**< InfiniBand */
  uint32_t flow_label;     /**< on RoCEv2 it picks the UDP source port; 0 derives one */
  uint8_t sgid_index;
  uint8_t hop_limit;     /**< 0 means 64 */
  uint8_t traffic_class; /**< on RoCEv2, the DSCP times 4, plus the ECN bits */
  uint8_t sl;            /**< on Ethernet, the priority in a VLAN tag */
  uint8_t reserved[8];
};

/** Creates an address handle, by which a UD request names its destination port.
 * @param pd  The protection domain.
 * @param path  On Ethernet it needs a dgid and a dmac (see rdmadev_net_resolve()), and on
 *   InfiniBand a dlid.
 * @param ah  Receives the address handle.
 * @return 0. -EOPNOTSUPP without RDMADEV_CAP_UD, and -EADDRNOTAVAIL if the source GID has been
 *   removed.
 * @threads Any. */
int rdmadev_create_ah(struct rdmadev_pd* pd, const struct rdmadev_path* path,
                      struct rdmadev_ah** ah);

/** Destroys an address handle.
 * @param ah  The address handle.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_destroy_ah(struct rdmadev_ah* ah);

enum rdmadev_qp_type {
  RDMADEV_QPT_RC = 2,
  RDMADEV_QPT_UC = 3,
  RDMADEV_QPT_UD = 4,
  RDMADEV_QPT_XRC_SEND = 9,
  RDMADEV_QPT_XRC_RECV = 10, /**< has no queues of its own, and no CQ */
};

struct rdmadev_qp_cap {
  uint32_t max_send_wr;
  uint32_t max_recv_wr;
  uint32_t max_send_sge;
  uint32_t max_recv_sge;
  uint32_t max_inline_data;
  uint32_t reserved[2];
};

enum rdmadev_qp_create_flags {
  RDMADEV_QP_CREATE_SIG_ALL = 1 << 0, /**< every request is signalled */
  /** RC and UC: may register, bind and invalidate; its queue is larger */
  RDMADEV_QP_CREATE_MEMORY_OPS = 1 << 1,
  RDMADEV_QP_CREATE_MASKED_ATOMICS = 1 << 2, /**< may post masked atomics; likewise */
  /**
   * Posting leaves to the card what rdma-core's providers leave to it, so these give a completion
   * and are not refused: an opcode that UC or UD lacks, an AH of another domain, an atomic whose
   * element is not 8 bytes long, and a bind of either type that breaks a rule. The caller keeps
   * track of its windows' keys: a bind names the present one in old_rkey, rdmadev_mw_rkey() does
   * not follow, and rdmadev_bind_mw() is of no use.
   */
  RDMADEV_QP_CREATE_CARD_CHECKS = 1 << 3,
};

struct rdmadev_qp_init_attr {
  uint32_t size;
  uint32_t qp_type; /**< enum rdmadev_qp_type */
  struct rdmadev_cq* send_cq;
  struct rdmadev_cq* recv_cq;
  struct rdmadev_srq* srq;   /**< RC and UD; may be NULL */
  struct rdmadev_xrcd* xrcd; /**< XRC_RECV */
  void* context;
  struct rdmadev_qp_cap cap; /**< at least this much; rdmadev_query_qp() gives what was granted */
  uint32_t flags;            /**< enum rdmadev_qp_create_flags */
  struct rdmadev_event_channel* channel; /**< for its events; NULL for rdmadev_get_event() */
};

/** Creates a queue pair, in RESET.
 * @param pd  The protection domain.
 * @param attr  Its type, CQs and sizes.
 * @param qp  Receives the QP.
 * @return 0, or -EOPNOTSUPP if the device or the type of QP lacks what is asked for.
 * @threads Any. */
int rdmadev_create_qp(struct rdmadev_pd* pd, const struct rdmadev_qp_init_attr* attr,
                      struct rdmadev_qp** qp);

/** Starts rdmadev_create_qp().
 * @param pd,attr,qp  As for that function.
 * @param op  Receives the operation, for rdmadev_op_poll().
 * @return 0 if it has started, or an error of that function.
 * @threads Any. */
int rdmadev_create_qp_async(struct rdmadev_pd* pd, const struct rdmadev_qp_init_attr* attr,
                            struct rdmadev_qp** qp, struct rdmadev_op** op);

/** Destroys a QP, and drops its completions that have not been polled.
 * @param qp  The QP.
 * @return 0, or -EBUSY until an `*_async` operation on it has been polled to its end.
 * @threads The queue's owner. */
int rdmadev_destroy_qp(struct rdmadev_qp* qp);

/** Starts rdmadev_destroy_qp(). Its CQs may be polled meanwhile, and may give its completions until
 * the operation ends.
 * @param qp  The QP.
 * @param op  Receives the operation, for rdmadev_op_poll().
 * @return 0 if it has started. -EBUSY while the application is modifying it.
 * @threads Any, but rdmadev_op_poll() must not overlap a poll of the QP's CQs. */
int rdmadev_destroy_qp_async(struct rdmadev_qp* qp, struct rdmadev_op** op);

/** Gives a QP's number.
 * @param qp  The QP.
 * @return The 24-bit number, which is the peer's dest_qp_num.
 * @threads Any. */
uint32_t rdmadev_qp_num(const struct rdmadev_qp* qp);

/** Draws a first PSN that a third party cannot guess.
 * @return A 24-bit number.
 * @threads Any. */
uint32_t rdmadev_random_psn(void);

enum rdmadev_qp_state {
  RDMADEV_QPS_RESET = 0,
  RDMADEV_QPS_INIT = 1,
  RDMADEV_QPS_RTR = 2,
  RDMADEV_QPS_RTS = 3,
  RDMADEV_QPS_SQD = 4, /**< -EOPNOTSUPP on some devices */
  RDMADEV_QPS_SQE = 5,
  RDMADEV_QPS_ERR = 6,
};

enum rdmadev_qp_attr_mask {
  RDMADEV_QP_STATE = 1 << 0,
  RDMADEV_QP_ACCESS_FLAGS = 1 << 3,
  RDMADEV_QP_PKEY_INDEX = 1 << 4,
  RDMADEV_QP_QKEY = 1 << 6,
  RDMADEV_QP_PATH = 1 << 7,
  RDMADEV_QP_PATH_MTU = 1 << 8,
  RDMADEV_QP_TIMEOUT = 1 << 9,
  RDMADEV_QP_RETRY_CNT = 1 << 10,
  RDMADEV_QP_RNR_RETRY = 1 << 11,
  RDMADEV_QP_RQ_PSN = 1 << 12,
  RDMADEV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
  RDMADEV_QP_MIN_RNR_TIMER = 1 << 15,
  RDMADEV_QP_SQ_PSN = 1 << 16,
  RDMADEV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
  RDMADEV_QP_DEST_QPN = 1 << 20,
};

struct rdmadev_qp_attr {
  uint32_t size;
  uint32_t qp_state;        /**< enum rdmadev_qp_state */
  uint32_t qp_access_flags; /**< RDMADEV_ACCESS_REMOTE_* */
  uint32_t qkey;
  uint32_t path_mtu; /**< in bytes: 256, 512, 1024, 2048 or 4096 */
  uint32_t dest_qp_num;
  uint32_t rq_psn;
  uint32_t sq_psn;
  struct rdmadev_path path;
  struct rdmadev_qp_cap cap; /**< query only */
  uint16_t pkey_index;
  uint8_t max_rd_atomic;
  uint8_t max_dest_rd_atomic;
  uint8_t min_rnr_timer; /**< the specification's code, 0 to 31 */
  uint8_t timeout;       /**< 4.096 us * 2^timeout; 0 waits for ever */
  uint8_t retry_cnt;     /**< 0 to 7 */
  uint8_t rnr_retry;     /**< 0 to 7; 7 retries for ever */
};

/** Changes a QP's state or attributes. Each change of state needs the attributes that
 * ibv_modify_qp() needs, except that there is no port to name and the P_Key index may be left out.
 * @param qp  The QP.
 * @param attr  The new values.
 * @param mask  Bits of enum rdmadev_qp_attr_mask, for the fields to take.
 * @return 0. -EINVAL if an attribute is missing or not allowed, which rdmadev_error() names; -EBUSY
 *   as for rdmadev_destroy_qp(); -EADDRNOTAVAIL if the path's source GID has been removed.
 * @threads Any. For a change to RESET, the queue's owner. */
int rdmadev_modify_qp(struct rdmadev_qp* qp, const struct rdmadev_qp_attr* attr, uint32_t mask);

/** Starts rdmadev_modify_qp().
 * @param qp,attr,mask  As for that function.
 * @param op  Receives the operation, for rdmadev_op_poll().
 * @return 0 if it has started, or an error of that function.
 * @threads As for that function. The rule covers rdmadev_op_poll() too. */
int rdmadev_modify_qp_async(struct rdmadev_qp* qp, const struct rdmadev_qp_attr* attr,
                            uint32_t mask, struct rdmadev_op** op);

/** Reads a QP's state, attributes and granted sizes.
 * @param qp  The QP.
 * @param attr  Receives them all.
 * @return 0, or -EBUSY as for rdmadev_destroy_qp().
 * @threads Any. */
int rdmadev_query_qp(struct rdmadev_qp* qp, struct rdmadev_qp_attr* attr);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
