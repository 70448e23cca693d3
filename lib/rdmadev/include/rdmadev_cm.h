/*
 * Connections by address and port, as librdmacm makes them.
 *
 *   client: create_id, resolve, [ROUTE_RESOLVED], attach_qp, connect, [ESTABLISHED]
 *   server: create_id, bind, listen, [CONNECT_REQUEST], attach_qp, accept, [ESTABLISHED]
 *   either: disconnect, [DISCONNECTED], destroy_id
 *
 * Addresses  A sockaddr_in or sockaddr_in6. On InfiniBand it is a sockaddr_in6 that holds the
 *            port's GID, and the peer sees what librdmacm calls AF_IB.
 * Progress   No function waits for the peer. The protocol is part of the device's background work
 *            (see rdmadev_progress()), and each step that needs the peer ends with an event.
 * Threads    Any thread may call any function. An id must not be destroyed while another thread
 *            uses it, or handles one of its events.
 * Errors     A call that does not fit the id's state gives -EINVAL, and an address of another
 *            family -EAFNOSUPPORT. The device's failure is told by an rdmadev_event alone.
 *            With a full heap a call gives -ENOMEM and may be repeated, and no event is lost.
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

/*
 * A channel is a ring of events. Closing the device destroys its channels and ids. -EADDRINUSE if a
 * MAD agent serves the connection manager's class.
 */
int rdmadev_cm_create_channel(struct rdmadev_device* dev, struct rdmadev_cm_channel** channel);
/* Gives -EBUSY while it has ids. */
int rdmadev_cm_destroy_channel(struct rdmadev_cm_channel* channel);
/*
 * Waits until the rejects and disconnects of all the device's ids have left the port, as
 * rdmadev_close() does, but not for answers. It is for a program that exits without closing.
 * -ETIMEDOUT if the link takes nothing for a second.
 */
int rdmadev_cm_flush(struct rdmadev_cm_channel* channel);

enum rdmadev_cm_port_space {
  RDMADEV_CM_PS_TCP = 0x0106, /* connects RC QPs */
  RDMADEV_CM_PS_UDP = 0x0111, /* finds the peer's UD QP */
};

int rdmadev_cm_create_id(struct rdmadev_cm_channel* channel, uint32_t port_space, void* context,
                         struct rdmadev_cm_id** id);
/*
 * Tells the peer, by a reject or a disconnect, and drops the id's waiting events. A listener also
 * rejects the requests whose events still wait. The QP is left as it is.
 */
int rdmadev_cm_destroy_id(struct rdmadev_cm_id* id);

/* It holds for the events that are waiting, too. */
int rdmadev_cm_set_context(struct rdmadev_cm_id* id, void* context);

/* Set before connect or accept. A request's id starts with the options of its listener. */
enum rdmadev_cm_option {
  RDMADEV_CM_OPT_TOS = 0,              /* the traffic class; by default 0, or the client's */
  RDMADEV_CM_OPT_ACK_TIMEOUT = 1,      /* as a QP's timeout; 17 (0.5 s), or the client's */
  RDMADEV_CM_OPT_MIN_RNR_TIMER = 2,    /* as a QP's; 12 (0.64 ms) */
  RDMADEV_CM_OPT_RESPONSE_TIMEOUT = 3, /* 4.096 us * 2^n an answer, n up to 22; 18 (1.07 s) */
  RDMADEV_CM_OPT_RETRIES = 4,          /* of an unanswered message, 0 to 15; 15 */
  RDMADEV_CM_OPT_MAX_MTU = 5,          /* the largest path MTU, in bytes; see below */
  RDMADEV_CM_OPT_IPV6_ONLY = 6,        /* before listen: 1 keeps IPv4 clients from "::"; 0 */
  RDMADEV_CM_OPT_REUSE_ADDRESS = 7,    /* ids with 1 may share a port, unless one listens; 0 */
};

/*
 * The MTU is by default the port's. On Ethernet a client asks for more than 1024 only if this
 * option, or the device's mtu= key, says that the network carries jumbo frames. A value is
 * rounded down to a power of two.
 */
int rdmadev_cm_set_option(struct rdmadev_cm_id* id, uint32_t option, uint32_t value);

/*
 * One of the device's addresses (else -EADDRNOTAVAIL), or 0.0.0.0 or :: for all. Port 0 takes a
 * free one, and a port that another id has gives -EADDRINUSE.
 */
int rdmadev_cm_bind(struct rdmadev_cm_id* id, const struct sockaddr* address);
/*
 * At most `backlog` requests (0 means 1,024, and the limit is 65,536) wait to be accepted or
 * rejected. Further ones are dropped, and their clients try again.
 */
int rdmadev_cm_listen(struct rdmadev_cm_id* id, uint32_t backlog);
/* Stops counting a request against its listener's backlog, before it is answered. */
int rdmadev_cm_leave_backlog(struct rdmadev_cm_id* id);

/*
 * Finds the way to a peer, which may be this device, and binds the id if it is not bound. It ends
 * with ROUTE_RESOLVED or, after timeout_ms at the latest, with ADDR_ERROR. -ENETUNREACH if there is
 * no route, and -ENETDOWN until a subnet manager has set an InfiniBand port up.
 */
int rdmadev_cm_resolve(struct rdmadev_cm_id* id, const struct sockaddr* peer, uint32_t timeout_ms);

/*
 * Has the connection manager change the QP's state. Now it takes an RC QP from RESET to INIT, with
 * `access` (RDMADEV_ACCESS_REMOTE_*), and a UD QP to RTS. Later it takes an RC QP to RTS, and at
 * the end to ERR, from whichever thread does the background work. It never resets or destroys one.
 * The QP and the id may be destroyed in any order; accept then gives -ENOENT.
 */
int rdmadev_cm_attach_qp(struct rdmadev_cm_id* id, struct rdmadev_qp* qp, uint32_t access);

/* The most private data that each call carries. On InfiniBand, connect carries 36 bytes more. */
enum rdmadev_cm_private_data {
  RDMADEV_CM_MAX_CONNECT_DATA = 56,
  RDMADEV_CM_MAX_ACCEPT_DATA = 196,
  RDMADEV_CM_MAX_REJECT_DATA = 148,
  RDMADEV_CM_MAX_UDP_CONNECT_DATA = 180,
  RDMADEV_CM_MAX_UDP_ACCEPT_DATA = 136, /* and reject */
};

/* As many READs and atomics as the device, and for accept the client, allows. */
#define RDMADEV_CM_MAX_DEPTH 0xff

struct rdmadev_cm_param {
  uint32_t size;
  uint32_t private_data_len;
  const void* private_data;
  uint8_t responder_resources; /* READs and atomics in flight from the peer */
  uint8_t initiator_depth;     /* and to the peer */
  uint8_t retry_count;         /* connect: for both QPs, 0 to 7 */
  uint8_t rnr_retry_count;     /* for the peer's QP, 0 to 7 */
  uint32_t qp_num;             /* with no QP attached: the caller's own */
  uint32_t srq;                /* with no QP attached: 1 if the caller's uses an SRQ */
  uint32_t reserved;
};

/* With an attached QP, a NULL param means no data, the greatest depths and 7 retries. */
int rdmadev_cm_connect(struct rdmadev_cm_id* id, const struct rdmadev_cm_param* param);
int rdmadev_cm_accept(struct rdmadev_cm_id* id, const struct rdmadev_cm_param* param);
/*
 * Answers a CONNECT_REQUEST or a CONNECT_RESPONSE, or withdraws a connect or an accept of the TCP
 * port space that has had no answer. The id is then only good for destroying.
 */
int rdmadev_cm_reject(struct rdmadev_cm_id* id, const void* private_data, uint32_t length);
/*
 * Moves an attached QP to ERR, which flushes its requests, and tells the peer. Each end gets one
 * DISCONNECTED. The end that did not start it answers by calling this, or by destroying its id.
 * -ENOTCONN if it was never connected.
 */
int rdmadev_cm_disconnect(struct rdmadev_cm_id* id);

/*
 * For a caller that attaches no QP, and changes its state itself. This fills in the attributes and
 * the mask that lead to attr->qp_state: INIT at any time, RTR and RTS after CONNECT_REQUEST or
 * CONNECT_RESPONSE. Like librdmacm's, INIT and RTR grant the peer WRITEs and, with responder
 * resources, READs and atomics. To grant less, narrow qp_access_flags in both.
 */
int rdmadev_cm_init_qp_attr(struct rdmadev_cm_id* id, struct rdmadev_qp_attr* attr, uint32_t* mask);
/*
 * A client calls it after CONNECT_RESPONSE, once its QP is in RTS; no event follows. A server may
 * call it when data arrives before ESTABLISHED, which then follows at once (else: -EISCONN).
 */
int rdmadev_cm_establish(struct rdmadev_cm_id* id);

struct rdmadev_cm_info {
  uint32_t size;
  uint32_t path_mtu;              /* in bytes */
  struct sockaddr_storage local;  /* AF_UNSPEC until it is bound */
  struct sockaddr_storage remote; /* AF_UNSPEC until it has a peer */
  struct rdmadev_path path;       /* after ROUTE_RESOLVED or CONNECT_REQUEST, as is path_mtu */
};

int rdmadev_cm_query(struct rdmadev_cm_id* id, struct rdmadev_cm_info* info);

enum rdmadev_cm_event_type {
  RDMADEV_CM_EVENT_ADDR_ERROR = 1,       /* the id may resolve again */
  RDMADEV_CM_EVENT_ROUTE_RESOLVED = 2,   /* the address is resolved too */
  RDMADEV_CM_EVENT_CONNECT_REQUEST = 4,  /* brings a new id, which the caller must destroy */
  RDMADEV_CM_EVENT_CONNECT_RESPONSE = 5, /* to a client with no attached QP */
  RDMADEV_CM_EVENT_CONNECT_ERROR = 6,    /* the attached QP could not be made ready */
  RDMADEV_CM_EVENT_UNREACHABLE = 7,      /* the peer did not answer; UDP: or it refused */
  RDMADEV_CM_EVENT_REJECTED = 8,
  RDMADEV_CM_EVENT_ESTABLISHED = 9,
  RDMADEV_CM_EVENT_DISCONNECTED = 10,
  RDMADEV_CM_EVENT_TIMEWAIT_EXIT = 15, /* the QP may be used for another connection */
};

/* The commonest of the specification's reasons. */
enum rdmadev_cm_reject_reason {
  RDMADEV_CM_REJECT_TIMEOUT = 4,
  RDMADEV_CM_REJECT_NO_LISTENER = 8,
  RDMADEV_CM_REJECT_STALE_CONNECTION = 10,
  RDMADEV_CM_REJECT_INVALID_MTU = 26,
  RDMADEV_CM_REJECT_CONSUMER = 28, /* the peer's application */
};

#define RDMADEV_CM_UDP_QKEY 0x01234567

struct rdmadev_cm_event {
  uint32_t type;  /* enum rdmadev_cm_event_type */
  int32_t status; /* 0, a negative errno, or the peer's reason for refusing */
  struct rdmadev_cm_id* id;
  struct rdmadev_cm_id* listen_id; /* CONNECT_REQUEST */
  void* context;                   /* the id's; a request's id starts with its listener's */
  /* What the peer offers, in a request or an answer, as this end would pass it to accept. */
  uint8_t responder_resources;
  uint8_t initiator_depth;
  uint8_t retry_count;
  uint8_t rnr_retry_count;
  uint32_t srq;
  uint32_t qp_num;           /* the peer's */
  uint32_t qkey;             /* UDP */
  uint32_t private_data_len; /* the whole field: the peer's data is padded with zeros */
  uint32_t reserved[3];
  uint8_t private_data[224];
};

/*
 * Takes the oldest event, or gives -EAGAIN. With a service lcore it takes no lock. Without one it
 * first calls rdmadev_progress(). An event needs no acknowledgement.
 */
int rdmadev_cm_get_event(struct rdmadev_cm_channel* channel, struct rdmadev_cm_event* event);

/*
 * Gives a descriptor for poll() or epoll, which is readable while an event waits on the channel,
 * and never writable. Do not read or close it: call rdmadev_cm_get_event() until -EAGAIN, which may
 * come at once if the event's id has been destroyed. From now on that call takes a short lock.
 * Like rdmadev_event_channel_fd(), this may start the device's thread.
 *
 * channel  The channel. Destroying it closes the descriptor.
 * Returns  The descriptor, or an error of rdmadev_event_channel_fd().
 * Threads  Any.
 */
int rdmadev_cm_channel_fd(struct rdmadev_cm_channel* channel);

const char* rdmadev_cm_event_str(uint32_t type);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
