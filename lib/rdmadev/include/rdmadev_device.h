/** @file
 * Devices, their addresses and their events. Include rdmadev.h. */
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

/** Describes this thread's last failure: the operation, the cause and any remedy.
 * @return Text that the thread's next call of another function may replace; "" before any failure.
 * @threads Any. Each has its own text. */
const char* rdmadev_error(void);

/** Gives this thread's last failure as a number. Success does not clear it.
 * @return A negative errno, or 0 before any failure.
 * @threads Any. Each has its own number. */
int rdmadev_errno(void);

/** Opens a card that is bound to vfio-pci, or an emulated one, and resets it. Each ip= (IPv4 or
 * IPv6) becomes a GID, in order from index 0. With none, an Ethernet port gets the link-local IPv6
 * address of its MAC. It speaks the card's newest RoCE, unless roce=v1 or roce=v2 says which.
 * @param spec  A name and keys, which docs/api.md lists: "0000:3b:00.0,ip=192.0.2.1/24", or
 *   "emu_mlx5,port=net_tap0,ip=192.0.2.1/24".
 * @param dev  Receives the device.
 * @return 0. -ENODEV if there is no such card, or it is not bound to vfio-pci or cannot be started;
 *   -EBUSY if it has an owner; the system's errno if VFIO refuses or a file cannot be opened.
 * @threads Any. */
int rdmadev_open(const char* spec, struct rdmadev_device** dev);

/** Waits for operations in flight, destroys what is left on the device, and stops it.
 * @param dev  The device.
 * @return 0, or a common error. The handle is freed either way.
 * @threads Any, while no other uses the device or its objects. */
int rdmadev_close(struct rdmadev_device* dev);

/** Does one bounded step of the device's background work: events, firmware page requests and, for
 * an emulated device, the card itself. If the EAL had a service lcore when the device was opened,
 * that lcore does this work. Otherwise rdmadev_poll() does it, and a thread that waits in another
 * way (watching memory, say) calls this.
 *
 * A step starts firmware commands, and later steps collect the answers. It waits for one only to
 * restart a failed management QP and, on InfiniBand, after the subnet manager has changed the port
 * or for the first MAD in a partition.
 * @param dev  The device.
 * @threads Any. */
void rdmadev_progress(struct rdmadev_device* dev);

/** Sleeps between calls of rdmadev_progress(), until an emulated device may have work. The timers
 * of ARP, MADs and connections do not end the sleep. A card raises no interrupt, so on a card this
 * just sleeps, for at most 1 ms. It does the same once rdmadev_event_channel_fd() has started the
 * device's thread.
 * @param dev  The device.
 * @param timeout_us  The longest sleep.
 * @return 1 at once if, since the last call, an emulated device has worked, been given work or
 *   raised an event. Otherwise 0.
 * @threads One at a time for a device. */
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
  RDMADEV_CAP_INDIRECT_MR = 1 << 11, /**< rdmadev_alloc_indirect_mr() */
};

enum rdmadev_doorbell {
  RDMADEV_DOORBELL_MMIO = 0,    /**< a store to the device's BAR */
  RDMADEV_DOORBELL_TRAPPED = 1, /**< a call into the emulator in this process */
};

struct rdmadev_info {
  uint32_t size;
  uint16_t vendor_id;
  uint16_t device_id;
  char name[64];
  char driver[16];
  char fw_ver[32];
  uint64_t node_guid;
  uint64_t capabilities; /**< enum rdmadev_capability */
  int32_t numa_node;     /**< -1 if unknown */
  uint32_t doorbell;     /**< enum rdmadev_doorbell */
  uint32_t max_msg_sz;
  uint32_t max_qp;
  uint32_t max_qp_wr;
  uint32_t max_sge; /**< of any request, READs too */
  uint32_t max_inline_data;
  uint32_t max_qp_rd_atom;      /**< READs and atomics in flight, as responder */
  uint32_t max_qp_init_rd_atom; /**< the same, as requester */
  uint32_t max_cq;
  uint32_t max_cqe;
  uint32_t max_mr;
  uint32_t max_fast_reg_pages; /**< of 4 KiB */
  uint32_t max_srq_wr;
  uint32_t max_srq_sge;
  uint32_t max_tags;
  uint32_t max_pd;
  uint32_t max_srq;
  uint32_t ack_delay;     /**< the longest that it takes to acknowledge: 4.096 us * 2^n */
  uint32_t max_gids;      /**< the addresses that the port can have at one time */
  uint64_t max_mr_size;   /**< in bytes */
  uint64_t page_size_cap; /**< the page sizes that a region may use, ORed together */
  uint32_t max_mw;        /**< windows and regions share max_mr */
  uint32_t max_ah;
  uint32_t max_res_rd_atom; /**< READs and atomics in flight, as responder, on all QPs together */
  uint32_t max_mr_ranges;   /**< in one indirect region */
  uint32_t max_tag_ops;     /**< the largest max_ops of a tag-matching queue */
  uint32_t reserved;
  /**
   * The largest WQE, in bytes, that is written to the card itself when it is posted alone, so that
   * the card need not fetch it. If that is 0, no_blueflame says why.
   */
  uint32_t max_blueflame;
  char no_blueflame[124];
};

/** Reads the device's identity, capabilities and limits. It asks no firmware.
 * @param dev  The device.
 * @param info  Receives them.
 * @return 0, or a common error.
 * @threads Any. */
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

/** A device has one port. */
struct rdmadev_port_info {
  uint32_t size;
  uint32_t state;        /**< enum rdmadev_port_state */
  uint32_t link_layer;   /**< enum rdmadev_link_layer */
  uint32_t active_mtu;   /**< the largest path MTU, in bytes */
  uint32_t gid_count;    /**< the entry of an address that has been removed stays, as all zeros */
  uint16_t lid;          /**< InfiniBand */
  uint8_t mac[6];        /**< Ethernet */
  uint32_t roce_version; /**< Ethernet: 1 or 2, for all its GIDs */
  uint32_t speed_mbps;   /**< Ethernet: 0 while the link is down, or if the driver cannot tell */
};

/** Reads the port's present state.
 * @param dev  The device.
 * @param info  Receives it.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_query_port(struct rdmadev_device* dev, struct rdmadev_port_info* info);

/** On RoCEv2 an IPv6 address, or an IPv4-mapped one. */
struct rdmadev_gid {
  uint8_t raw[16];
};

/** Reads an entry of the port's GID table.
 * @param dev  The device.
 * @param index  Below the port's gid_count.
 * @param gid  Receives the GID.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_query_gid(struct rdmadev_device* dev, uint32_t index, struct rdmadev_gid* gid);

/** An InfiniBand port, in the encodings of PortInfo. */
struct rdmadev_subnet_info {
  uint32_t size;
  uint32_t capability_mask;
  uint64_t port_guid;
  uint64_t system_image_guid;
  uint16_t lid;
  uint16_t sm_lid;
  uint8_t state; /**< enum rdmadev_port_state */
  uint8_t phys_state;
  uint8_t lmc;
  uint8_t sm_sl;
  uint8_t subnet_timeout;
  uint8_t active_width;
  uint8_t active_speed; /**< as in libibverbs: 1 SDR, 2 DDR, 4 QDR, 16 FDR, 32 EDR, 64 HDR */
  uint8_t grh_required; /**< every path needs a dgid, as on a virtual function */
  uint32_t pkey_count;
};

/** Reads what the subnet manager has given an InfiniBand port.
 * @param dev  The device.
 * @param info  Receives it.
 * @return 0, or -EOPNOTSUPP on Ethernet.
 * @threads Any. */
int rdmadev_query_subnet(struct rdmadev_device* dev, struct rdmadev_subnet_info* info);

/** Reads an entry of the port's P_Key table. An Ethernet port has one, 0xffff.
 * @param dev  The device.
 * @param index  Below the port's pkey_count.
 * @param pkey  Receives the P_Key.
 * @return 0, or a common error.
 * @threads Any. */
int rdmadev_query_pkey(struct rdmadev_device* dev, uint32_t index, uint16_t* pkey);

enum rdmadev_port_capability {
  RDMADEV_PORT_SM = 1 << 1,
  RDMADEV_PORT_CM_SUP = 1 << 16,
  RDMADEV_PORT_SNMP_TUNNEL_SUP = 1 << 17,
  RDMADEV_PORT_DEVICE_MGMT_SUP = 1 << 19,
  RDMADEV_PORT_VENDOR_CLASS_SUP = 1 << 20,
};

/** Changes the capabilities that an InfiniBand port announces.
 * @param dev  The device.
 * @param set_capabilities,clear_capabilities  Bits of enum rdmadev_port_capability, none in both.
 * @return 0, or -EOPNOTSUPP on Ethernet.
 * @threads Any. */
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
  RDMADEV_EVENT_COMPLETION = 32, /**< on a CQ, after rdmadev_req_notify_cq() */
};

struct rdmadev_event {
  uint32_t type; /**< enum rdmadev_event_type */
  uint32_t reserved;
  union {
    struct rdmadev_cq* cq;
    struct rdmadev_qp* qp;
    struct rdmadev_srq* srq;
  } element;
  void* context; /**< the element's, from its creation */
};

/** Calls rdmadev_progress(), then takes the oldest event of the device, its port or an object that
 * has no event channel. Destroying an object drops its waiting events.
 * @param dev  The device.
 * @param event  Receives the event, which needs no acknowledgement.
 * @return 0, or -EAGAIN if none waits.
 * @threads Any. Each event goes to one caller. */
int rdmadev_get_event(struct rdmadev_device* dev, struct rdmadev_event* event);

/** Names an event, as "QP_FATAL".
 * @param type  An enum rdmadev_event_type.
 * @return Text that stays valid for ever. For any other number it is "an unknown event".
 * @threads Any. */
const char* rdmadev_event_str(uint32_t type);

/** Creates an event channel. Channels let several parts of an application share a device, and let
 * each sleep in epoll.
 *
 *     CQ, SRQ or QP created with .channel = A  -->  channel A
 *     CQ, SRQ or QP created with no channel    -->  rdmadev_get_event()
 *     the device and its port                  -->  every channel, and rdmadev_get_event()
 *
 * An event that is raised again while it waits is delivered once, so a channel never overflows. If
 * the device has failed, RDMADEV_EVENT_DEVICE_FATAL waits on the new channel.
 * @param dev  The device whose objects may name the channel.
 * @param channel  Receives the channel.
 * @return 0, or -ENOMEM.
 * @threads Any. */
int rdmadev_create_event_channel(struct rdmadev_device* dev,
                                 struct rdmadev_event_channel** channel);

/** Destroys a channel, drops its waiting events and closes its descriptor.
 * @param channel  The channel.
 * @return 0, or -EBUSY while a CQ, SRQ or QP names it.
 * @threads Any, while no other uses the channel or waits on its descriptor. */
int rdmadev_destroy_event_channel(struct rdmadev_event_channel* channel);

/** Takes the channel's oldest event, and does not wait for one. It first calls rdmadev_progress().
 * @param channel  The channel.
 * @param event  Receives the event, which needs no acknowledgement.
 * @return 0, or -EAGAIN if none waits.
 * @threads Any. Each event goes to one caller. */
int rdmadev_get_channel_event(struct rdmadev_event_channel* channel, struct rdmadev_event* event);

/** Gives a descriptor for poll() or epoll, which is readable while an event waits on the channel,
 * and never writable. Do not read or close it: call rdmadev_get_channel_event() until -EAGAIN.
 *
 * The device's background work must go on while the application sleeps. So unless a service lcore
 * does it, the device's first descriptor starts one thread, which lasts until rdmadev_close(). It
 * blocks all signals, and has the CPU affinity of the caller. A card raises no interrupt: the
 * thread looks at it at intervals that grow to 1 ms as it stays quiet.
 * @param channel  The channel.
 * @return The descriptor, which is the same each time. -EMFILE or -ENFILE if none can be opened,
 *   and -ENOMEM if the thread cannot be started.
 * @threads Any. */
int rdmadev_event_channel_fd(struct rdmadev_event_channel* channel);

/** Advances an operation of a function named `*_async`. Such a function starts what its blocking
 * twin does, and does not wait for the firmware. It does wait while another thread is in a blocking
 * call, and a registration pins its memory first.
 *
 * Until the operation ends, keep its output pointers valid, and leave alone an object that is being
 * modified or destroyed. That object may still raise events, and is intact if the operation fails.
 * @param op  The operation. rdmadev_close() ends those that are left.
 * @return -EINPROGRESS until it ends. Then the twin's result: the outputs are stored, and `op` is
 *   freed.
 * @threads One at a time for an operation. */
int rdmadev_op_poll(struct rdmadev_op* op);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
