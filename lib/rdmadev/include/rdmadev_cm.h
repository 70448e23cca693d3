/** @file
 * Connections by address and port, as librdmacm makes them.
 *
 *     client: create_id, resolve, [ROUTE_RESOLVED], attach_qp, connect, [ESTABLISHED]
 *     server: create_id, bind, listen, [CONNECT_REQUEST], attach_qp, accept, [ESTABLISHED]
 *     either: disconnect, [DISCONNECTED], destroy_id
 *
 * - An address is a sockaddr_in or sockaddr_in6; another family gives -EAFNOSUPPORT. On InfiniBand
 *   it is a sockaddr_in6 that holds the port's GID, and the peer sees what librdmacm calls AF_IB.
 * - No function waits for the peer. The protocol is part of the device's background work (see
 *   rdmadev_progress()), and each step that needs the peer ends with an event.
 * - A call that does not fit the id's state gives -EINVAL. One that gives -ENOMEM may be repeated,
 *   and no event is lost. Only an rdmadev_event reports the failure of the device.
 */
#ifndef RDMADEV_CM_H
#define RDMADEV_CM_H

#include <sys/socket.h>

#include "rdmadev.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmadev_cm_channel;
struct rdmadev_cm_id;

/** Creates a channel, which queues the events of its ids. The first starts the connection manager.
 * Closing the device destroys its channels and ids.
 * @param dev  The device.
 * @param channel  Receives the channel.
 * @return 0, or -EADDRINUSE if a MAD agent serves the connection manager's class.
 * @threads Any. */
int rdmadev_cm_create_channel(struct rdmadev_device* dev, struct rdmadev_cm_channel** channel);

/** Destroys a channel, and closes its descriptor.
 * @param channel  The channel.
 * @return 0, or -EBUSY while it has ids.
 * @threads Any. */
int rdmadev_cm_destroy_channel(struct rdmadev_cm_channel* channel);

/** Waits until the rejects and disconnects of all the device's ids have left the port, as
 * rdmadev_close() does, but not for answers. It is for a program that exits without closing.
 * @param channel  Any channel of the device.
 * @return 0, or -ETIMEDOUT if the link takes nothing for a second.
 * @threads Any. */
int rdmadev_cm_flush(struct rdmadev_cm_channel* channel);

enum rdmadev_cm_port_space {
  RDMADEV_CM_PS_TCP = 0x0106, /**< connects RC QPs */
  RDMADEV_CM_PS_UDP = 0x0111, /**< finds the peer's UD QP */
};

/** Creates an id, which is to a connection what a socket is in TCP.
 * @param channel  Where its events go.
 * @param port_space  An enum rdmadev_cm_port_space.
 * @param context  Comes back in its events. May be NULL.
 * @param id  Receives the id.
 * @return 0, or -EOPNOTSUPP for another port space.
 * @threads Any. */
int rdmadev_cm_create_id(struct rdmadev_cm_channel* channel, uint32_t port_space, void* context,
                         struct rdmadev_cm_id** id);

/** Destroys an id, tells the peer by a reject or a disconnect, and drops the id's waiting events. A
 * listener also rejects the requests whose events still wait. The QP is left as it is.
 * @param id  The id.
 * @return 0, or a common error.
 * @threads Any, while no other uses the id or handles one of its events. */
int rdmadev_cm_destroy_id(struct rdmadev_cm_id* id);

/** Replaces an id's context, also in the events that are waiting.
 * @param id  The id.
 * @param context  The new one. May be NULL.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_cm_set_context(struct rdmadev_cm_id* id, void* context);

/** Set before connect or accept. A request's id starts with the options of its listener. */
enum rdmadev_cm_option {
  RDMADEV_CM_OPT_TOS = 0,              /**< the traffic class; by default 0, or the client's */
  RDMADEV_CM_OPT_ACK_TIMEOUT = 1,      /**< as a QP's timeout; 17 (0.5 s), or the client's */
  RDMADEV_CM_OPT_MIN_RNR_TIMER = 2,    /**< as a QP's; 12 (0.64 ms) */
  RDMADEV_CM_OPT_RESPONSE_TIMEOUT = 3, /**< 4.096 us * 2^n an answer, n up to 22; 18 (1.07 s) */
  RDMADEV_CM_OPT_RETRIES = 4,          /**< of an unanswered message, 0 to 15; 15 */
  RDMADEV_CM_OPT_MAX_MTU = 5,          /**< the largest path MTU, in bytes */
  RDMADEV_CM_OPT_IPV6_ONLY = 6,        /**< before listen: 1 keeps IPv4 clients from `::`; 0 */
  RDMADEV_CM_OPT_REUSE_ADDRESS = 7,    /**< ids with 1 may share a port, unless one listens; 0 */
};

/** Sets an option of an id.
 *
 * The MTU is by default the port's. On Ethernet a client asks for more than 1024 only if
 * RDMADEV_CM_OPT_MAX_MTU, or the device's mtu= key, says that the network carries jumbo frames. A
 * value is from 256 to 4096, and is rounded down to a power of two.
 * @param id  The id.
 * @param option,value  An enum rdmadev_cm_option, and its value.
 * @return 0. -EINVAL after connect or accept, and -EOPNOTSUPP for an unknown option.
 * @threads Any. */
int rdmadev_cm_set_option(struct rdmadev_cm_id* id, uint32_t option, uint32_t value);

/** Gives an id its local address and port.
 * @param id  The id.
 * @param address  One of the device's addresses, or 0.0.0.0 or `::` for all. Port 0 means any.
 * @return 0. -EADDRNOTAVAIL if the device lacks the address or no port is free, and -EADDRINUSE if
 *   another id has the port.
 * @threads Any. */
int rdmadev_cm_bind(struct rdmadev_cm_id* id, const struct sockaddr* address);

/** Starts taking requests, each of which is a CONNECT_REQUEST. An id that is not bound gets a free
 * port on all addresses.
 * @param id  The id.
 * @param backlog  How many requests may wait to be accepted or rejected: at most 65,536, and 0
 *   means 1,024. Further ones are dropped, and their clients try again.
 * @return 0, or -EADDRINUSE if the id shares its port with another.
 * @threads Any. */
int rdmadev_cm_listen(struct rdmadev_cm_id* id, uint32_t backlog);

/** Stops counting a request against its listener's backlog, before it is answered.
 * @param id  The id of a CONNECT_REQUEST. For any other, this does nothing.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_cm_leave_backlog(struct rdmadev_cm_id* id);

/** Starts finding the route to a peer, and binds the id if it is not bound. It ends with
 * ROUTE_RESOLVED or ADDR_ERROR.
 * @param id  The id.
 * @param peer  Its address and port. It may be this device.
 * @param timeout_ms  When ADDR_ERROR comes at the latest. At least 1.
 * @return 0. -ENETUNREACH if there is no route, -ENETDOWN until a subnet manager has set an
 *   InfiniBand port up, and -EADDRNOTAVAIL if no port is free.
 * @threads Any. */
int rdmadev_cm_resolve(struct rdmadev_cm_id* id, const struct sockaddr* peer, uint32_t timeout_ms);

/** Has the connection manager change a QP's state. This call takes an RC QP to INIT, and a UD QP to
 * RTS. Later the RC QP goes to RTS, and at the end to ERR, from whichever thread does the
 * background work. The QP is never reset or destroyed. It and the id may be destroyed in any order.
 * @param id  The id.
 * @param qp  A QP in RESET: RC for the TCP port space, and UD for UDP.
 * @param access  The RDMADEV_ACCESS_REMOTE_* rights that an RC QP grants.
 * @return 0, or an error of rdmadev_modify_qp().
 * @threads Any. */
int rdmadev_cm_attach_qp(struct rdmadev_cm_id* id, struct rdmadev_qp* qp, uint32_t access);

/** The most private data that each call carries. On InfiniBand, connect carries 36 bytes more. */
enum rdmadev_cm_private_data {
  RDMADEV_CM_MAX_CONNECT_DATA = 56,
  RDMADEV_CM_MAX_ACCEPT_DATA = 196,
  RDMADEV_CM_MAX_REJECT_DATA = 148,
  RDMADEV_CM_MAX_UDP_CONNECT_DATA = 180,
  RDMADEV_CM_MAX_UDP_ACCEPT_DATA = 136, /**< and reject */
};

/** As many READs and atomics as the device, and for accept the client, allows. */
#define RDMADEV_CM_MAX_DEPTH 0xff

struct rdmadev_cm_param {
  uint32_t size;
  uint32_t private_data_len;
  const void* private_data;
  uint8_t responder_resources; /**< READs and atomics in flight from the peer */
  uint8_t initiator_depth;     /**< and to the peer */
  uint8_t retry_count;         /**< connect: for both QPs, 0 to 7 */
  uint8_t rnr_retry_count;     /**< for the peer's QP, 0 to 7 */
  uint32_t qp_num;             /**< with no QP attached: the caller's own */
  uint32_t srq;                /**< with no QP attached: 1 if the caller's uses an SRQ */
  uint32_t reserved;
};

/** Sends a request. It ends with ESTABLISHED (CONNECT_RESPONSE if an RC QP is not attached),
 * REJECTED, UNREACHABLE or CONNECT_ERROR.
 * @param id  An id that has had ROUTE_RESOLVED.
 * @param param  With an attached QP, NULL means no data, the greatest depths and 7 retries.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_cm_connect(struct rdmadev_cm_id* id, const struct rdmadev_cm_param* param);

/** Takes an attached RC QP to RTS, and answers the request. In the TCP port space, ESTABLISHED
 * follows when the client has confirmed.
 * @param id  The id of a CONNECT_REQUEST.
 * @param param  As for rdmadev_cm_connect().
 * @return 0. -ENOENT if the attached QP has been destroyed, or an error of rdmadev_modify_qp().
 * @threads Any. */
int rdmadev_cm_accept(struct rdmadev_cm_id* id, const struct rdmadev_cm_param* param);

/** Refuses a CONNECT_REQUEST or a CONNECT_RESPONSE, or withdraws a connect or an accept of the TCP
 * port space that has had no answer. The id can then only be destroyed.
 * @param id  The id.
 * @param private_data,length  For the peer: see enum rdmadev_cm_private_data. May be NULL and 0.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_cm_reject(struct rdmadev_cm_id* id, const void* private_data, uint32_t length);

/** Moves an attached QP to ERR, which flushes its requests, and tells the peer. Each end gets one
 * DISCONNECTED. The end that did not start it answers by calling this, or by destroying its id.
 * @param id  The id.
 * @return 0, or -ENOTCONN if it was never connected.
 * @threads Any. */
int rdmadev_cm_disconnect(struct rdmadev_cm_id* id);

/** Prepares rdmadev_modify_qp() for a caller that attaches no QP. Like librdmacm's, INIT and RTR
 * grant the peer WRITEs and, with responder resources, READs and atomics. To grant less, narrow
 * qp_access_flags in both.
 * @param id  The id.
 * @param attr  Gives qp_state: INIT at any time, RTR or RTS after CONNECT_REQUEST or
 *   CONNECT_RESPONSE. Receives the attributes that lead there.
 * @param mask  Receives their mask.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_cm_init_qp_attr(struct rdmadev_cm_id* id, struct rdmadev_qp_attr* attr, uint32_t* mask);

/** Completes the handshake. A client calls it after CONNECT_RESPONSE, once its QP is in RTS; no
 * event follows. A server may call it when data arrives before ESTABLISHED, which then follows at
 * once.
 * @param id  The id.
 * @return 0, or -EISCONN if the connection is established already.
 * @threads Any. */
int rdmadev_cm_establish(struct rdmadev_cm_id* id);

struct rdmadev_cm_info {
  uint32_t size;
  uint32_t path_mtu;              /**< in bytes */
  struct sockaddr_storage local;  /**< AF_UNSPEC until it is bound */
  struct sockaddr_storage remote; /**< AF_UNSPEC until it has a peer */
  struct rdmadev_path path;       /**< after ROUTE_RESOLVED or CONNECT_REQUEST, as is path_mtu */
};

/** Reads an id's addresses, path and MTU.
 * @param id  The id.
 * @param info  Receives them.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_cm_query(struct rdmadev_cm_id* id, struct rdmadev_cm_info* info);

enum rdmadev_cm_event_type {
  RDMADEV_CM_EVENT_ADDR_ERROR = 1,       /**< the id may resolve again */
  RDMADEV_CM_EVENT_ROUTE_RESOLVED = 2,   /**< the address is resolved too */
  RDMADEV_CM_EVENT_CONNECT_REQUEST = 4,  /**< brings a new id, which the caller must destroy */
  RDMADEV_CM_EVENT_CONNECT_RESPONSE = 5, /**< to a client with no attached QP */
  RDMADEV_CM_EVENT_CONNECT_ERROR = 6,    /**< the attached QP could not be made ready */
  RDMADEV_CM_EVENT_UNREACHABLE = 7,      /**< the peer did not answer; UDP: or it refused */
  RDMADEV_CM_EVENT_REJECTED = 8,
  RDMADEV_CM_EVENT_ESTABLISHED = 9,
  RDMADEV_CM_EVENT_DISCONNECTED = 10,
  RDMADEV_CM_EVENT_TIMEWAIT_EXIT = 15, /**< the QP may be used for another connection */
};

/** The commonest of the specification's reasons. */
enum rdmadev_cm_reject_reason {
  RDMADEV_CM_REJECT_TIMEOUT = 4,
  RDMADEV_CM_REJECT_NO_LISTENER = 8,
  RDMADEV_CM_REJECT_STALE_CONNECTION = 10,
  RDMADEV_CM_REJECT_INVALID_MTU = 26,
  RDMADEV_CM_REJECT_CONSUMER = 28, /**< the peer's application */
};

#define RDMADEV_CM_UDP_QKEY 0x01234567

struct rdmadev_cm_event {
  uint32_t type;  /**< enum rdmadev_cm_event_type */
  int32_t status; /**< 0, a negative errno, or the peer's reason for refusing */
  struct rdmadev_cm_id* id;
  struct rdmadev_cm_id* listen_id; /**< CONNECT_REQUEST */
  void* context;                   /**< the id's; a request's id starts with its listener's */
  /** What the peer offers, in a request or an answer, as this end would pass it to accept. */
  uint8_t responder_resources;
  uint8_t initiator_depth;
  uint8_t retry_count;
  uint8_t rnr_retry_count;
  uint32_t srq;
  uint32_t qp_num;           /**< the peer's */
  uint32_t qkey;             /**< UDP */
  uint32_t private_data_len; /**< the whole field: the peer's data is padded with zeros */
  uint32_t reserved[3];
  uint8_t private_data[224];
};

/** Calls rdmadev_progress(), then takes the oldest event. With a service lcore it takes no lock.
 * @param channel  The channel.
 * @param event  Receives the event, which needs no acknowledgement.
 * @return 0, or -EAGAIN if none waits.
 * @threads Any. Each event goes to one caller. */
int rdmadev_cm_get_event(struct rdmadev_cm_channel* channel, struct rdmadev_cm_event* event);

/** Gives a descriptor for poll() or epoll, which is readable while an event waits on the channel,
 * and never writable. Do not read or close it: call rdmadev_cm_get_event() until -EAGAIN, which may
 * come at once if the event's id has been destroyed. From now on that call takes a short lock. Like
 * rdmadev_event_channel_fd(), this may start the device's thread.
 * @param channel  The channel. Destroying it closes the descriptor.
 * @return The descriptor, or an error of rdmadev_event_channel_fd().
 * @threads Any. */
int rdmadev_cm_channel_fd(struct rdmadev_cm_channel* channel);

/** Names an event, as "ESTABLISHED".
 * @param type  An enum rdmadev_cm_event_type.
 * @return Text that stays valid for ever. For any other number it is "an unknown event".
 * @threads Any. */
const char* rdmadev_cm_event_str(uint32_t type);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
