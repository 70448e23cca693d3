/** @file
 * Management datagrams (MADs) on QP0 and QP1, RMPP, and the subnet administrator (SA).
 *
 * The work is done on a service lcore if the EAL has one. Otherwise rdmadev_mad_poll(),
 * rdmadev_progress() and rdmadev_poll() do it. A MAD's own bytes are in network order, and every
 * other number is in host order.
 */
#ifndef RDMADEV_MAD_H
#define RDMADEV_MAD_H

#include "rdmadev.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define RDMADEV_MAD_SIZE 256

struct rdmadev_mad_agent;
struct rdmadev_mad_message;

/** Has the port answer subnet and performance management, and refuse requests that no agent serves,
 * until the device is closed. Every function here that takes a device does the same, as do using
 * the connection manager and opening an InfiniBand port that has no LID yet.
 * @param dev  The device.
 * @return 0, or -EOPNOTSUPP if the device carries no MADs.
 * @threads Any. */
int rdmadev_mad_start(struct rdmadev_device* dev);

/** A field that is 0 keeps its value. */
struct rdmadev_mad_limits {
  uint32_t size;
  /** For receiving one RMPP transfer, plus 0.1 ms for each of its segments. At first 40 s. */
  uint32_t transfer_timeout_ms;
  /** The data of one transfer, in either direction. At first 256 MiB, and at most 3 GiB. */
  uint64_t max_transfer;
  /**
   * All transfers being received or not yet freed, at 1 KiB each and 256 bytes a segment. At first
   * 1 GiB.
   */
  uint64_t max_reassembly;
};

/** Sets the limits of RMPP transfers.
 * @param dev  The device.
 * @param limits  Gives the new limits, and receives those now in force.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_mad_set_limits(struct rdmadev_device* dev, struct rdmadev_mad_limits* limits);

/** Tells where a class's data begins. Each RMPP segment repeats the bytes before it.
 * @param mgmt_class  The management class.
 * @return The size of its header, in bytes.
 * @threads Any. */
uint32_t rdmadev_mad_header_size(uint8_t mgmt_class);

enum rdmadev_mad_agent_flags {
  /** The library runs RMPP for the agent. Without this, segments and ACKs pass as single MADs. */
  RDMADEV_MAD_AGENT_RMPP = 1 << 0,
};

/** An agent with no methods only gets the responses to what it sends. */
struct rdmadev_mad_agent_attr {
  uint32_t size;
  uint32_t flags;          /**< enum rdmadev_mad_agent_flags */
  uint64_t method_mask[2]; /**< it serves method m if bit m % 64 of word m / 64 is set */
  uint32_t oui;            /**< vendor classes 0x30 to 0x4f */
  uint8_t mgmt_class;
  uint8_t class_version;
  uint8_t reserved[2];
};

/** Creates an agent, which sends MADs and gets the requests of its class and methods.
 * @param dev  The device.
 * @param attr  What it serves.
 * @param agent  Receives the agent.
 * @return 0. -EADDRINUSE if another agent serves one of the methods, and -EOPNOTSUPP for a subnet
 *   management class on Ethernet.
 * @threads Any. */
int rdmadev_mad_register(struct rdmadev_device* dev, const struct rdmadev_mad_agent_attr* attr,
                         struct rdmadev_mad_agent** agent);

/** Ends an agent's transfers, drops its events and frees it. Messages that were polled stay valid.
 * @param agent  The agent.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_mad_unregister(struct rdmadev_mad_agent* agent);

/** A peer. The source of a message can be used as it is for the answer. */
struct rdmadev_mad_address {
  struct rdmadev_path path; /**< on Ethernet, a dmac of zero is looked up */
  uint32_t qp_num;          /**< 0 means 1. Subnet management classes always go to QP0. */
  uint16_t pkey_index;
  uint8_t path_bits; /**< InfiniBand: the low bits of this port's LID */
  uint8_t reserved;
};

enum rdmadev_mad_send_flags {
  RDMADEV_MAD_SEND_RMPP = 1 << 0, /**< the library fills in the RMPP header */
};

struct rdmadev_mad_send_attr {
  uint32_t size;
  uint32_t flags; /**< enum rdmadev_mad_send_flags */
  uint64_t wr_id;
  struct rdmadev_mad_address to;
  /** The class's whole header and then the data, in any number of pieces. They are copied. */
  const struct iovec* iov;
  size_t iov_count;
  /**
   * How long a request waits for its response; 0 expects none. An RMPP transfer waits as long for
   * each ACK, or 2 s if this is 0 or more than that.
   */
  uint32_t timeout_ms;
  uint32_t retries;
};

/** Starts a send, which ends in exactly one RDMADEV_MAD_EVENT_DONE. In a request, the high half of
 * the transaction ID becomes the agent's. A single MAD is padded with zeros.
 * @param agent  The agent.
 * @param attr  The message, its destination and its timeout.
 * @return 0. -EINVAL for a message shorter than its header, or longer than one MAD without RMPP;
 *   -EMSGSIZE past max_transfer; -EEXIST while a send with that class, transaction ID and peer is
 *   under way.
 * @threads Any. */
int rdmadev_mad_send(struct rdmadev_mad_agent* agent, const struct rdmadev_mad_send_attr* attr);

/** Ends sends with -ECANCELED.
 * @param agent  The agent.
 * @param wr_id  All of the agent's sends that have this wr_id end.
 * @return 0, or -ENOENT if none is under way.
 * @threads Any. */
int rdmadev_mad_cancel(struct rdmadev_mad_agent* agent, uint64_t wr_id);

enum rdmadev_mad_event_type {
  RDMADEV_MAD_EVENT_MESSAGE = 0, /**< a message that answers no send */
  RDMADEV_MAD_EVENT_DONE = 1,    /**< a send has ended; `message` is its response, if it has one */
};

struct rdmadev_mad_event {
  uint64_t wr_id;
  struct rdmadev_mad_message* message; /**< NULL, or the caller's to free */
  /**
   * 0; -ETIMEDOUT; -ECANCELED; -EHOSTUNREACH if the peer's MAC was not found; -ENOBUFS for an RMPP
   * STOP and -ECONNABORTED for an ABORT, from either end; or the device's error.
   */
  int32_t status;
  uint8_t type;        /**< enum rdmadev_mad_event_type */
  uint8_t rmpp_status; /**< the code in that STOP or ABORT */
  uint8_t reserved[10];
};

/** Calls rdmadev_progress(), then takes the agent's oldest events. With a service lcore it takes no
 * lock. Single MADs that answer no send are dropped while 4096 events wait.
 * @param agent  The agent.
 * @param events,count  Receives up to `count` events.
 * @return How many it took.
 * @threads One at a time for an agent. */
uint16_t rdmadev_mad_poll(struct rdmadev_mad_agent* agent, struct rdmadev_mad_event* events,
                          uint16_t count);

/** Measures a message, which is its class's header, once, and then its data.
 * @param message  The message.
 * @return Its length in bytes. A single MAD has 256.
 * @threads Any. */
size_t rdmadev_mad_length(const struct rdmadev_mad_message* message);

/** Tells who sent a message.
 * @param message  The message.
 * @return The address, which is valid until the message is freed.
 * @threads Any. */
const struct rdmadev_mad_address* rdmadev_mad_source(const struct rdmadev_mad_message* message);

/** Reads a message in place. A long one lies in several pieces.
 * @param message  The message.
 * @param offset  The first byte that is wanted.
 * @param length  Receives how many bytes follow in the same piece.
 * @return Their address, or NULL past the end.
 * @threads Any. */
const void* rdmadev_mad_piece(const struct rdmadev_mad_message* message, size_t offset,
                              size_t* length);

/** Copies part of a message.
 * @param message  The message.
 * @param offset  The first byte that is wanted.
 * @param to,length  Receives up to `length` bytes.
 * @return How many it copied.
 * @threads Any. */
size_t rdmadev_mad_read(const struct rdmadev_mad_message* message, size_t offset, void* to,
                        size_t length);

/** Frees a message. Free them all before closing their device.
 * @param message  The message, or NULL.
 * @threads Any. */
void rdmadev_mad_free(struct rdmadev_mad_message* message);

struct rdmadev_sa_query_attr {
  uint32_t size;
  uint16_t attribute; /**< the kind of record, such as 0x11 for NodeRecord */
  uint16_t reserved;
  uint64_t wr_id;
  uint64_t component_mask; /**< the fields of `record` that must match; 0 asks for all records */
  const void* record;
  size_t record_size;  /**< at most 200 */
  uint32_t timeout_ms; /**< at least 1 */
  uint32_t retries;
};

/** Asks the SA for a table. The query ends as a send does, and rdmadev_sa_records() checks the
 * response.
 * @param agent  An agent with RDMADEV_MAD_AGENT_RMPP.
 * @param attr  The kind of record, and the fields to match.
 * @return 0. -ENETDOWN until a subnet manager has set the port up, and -EOPNOTSUPP on Ethernet.
 * @threads Any. */
int rdmadev_sa_query(struct rdmadev_mad_agent* agent, const struct rdmadev_sa_query_attr* attr);

/** Checks a response of the SA. Record i starts at rdmadev_mad_header_size(3) + i * record_size.
 * @param response  The message of the query's RDMADEV_MAD_EVENT_DONE.
 * @param count,record_size  Receive the number of records, which may be 0, and the bytes of each.
 * @return 0. -EREMOTEIO for a refusal, -EPROTO if it is malformed, and -EINVAL if it is no response
 *   of the SA.
 * @threads Any. */
int rdmadev_sa_records(const struct rdmadev_mad_message* response, size_t* count,
                       size_t* record_size);

struct rdmadev_sa_path {
  uint32_t size;
  uint32_t path_mtu; /**< in bytes */
  struct rdmadev_path path;
  uint16_t pkey;
  uint8_t rate; /**< this and the next are in the encodings of PathRecord */
  uint8_t packet_life_time;
};

/** Asks the SA for the path to a port, and waits for the answer.
 * @param dev  The device.
 * @param dgid  That port's GID.
 * @param timeout_ms  For three tries together. At least 1.
 * @param path  Receives the path.
 * @return 0. -EHOSTUNREACH if there is none, -ETIMEDOUT if the SA is silent, or an error of
 *   rdmadev_sa_query() or rdmadev_sa_records().
 * @threads Any. */
int rdmadev_sa_get_path(struct rdmadev_device* dev, const struct rdmadev_gid* dgid,
                        uint32_t timeout_ms, struct rdmadev_sa_path* path);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
