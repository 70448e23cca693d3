// Commands that start and stop a function, and lend it memory.
#pragma once

#include "lib/base/layout.hpp"

namespace rdmadev::mlx5::hw {

// A BlueField's Arm cores have functions of their own, which embedded_cpu_function names.
RDMADEV_LAYOUT(EnableHcaIn, 0x80,
  (Bits, embedded_cpu_function, 0x40, 1)
  (Bits, function_id, 0x50, 16));

RDMADEV_LAYOUT(DisableHcaIn, 0x80,
  (Bits, embedded_cpu_function, 0x40, 1)
  (Bits, function_id, 0x50, 16));

// Bit n of supported_issi_dw0 stands for interface step n.
RDMADEV_LAYOUT(QueryIssiOut, 0x380,
  (Bits, current_issi, 0x50, 16)
  (Bits, supported_issi_dw0, 0x360, 32));

RDMADEV_LAYOUT(SetIssiIn, 0x80,
  (Bits, current_issi, 0x50, 16));

RDMADEV_LAYOUT(InitHcaIn, 0x100,
  (Bytes, sw_owner_id, 0x80, 128));

RDMADEV_NAMED_ENUM(TeardownProfile, uint16_t,
  (graceful_close, 0)
  (force_close, 1)
  (prepare_fast_teardown, 2));

RDMADEV_LAYOUT(TeardownHcaIn, 0x80,
  (Bits, profile, 0x50, 16));

// State 1 says that a forced or fast teardown failed.
RDMADEV_LAYOUT(TeardownHcaOut, 0x80,
  (Bits, state, 0x7f, 1));

RDMADEV_LAYOUT(QueryAdapterParamBlock, 0x800,
  (Bits, ieee_vendor_id, 0xc8, 24)
  (Bits, vsd_vendor_id, 0xf0, 16)
  (Bytes, vsd_contd_psid, 0x780, 128));

RDMADEV_LAYOUT(QueryAdapterOut, 0x880,
  (Part<QueryAdapterParamBlock>, query_adapter_struct, 0x80));

inline constexpr uint32_t firmware_page_size = 4096;

RDMADEV_NAMED_ENUM(QueryPagesOpMod, uint16_t,
  (boot_pages, 1)
  (init_pages, 2)
  (regular_pages, 3));

RDMADEV_LAYOUT(QueryPagesIn, 0x80,
  (Bits, op_mod, 0x30, 16)
  (Bits, embedded_cpu_function, 0x40, 1)
  (Bits, function_id, 0x50, 16));

// The count is signed: below zero, the firmware has pages to return.
RDMADEV_LAYOUT(QueryPagesOut, 0x80,
  (Bits, embedded_cpu_function, 0x40, 1)
  (Bits, function_id, 0x50, 16)
  (Bits, num_pages, 0x60, 32));

RDMADEV_NAMED_ENUM(ManagePagesOpMod, uint16_t,
  (cannot_give, 0)
  (give, 1)
  (take, 2));

RDMADEV_LAYOUT(ManagePagesIn, 0x80,
  (Bits, op_mod, 0x30, 16)
  (Bits, embedded_cpu_function, 0x40, 1)
  (Bits, function_id, 0x50, 16)
  (Bits, input_num_entries, 0x60, 32)
  (Bits64, pas, 0x80));

RDMADEV_LAYOUT(ManagePagesOut, 0x80,
  (Bits, output_num_entries, 0x40, 32)
  (Bits64, pas, 0x80));

}  // namespace rdmadev::mlx5::hw
