/*
 * Management datagrams (MADs) on QP0 and QP1, RMPP, and the subnet administrator (SA).
 *
 * The work is done on a service lcore if the EAL has one. Otherwise rdmadev_mad_poll(),
 * rdmadev_progress() and rdmadev_poll() do it. Any thread may call any function, unless it says
 * otherwise. A MAD's own bytes are in network order, and every other number is in host order.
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

/*
 * From now until the device is closed, the port answers subnet and performance management, and
 * refuses requests that no agent serves. Every function here that takes a device does the same, as
 * do using the connection manager and opening an InfiniBand port that has no LID yet.
 */
int rdmadev_mad_start(struct rdmadev_device* dev);

/* A field that is 0 keeps its value. */
struct rdmadev_mad_limits {
  uint32_t size;
  /* For receiving one RMPP transfer, plus 0.1 ms for each of its segments. At first 40 s. */
  uint32_t transfer_timeout_ms;
  /* The data of one transfer, in either direction. At first 256 MiB. */
  uint64_t max_transfer;
  /*
   * All transfers being received or not yet freed, at 1 KiB each and 256 bytes a segment. At first
   * 1 GiB.
   */
  uint64_t max_reassembly;
};

/* Sets the limits, and writes back those now in force. */
int rdmadev_mad_set_limits(struct rdmadev_device* dev, struct rdmadev_mad_limits* limits);

/* The bytes before a class's data. Each RMPP segment repeats them. */
uint32_t rdmadev_mad_header_size(uint8_t mgmt_class);

enum rdmadev_mad_agent_flags {
  /* The library runs RMPP for the agent. Without this, segments and ACKs pass as single MADs. */
  RDMADEV_MAD_AGENT_RMPP = 1 << 0,
};

/* An agent with no methods only gets the responses to what it sends. */
struct rdmadev_mad_agent_attr {
  uint32_t size;
  uint32_t flags;          /* enum rdmadev_mad_agent_flags */
  uint64_t method_mask[2]; /* it serves method m if bit m % 64 of word m / 64 is set */
  uint32_t oui;            /* vendor classes 0x30 to 0x4f */
  uint8_t mgmt_class;
  uint8_t class_version;
  uint8_t reserved[2];
};

/* -EADDRINUSE if another agent serves one of the methods. */
int rdmadev_mad_register(struct rdmadev_device* dev, const struct rdmadev_mad_agent_attr* attr,
                         struct rdmadev_mad_agent** agent);
/* Ends its transfers and drops its events. Messages that were polled stay valid. */
int rdmadev_mad_unregister(struct rdmadev_mad_agent* agent);

/* A peer. The source of a message can be used as it is for the answer. */
struct rdmadev_mad_address {
  struct rdmadev_path path; /* on Ethernet, a dmac of zero is looked up */
  uint32_t qp_num;          /* 0 means 1. Subnet management classes always go to QP0. */
  uint16_t pkey_index;
  uint8_t path_bits; /* InfiniBand: the low bits of this port's LID */
  uint8_t reserved;
};

enum rdmadev_mad_send_flags {
  RDMADEV_MAD_SEND_RMPP = 1 << 0, /* the library fills in the RMPP header */
};

struct rdmadev_mad_send_attr {
  uint32_t size;
  uint32_t flags; /* enum rdmadev_mad_send_flags */
  uint64_t wr_id;
  struct rdmadev_mad_address to;
  /* The class's whole header and then the data, in any number of pieces. They are copied. */
  const struct iovec* iov;
  size_t iov_count;
  /*
   * How long a request waits for its response; 0 expects none. An RMPP transfer waits as long for
   * each ACK, or 2 s if this is 0 or more than that.
   */
  uint32_t timeout_ms;
  uint32_t retries;
};

/*
 * Starts a send, which ends in exactly one RDMADEV_MAD_EVENT_DONE. In a request, the high half of
 * the transaction ID becomes the agent's. A single MAD is padded with zeros.
 *
 * -EINVAL for a message shorter than its header, or longer than one MAD without RMPP; -EMSGSIZE
 * past max_transfer; -EEXIST while a send with that class, transaction ID and peer is under way.
 */
int rdmadev_mad_send(struct rdmadev_mad_agent* agent, const struct rdmadev_mad_send_attr* attr);

/* Ends the agent's sends of that wr_id with -ECANCELED. -ENOENT if none is under way. */
int rdmadev_mad_cancel(struct rdmadev_mad_agent* agent, uint64_t wr_id);

enum rdmadev_mad_event_type {
  RDMADEV_MAD_EVENT_MESSAGE = 0, /* a message that answers no send */
  RDMADEV_MAD_EVENT_DONE = 1,    /* a send has ended; `message` is its response, if it has one */
};

struct rdmadev_mad_event {
  uint64_t wr_id;
  struct rdmadev_mad_message* message; /* NULL, or the caller's to free */
  /*
   * 0; -ETIMEDOUT; -ECANCELED; -EHOSTUNREACH if the peer's MAC was not found; -ENOBUFS for an RMPP
   * STOP and -ECONNABORTED for an ABORT, from either end; or the device's error.
   */
  int32_t status;
  uint8_t type;        /* enum rdmadev_mad_event_type */
  uint8_t rmpp_status; /* the code in that STOP or ABORT */
  uint8_t reserved[10];
};

/*
 * Takes up to count events from the agent's ring, and returns how many. With a service lcore it
 * takes no lock. One thread at a time polls an agent. Single MADs that answer no send are dropped
 * while 4096 events wait.
 */
uint16_t rdmadev_mad_poll(struct rdmadev_mad_agent* agent, struct rdmadev_mad_event* events,
                          uint16_t count);

/* A message is its class's header, once, and then its data. A single MAD has 256 bytes. */
size_t rdmadev_mad_length(const struct rdmadev_mad_message* message);
const struct rdmadev_mad_address* rdmadev_mad_source(const struct rdmadev_mad_message* message);
/* Gives the bytes at an offset where they lie, and how many follow there; NULL past the end. */
const void* rdmadev_mad_piece(const struct rdmadev_mad_message* message, size_t offset,
                              size_t* length);
/* Copies up to length bytes from an offset, and returns how many. */
size_t rdmadev_mad_read(const struct rdmadev_mad_message* message, size_t offset, void* to,
                        size_t length);
/* Free every message before closing its device. NULL is allowed. */
void rdmadev_mad_free(struct rdmadev_mad_message* message);

struct rdmadev_sa_query_attr {
  uint32_t size;
  uint16_t attribute; /* the kind of record, such as 0x11 for NodeRecord */
  uint16_t reserved;
  uint64_t wr_id;
  uint64_t component_mask; /* the fields of `record` that must match; 0 asks for all records */
  const void* record;
  size_t record_size;  /* at most 200 */
  uint32_t timeout_ms; /* at least 1 */
  uint32_t retries;
};

/*
 * Asks the SA for a table, on an agent with RDMADEV_MAD_AGENT_RMPP. It ends as any send does.
 * -ENETDOWN until a subnet manager has set the port up.
 */
int rdmadev_sa_query(struct rdmadev_mad_agent* agent, const struct rdmadev_sa_query_attr* attr);

/*
 * Checks the SA's response: -EREMOTEIO for a refusal, and -EPROTO if it is malformed. Record i
 * starts at rdmadev_mad_header_size(3) + i * record_size.
 */
int rdmadev_sa_records(const struct rdmadev_mad_message* response, size_t* count,
                       size_t* record_size);

struct rdmadev_sa_path {
  uint32_t size;
  uint32_t path_mtu; /* in bytes */
  struct rdmadev_path path;
  uint16_t pkey;
  uint8_t rate; /* this and the next are in the encodings of PathRecord */
  uint8_t packet_life_time;
};

/*
 * Waits for the path to a port, with three tries in timeout_ms. -EHOSTUNREACH if there is none,
 * -ETIMEDOUT if the SA is silent, and the errors of the two above.
 */
int rdmadev_sa_get_path(struct rdmadev_device* dev, const struct rdmadev_gid* dgid,
                        uint32_t timeout_ms, struct rdmadev_sa_path* path);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
