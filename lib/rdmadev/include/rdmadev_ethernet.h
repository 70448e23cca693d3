/** @file
 * An Ethernet port's flow control, priorities and link modes. The device keys pfc=, trust=,
 * dscp_map=, speed=, autoneg= and fec= set them.
 */
#ifndef RDMADEV_ETHERNET_H
#define RDMADEV_ETHERNET_H

#include "rdmadev.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/** The groups of fields in struct rdmadev_ethernet_info. */
enum rdmadev_ethernet_part {
  RDMADEV_ETHERNET_FLOW_CONTROL = 1 << 0,
  RDMADEV_ETHERNET_TRUST = 1 << 1,
  RDMADEV_ETHERNET_LINK_MODES = 1 << 2,
  RDMADEV_ETHERNET_FEC = 1 << 3,
  RDMADEV_ETHERNET_PAUSE_COUNTS = 1 << 4,
};

/** Where the port reads a packet's priority. */
enum rdmadev_trust {
  RDMADEV_TRUST_PCP = 1,  /**< in the VLAN tag */
  RDMADEV_TRUST_DSCP = 2, /**< in the IP header */
};

/** Forward error correction, by ethtool's names. */
enum rdmadev_fec {
  RDMADEV_FEC_AUTO = 0,
  RDMADEV_FEC_OFF = 1,
  RDMADEV_FEC_BASER = 2,
  RDMADEV_FEC_RS = 3,
  RDMADEV_FEC_LLRS = 4,
};

struct rdmadev_ethernet_info {
  uint32_t size;
  uint32_t known; /**< enum rdmadev_ethernet_part; the fields of the other groups are zero */
  /**
   * Always filled in: the priority of each DSCP, which is a path's sl for a traffic_class of four
   * times that DSCP. Where the card has no such table, it is the DSCP divided by 8.
   */
  uint8_t dscp_priority[64];

  /** FLOW_CONTROL. With rx the port obeys pause frames, and with tx it sends them. */
  uint8_t pfc_rx; /**< a bit for each priority */
  uint8_t pfc_tx;
  uint8_t pause_rx; /**< 1 for global pause, which stops all priorities */
  uint8_t pause_tx;

  /* TRUST */
  uint8_t trust; /**< enum rdmadev_trust */

  /* FEC */
  uint8_t fec;        /**< enum rdmadev_fec: what was asked for */
  uint8_t active_fec; /**< what the link uses; AUTO while there is none to name */

  /* LINK_MODES */
  uint8_t autoneg;
  uint32_t speeds_mbps[16]; /**< at which the link may come up, slowest first, and then zeros */

  /** PAUSE_COUNTS, in frames. They are the port's own, and do not start again when it is opened. */
  uint64_t rx_pause_ctrl_phy;
  uint64_t tx_pause_ctrl_phy;
  uint64_t rx_prio_pause[8];
  uint64_t tx_prio_pause[8];
};

/** Reads the port's settings and its pause counters, which takes firmware commands.
 * @param dev  The device.
 * @param info  Receives them.
 * @return 0, or -EOPNOTSUPP on InfiniBand.
 * @threads Any. */
int rdmadev_query_ethernet(struct rdmadev_device* dev, struct rdmadev_ethernet_info* info);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
