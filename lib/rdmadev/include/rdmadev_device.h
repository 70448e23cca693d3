/* Devices, their addresses and their events. Include rdmadev.h. */
#ifndef RDMADEV_DEVICE_H
#define RDMADEV_DEVICE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmadev_device;
struct rdmadev_cq;
struct rdmadev_event_channel;
struct rdmadev_op;
struct rdmadev_qp;
struct rdmadev_srq;

/*
 * This thread's last failure: the operation, the cause and, where there is one, the remedy. The
 * thread's next call of any other function may replace it.
 */
const char* rdmadev_error(void);
/* The same failure as a negative errno. */
int rdmadev_errno(void);

/*
 * Opens a card that is bound to vfio-pci, "0000:3b:00.0,ip=192.0.2.1/24", or an emulated one,
 * "emu_mlx5,port=net_tap0,ip=192.0.2.1/24". Each ip= (IPv4 or IPv6) becomes a GID, in order from
 * index 0. With none, an Ethernet port gets the link-local IPv6 address of its MAC. It speaks the
 * newest RoCE that the card has, unless roce=v1 or roce=v2 says which.
 *
 * -ENODEV if there is no such card or it is not bound to vfio-pci, -EBUSY if it has an owner, and
 * the system's error if VFIO refuses, or a file that is needed cannot be opened.
 */
int rdmadev_open(const char* spec, struct rdmadev_device** dev);

/* Destroys what is left on the device, and frees the handle whatever it returns. */
int rdmadev_close(struct rdmadev_device* dev);

/*
 * Does one bounded step of the device's background work: events, firmware page requests and, for an
 * emulated device, the card itself. If the EAL had a service lcore when the device was opened, that
 * lcore does this work. Otherwise rdmadev_poll() does it, and a thread that waits in another way
 * (watching memory, say) calls this. A step starts firmware commands, and later steps collect the
 * answers. It waits for one only to restart a management QP that has failed and, on InfiniBand,
 * after the subnet manager has changed the port or for the first MAD in a partition.
 */
void rdmadev_progress(struct rdmadev_device* dev);

/*
 * Lets a thread sleep between calls to rdmadev_progress(). It gives 1 at once if, since the last
 * call, an emulated device has worked, been given work or raised an event. Otherwise it sleeps
 * until the device may have work, at most timeout_us, and gives 0. A card raises no interrupt, so
 * there it sleeps for timeout_us or 1 ms, whichever is less. The timers of ARP, MADs and
 * connections do not end the sleep. One thread at a time may call it. Once a descriptor has started
 * the device's thread (see rdmadev_event_channel_fd()), every device sleeps here as a card does.
 */
int rdmadev_wait(struct rdmadev_device* dev, uint32_t timeout_us);

enum rdmadev_capability {
  RDMADEV_CAP_UC = 1 << 0,
  RDMADEV_CAP_UD = 1 << 1,
  RDMADEV_CAP_XRC = 1 << 2,
  RDMADEV_CAP_ATOMIC = 1 << 3,
  RDMADEV_CAP_SRQ = 1 << 4,
  RDMADEV_CAP_TAG_MATCHING = 1 << 5,
  RDMADEV_CAP_FAST_REG = 1 << 6,
  RDMADEV_CAP_MW_TYPE_1 = 1 << 7,
  RDMADEV_CAP_MW_TYPE_2 = 1 << 8,
  RDMADEV_CAP_RESIZE_CQ = 1 << 9,
  RDMADEV_CAP_MASKED_ATOMIC = 1 << 10,
  RDMADEV_CAP_INDIRECT_MR = 1 << 11, /* rdmadev_alloc_indirect_mr() */
};

enum rdmadev_doorbell {
  RDMADEV_DOORBELL_MMIO = 0,    /* a store to the device's BAR */
  RDMADEV_DOORBELL_TRAPPED = 1, /* a call into the emulator in this process */
};

struct rdmadev_info {
  uint32_t size;
  uint16_t vendor_id;
  uint16_t device_id;
  char name[64];
  char driver[16];
  char fw_ver[32];
  uint64_t node_guid;
  uint64_t capabilities; /* enum rdmadev_capability */
  int32_t numa_node;     /* -1 if unknown */
  uint32_t doorbell;     /* enum rdmadev_doorbell */
  uint32_t max_msg_sz;
  uint32_t max_qp;
  uint32_t max_qp_wr;
  uint32_t max_sge; /* of any request, READs too */
  uint32_t max_inline_data;
  uint32_t max_qp_rd_atom;      /* READs and atomics in flight, as responder */
  uint32_t max_qp_init_rd_atom; /* the same, as requester */
  uint32_t max_cq;
  uint32_t max_cqe;
  uint32_t max_mr;
  uint32_t max_fast_reg_pages; /* of 4 KiB */
  uint32_t max_srq_wr;
  uint32_t max_srq_sge;
  uint32_t max_tags;
  uint32_t max_pd;
  uint32_t max_srq;
  uint32_t ack_delay;     /* the longest that it takes to acknowledge: 4.096 us * 2^n */
  uint32_t max_gids;      /* the addresses that the port can have at one time */
  uint64_t max_mr_size;   /* in bytes */
  uint64_t page_size_cap; /* the page sizes that a region may use, ORed together */
  uint32_t max_mw;        /* windows and regions share max_mr */
  uint32_t max_ah;
  uint32_t max_res_rd_atom; /* READs and atomics in flight, as responder, on all QPs together */
  uint32_t max_mr_ranges;   /* in one indirect region */
  uint32_t max_tag_ops;     /* the largest max_ops of a tag-matching queue */
  uint32_t reserved;
  /*
   * The largest WQE, in bytes, that is written to the card itself when it is posted alone, so that
   * the card need not fetch it. If that is 0, no_blueflame says why.
   */
  uint32_t max_blueflame;
  char no_blueflame[124];
};

int rdmadev_query(struct rdmadev_device* dev, struct rdmadev_info* info);

enum rdmadev_port_state {
  RDMADEV_PORT_DOWN = 1,
  RDMADEV_PORT_INIT = 2,
  RDMADEV_PORT_ARMED = 3,
  RDMADEV_PORT_ACTIVE = 4,
};

enum rdmadev_link_layer {
  RDMADEV_LINK_LAYER_INFINIBAND = 1,
  RDMADEV_LINK_LAYER_ETHERNET = 2,
};

/* A device has one port. */
struct rdmadev_port_info {
  uint32_t size;
  uint32_t state;        /* enum rdmadev_port_state */
  uint32_t link_layer;   /* enum rdmadev_link_layer */
  uint32_t active_mtu;   /* the largest path MTU, in bytes */
  uint32_t gid_count;    /* the entry of an address that has been removed stays, as all zeros */
  uint16_t lid;          /* InfiniBand */
  uint8_t mac[6];        /* Ethernet */
  uint32_t roce_version; /* Ethernet: 1 or 2, for all its GIDs */
  uint32_t speed_mbps;   /* Ethernet: 0 while the link is down, or if the driver cannot tell */
};

int rdmadev_query_port(struct rdmadev_device* dev, struct rdmadev_port_info* info);

/* On RoCEv2 an IPv6 address, or an IPv4 one as ::ffff:a.b.c.d. */
struct rdmadev_gid {
  uint8_t raw[16];
};

int rdmadev_query_gid(struct rdmadev_device* dev, uint32_t index, struct rdmadev_gid* gid);

/* An InfiniBand port, in the encodings of PortInfo. */
struct rdmadev_subnet_info {
  uint32_t size;
  uint32_t capability_mask;
  uint64_t port_guid;
  uint64_t system_image_guid;
  uint16_t lid;
  uint16_t sm_lid;
  uint8_t state; /* enum rdmadev_port_state */
  uint8_t phys_state;
  uint8_t lmc;
  uint8_t sm_sl;
  uint8_t subnet_timeout;
  uint8_t active_width;
  uint8_t active_speed; /* as in libibverbs: 1 SDR, 2 DDR, 4 QDR, 16 FDR, 32 EDR, 64 HDR */
  uint8_t grh_required; /* every path needs a dgid, as on a virtual function */
  uint32_t pkey_count;
};

/* -EOPNOTSUPP on Ethernet. */
int rdmadev_query_subnet(struct rdmadev_device* dev, struct rdmadev_subnet_info* info);
/* An Ethernet port has one P_Key, 0xffff. */
int rdmadev_query_pkey(struct rdmadev_device* dev, uint32_t index, uint16_t* pkey);

enum rdmadev_port_capability {
  RDMADEV_PORT_SM = 1 << 1,
  RDMADEV_PORT_CM_SUP = 1 << 16,
  RDMADEV_PORT_SNMP_TUNNEL_SUP = 1 << 17,
  RDMADEV_PORT_DEVICE_MGMT_SUP = 1 << 19,
  RDMADEV_PORT_VENDOR_CLASS_SUP = 1 << 20,
};

/* Changes what an InfiniBand port announces. -EOPNOTSUPP on Ethernet. */
int rdmadev_modify_port(struct rdmadev_device* dev, uint32_t set_capabilities,
                        uint32_t clear_capabilities);

enum rdmadev_event_type {
  RDMADEV_EVENT_CQ_ERR = 0,
  RDMADEV_EVENT_QP_FATAL = 1,
  RDMADEV_EVENT_QP_REQ_ERR = 2,
  RDMADEV_EVENT_QP_ACCESS_ERR = 3,
  RDMADEV_EVENT_COMM_EST = 4,
  RDMADEV_EVENT_SQ_DRAINED = 5,
  RDMADEV_EVENT_DEVICE_FATAL = 8,
  RDMADEV_EVENT_PORT_ACTIVE = 9,
  RDMADEV_EVENT_PORT_ERR = 10,
  RDMADEV_EVENT_LID_CHANGE = 11,
  RDMADEV_EVENT_PKEY_CHANGE = 12,
  RDMADEV_EVENT_SRQ_ERR = 14,
  RDMADEV_EVENT_SRQ_LIMIT_REACHED = 15,
  RDMADEV_EVENT_QP_LAST_WQE_REACHED = 16,
  RDMADEV_EVENT_CLIENT_REREGISTER = 17,
  RDMADEV_EVENT_GID_CHANGE = 18,
  RDMADEV_EVENT_COMPLETION = 32, /* on a CQ, after rdmadev_req_notify_cq() */
};

struct rdmadev_event {
  uint32_t type; /* enum rdmadev_event_type */
  uint32_t reserved;
  union {
    struct rdmadev_cq* cq;
    struct rdmadev_qp* qp;
    struct rdmadev_srq* srq;
  } element;
  void* context; /* the element's, from its creation */
};

/*
 * Takes the oldest event, or gives -EAGAIN. These are the events of the device, of its port and of
 * the objects that have no event channel. Destroying an object drops its waiting events.
 */
int rdmadev_get_event(struct rdmadev_device* dev, struct rdmadev_event* event);

/*
 * Names an event, as "QP_FATAL".
 *
 * type     An enum rdmadev_event_type.
 * Returns  Text that stays valid for ever. For any other number it is "an unknown event".
 * Threads  Any.
 */
const char* rdmadev_event_str(uint32_t type);

/*
 * Event channels let several parts of an application share a device, and let each sleep in epoll.
 *
 *   CQ, SRQ or QP created with .channel = A  -->  channel A
 *   CQ, SRQ or QP created with no channel    -->  rdmadev_get_event()
 *   the device and its port                  -->  every channel, and rdmadev_get_event()
 *
 * An event that is raised again while it waits is delivered once, so a channel never overflows.
 */

/*
 * Creates an event channel. If the device has failed, RDMADEV_EVENT_DEVICE_FATAL waits on it.
 *
 * dev      The device whose objects may name the channel.
 * channel  Receives the channel.
 * Returns  0, or -ENOMEM.
 * Threads  Any.
 */
int rdmadev_create_event_channel(struct rdmadev_device* dev,
                                 struct rdmadev_event_channel** channel);

/*
 * Destroys a channel, drops its waiting events and closes its descriptor.
 *
 * channel  The channel.
 * Returns  0, or -EBUSY while a CQ, SRQ or QP names it.
 * Threads  Any, while no other uses the channel or waits on its descriptor.
 */
int rdmadev_destroy_event_channel(struct rdmadev_event_channel* channel);

/*
 * Takes the channel's oldest event, and does not wait for one. It first calls rdmadev_progress().
 *
 * channel  The channel.
 * event    Receives the event, which needs no acknowledgement.
 * Returns  0, or -EAGAIN if none waits.
 * Threads  Any. Each event goes to one caller.
 */
int rdmadev_get_channel_event(struct rdmadev_event_channel* channel, struct rdmadev_event* event);

/*
 * Gives a descriptor for poll() or epoll, which is readable while an event waits on the channel,
 * and never writable. Do not read or close it: call rdmadev_get_channel_event() until -EAGAIN.
 *
 * The device's background work must go on while the application sleeps. So unless a service lcore
 * does it, the device's first descriptor starts one thread, which lasts until rdmadev_close(). It
 * blocks all signals, and has the CPU affinity of the caller. A card raises no interrupt: the
 * thread looks at it at intervals that grow to 1 ms as it stays quiet.
 *
 * channel  The channel.
 * Returns  The descriptor, which is the same each time. -EMFILE or -ENFILE if none can be opened,
 *          and -ENOMEM if the thread cannot be started.
 * Threads  Any.
 */
int rdmadev_event_channel_fd(struct rdmadev_event_channel* channel);

/*
 * A function named *_async starts what its plain twin does, and returns without waiting for the
 * firmware. This gives -EINPROGRESS until that is done. Then it stores the twin's outputs, frees
 * the operation and returns the twin's result. Until then, keep the output pointers valid, and
 * leave a QP that is being modified alone. One thread at a time polls an operation, and
 * rdmadev_close() ends those that are left. Starting one waits while another thread is in a plain
 * call, and a registration pins its memory first.
 *
 * An object that is being destroyed must be left alone too. It may raise events until the operation
 * ends, and is still whole if the operation fails.
 */
int rdmadev_op_poll(struct rdmadev_op* op);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
