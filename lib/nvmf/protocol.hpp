// The formats of NVMe over RDMA that libnvme's headers lack, and this target's limits.
#pragma once

#include <nvme/types.h>

#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

namespace nvmf {

static_assert(std::endian::native == std::endian::little);

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

constexpr uint32_t page_size = 4096;
constexpr uint32_t max_in_capsule = page_size;
constexpr uint32_t max_transfer = 1 << 20;
constexpr uint16_t max_queue_depth = 128;
constexpr uint16_t admin_queue_depth = 32;
constexpr uint16_t max_io_queues = 128;
constexpr uint32_t max_nsid = NVME_ID_NS_LIST_MAX;
constexpr uint16_t any_controller = 0xffff;
constexpr uint32_t nvme_version = 0x10400;
constexpr std::string_view discovery_nqn = NVME_DISC_SUBSYS_NAME;

enum class SglType : uint8_t { in_capsule = 0x01, keyed = 0x40, keyed_invalidate = 0x4f };

struct Sgl {
  uint64_t address;      // in a capsule, the offset
  uint64_t length : 24;  // in a capsule, the low byte of the key extends it
  uint64_t key : 32;
  SglType type : 8;
};

constexpr uint8_t command_uses_sgl = 0x40;

struct Command {
  uint8_t opcode;
  uint8_t flags = command_uses_sgl;
  uint16_t id;
  uint32_t nsid;  // a Fabrics command has its type here
  uint32_t cdw2, cdw3;
  uint64_t metadata;
  Sgl sgl = {.type = SglType::keyed};
  uint32_t cdw10, cdw11, cdw12, cdw13, cdw14, cdw15;

  bool is_fabrics() const { return opcode == nvme_admin_fabrics; }
  uint8_t fabrics_type() const { return nsid; }
  uint64_t first_block() const { return uint64_t{cdw11} << 32 | cdw10; }
  uint32_t block_count() const { return (cdw12 & 0xffff) + 1; }
  bool has(nvme_io_control_flags flag) const { return (cdw12 >> 16 & flag) != 0; }
};
static_assert(sizeof(Command) == 64);

// The low bits of an opcode, or of a Fabrics command's type, say which way its data go.
inline bool sends_to_host(const Command& command) {
  return ((command.is_fabrics() ? command.fabrics_type() : command.opcode) & 2) != 0;
}

// As in a completion, without the phase bit: the code, its type and Do Not Retry.
using Status = uint16_t;

constexpr Status success = 0;
constexpr Status generic_error(int code) { return code | NVME_SC_DNR; }
constexpr Status specific_error(int code) {
  return generic_error(NVME_SCT_CMD_SPECIFIC << NVME_SCT_SHIFT | code);
}
constexpr Status media_error(int code) {
  return generic_error(NVME_SCT_MEDIA << NVME_SCT_SHIFT | code);
}
constexpr Status invalid_opcode = generic_error(NVME_SC_INVALID_OPCODE);
constexpr Status invalid_field = generic_error(NVME_SC_INVALID_FIELD);
constexpr Status invalid_namespace = generic_error(NVME_SC_INVALID_NS);
constexpr Status out_of_sequence = generic_error(NVME_SC_CMD_SEQ_ERROR);
// The host may try these again.
constexpr Status out_of_memory = NVME_SC_INTERNAL;
constexpr Status path_error = NVME_SCT_PATH << NVME_SCT_SHIFT | NVME_SC_ANA_INTERNAL_PATH_ERROR;

struct Completion {
  uint64_t result;
  uint16_t sq_head;
  uint16_t sq_id;
  uint16_t command_id;
  uint16_t status_and_phase;

  Status status() const { return status_and_phase >> 1; }
};
static_assert(sizeof(Completion) == 16);

// The connection manager's private data.
struct QueueRequest {
  uint16_t format;
  uint16_t queue_id;
  uint16_t host_receive_size;
  uint16_t host_send_size;  // counted from 0
  uint16_t controller_id;
  uint8_t reserved[22];
};
static_assert(sizeof(QueueRequest) == 32);

struct QueueReply {
  uint16_t format;
  uint16_t receive_size;
  uint8_t reserved[28];
};

enum class Refusal : uint16_t {
  length = 1,
  format = 2,
  queue_id = 3,
  send_size = 4,
  receive_size = 5,
  no_resources = 6,
  responder_resources = 7,
};

inline std::string_view name_of(Refusal reason) {
  constexpr std::string_view names[] = {"no reason",         "invalid private data length",
                                        "invalid format",    "invalid queue id",
                                        "invalid send size", "invalid receive size",
                                        "no resources",      "invalid responder resources"};
  const auto index = static_cast<size_t>(reason);
  return names[index < std::size(names) ? index : 0];
}

struct QueueRefusal {
  uint16_t format;
  Refusal reason;
};

template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// The text in a field that is padded with zeroes, or filled.
template <size_t Size>
std::string_view text_of(const char (&field)[Size]) {
  return {field, strnlen(field, Size)};
}

template <size_t Size>
void set_text(char (&field)[Size], std::string_view text, char padding = '\0') {
  std::memset(field, padding, Size);
  text.copy(field, Size);
}

}  // namespace nvmf
