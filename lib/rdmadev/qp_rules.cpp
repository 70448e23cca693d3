#include "lib/rdmadev/qp_rules.hpp"

#include <bit>

#include "lib/rdmadev/api.hpp"
#include "lib/rdmadev/memory_rules.hpp"
#include "lib/rdmadev/rings/request_rules.hpp"

namespace rdmadev {
namespace {

constexpr std::array<std::string_view, 7> state_names = {"RESET", "INIT", "RTR", "RTS",
                                                         "SQD",   "SQE",  "ERR"};
constexpr uint32_t max_24_bits = 0xffffff;

// One attribute: its bit, its place in the structure and, for a number, its largest value.
struct Attribute {
  uint32_t bit;
  std::string_view name;
  size_t offset;
  size_t size;
  uint32_t max;
};

#define RDMADEV_ATTRIBUTE(bit, member, max) \
  Attribute { bit, #bit, offsetof(rdmadev_qp_attr, member), sizeof(rdmadev_qp_attr::member), max }

constexpr std::array attributes = {
    RDMADEV_ATTRIBUTE(RDMADEV_QP_STATE, qp_state, RDMADEV_QPS_ERR),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_ACCESS_FLAGS, qp_access_flags,
                      remote_access | RDMADEV_ACCESS_LOCAL_WRITE),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_PKEY_INDEX, pkey_index, UINT16_MAX),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_QKEY, qkey, UINT32_MAX),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_PATH, path, UINT32_MAX),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_PATH_MTU, path_mtu, 4096),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_TIMEOUT, timeout, 31),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_RETRY_CNT, retry_cnt, 7),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_RNR_RETRY, rnr_retry, 7),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_RQ_PSN, rq_psn, max_24_bits),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, UINT8_MAX),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_MIN_RNR_TIMER, min_rnr_timer, 31),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_SQ_PSN, sq_psn, max_24_bits),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, UINT8_MAX),
    RDMADEV_ATTRIBUTE(RDMADEV_QP_DEST_QPN, dest_qp_num, max_24_bits),
};

struct Rule {
  uint32_t required = 0;
  uint32_t optional = 0;
};

// The InfiniBand specification's QP state transitions (qp_state_table in Linux's core/verbs.c),
// without the alternate path.
std::optional<Rule> rule_for(uint32_t type, uint32_t from, uint32_t to) {
  const bool datagram = type == RDMADEV_QPT_UD;
  const bool reliable = !datagram && type != RDMADEV_QPT_UC;
  const uint32_t guard = datagram ? RDMADEV_QP_QKEY : RDMADEV_QP_ACCESS_FLAGS;
  const uint32_t peer =
      datagram ? 0
               : RDMADEV_QP_PATH | RDMADEV_QP_PATH_MTU | RDMADEV_QP_DEST_QPN | RDMADEV_QP_RQ_PSN;
  const uint32_t rnr_timer = reliable ? RDMADEV_QP_MIN_RNR_TIMER : 0;
  const uint32_t responder = reliable ? rnr_timer | RDMADEV_QP_MAX_DEST_RD_ATOMIC : 0;
  const uint32_t timeout = reliable ? RDMADEV_QP_TIMEOUT : 0;
  const uint32_t requester =
      reliable ? RDMADEV_QP_RETRY_CNT | RDMADEV_QP_RNR_RETRY | RDMADEV_QP_MAX_QP_RD_ATOMIC : 0;
  const auto is = [&](uint32_t before, uint32_t after) { return from == before && to == after; };

  if (to == RDMADEV_QPS_RESET || (to == RDMADEV_QPS_ERR && from != RDMADEV_QPS_RESET)) {
    return Rule{};
  }
  if (is(RDMADEV_QPS_RESET, RDMADEV_QPS_INIT)) {
    return Rule{guard, RDMADEV_QP_PKEY_INDEX};
  }
  if (is(RDMADEV_QPS_INIT, RDMADEV_QPS_INIT)) {
    return Rule{0, guard | RDMADEV_QP_PKEY_INDEX};
  }
  // Each end of XRC lacks half of RC, and may leave out that half's attributes.
  if (is(RDMADEV_QPS_INIT, RDMADEV_QPS_RTR)) {
    return Rule{peer | (type == RDMADEV_QPT_XRC_SEND ? 0 : responder),
                guard | responder | RDMADEV_QP_PKEY_INDEX};
  }
  if (is(RDMADEV_QPS_RTR, RDMADEV_QPS_RTS)) {
    return Rule{RDMADEV_QP_SQ_PSN | timeout | (type == RDMADEV_QPT_XRC_RECV ? 0 : requester),
                guard | requester | rnr_timer};
  }
  if (to == RDMADEV_QPS_RTS && from >= RDMADEV_QPS_RTS && from != RDMADEV_QPS_ERR) {
    return Rule{0, guard | rnr_timer};
  }
  if (to == RDMADEV_QPS_SQD && (from == RDMADEV_QPS_RTS || from == RDMADEV_QPS_SQD)) {
    return Rule{0, from == RDMADEV_QPS_SQD ? guard | rnr_timer : 0};
  }
  return std::nullopt;
}

std::string names_in(uint32_t mask) {
  std::string names;
  for (const Attribute& attribute : attributes) {
    if ((mask & attribute.bit) != 0) {
      names += fmt::format(" {}", attribute.name);
      mask &= ~attribute.bit;
    }
  }
  return mask == 0 ? names : fmt::format("{} {:#x}", names, mask);
}

Result<> check_transition(const rdmadev_qp& qp, uint32_t to, uint32_t mask) {
  const uint32_t from = qp.state;
  const std::optional<Rule> rule = rule_for(qp.init.qp_type, from, to);
  if (!rule) {
    return fail(EINVAL, "a QP cannot go from {} to {}", state_names[from], state_names[to]);
  }
  if (const uint32_t missing = rule->required & ~mask) {
    return fail(EINVAL, "going from {} to {} also needs{}", state_names[from], state_names[to],
                names_in(missing));
  }
  if (const uint32_t extra = mask & ~(rule->required | rule->optional | RDMADEV_QP_STATE)) {
    return fail(EINVAL, "going from {} to {}, this type of QP does not take{}", state_names[from],
                state_names[to], names_in(extra));
  }
  return {};
}

Result<> check_against_device(Device& device, const rdmadev_qp_attr& attr, uint32_t mask) {
  const rdmadev_info& info = device.info();
  RDMADEV_TRY(check_range("max_rd_atomic", attr.max_rd_atomic, 0, info.max_qp_init_rd_atom));
  RDMADEV_TRY(check_range("max_dest_rd_atomic", attr.max_dest_rd_atomic, 0, info.max_qp_rd_atom));
  if ((attr.qp_access_flags & RDMADEV_ACCESS_REMOTE_ATOMIC) != 0) {
    RDMADEV_TRY(require(device, RDMADEV_CAP_ATOMIC, "atomics"));
  }
  if ((mask & RDMADEV_QP_PATH) == 0) {
    return {};
  }
  const rdmadev_port_info& port = device.port();
  if (!std::has_single_bit(attr.path_mtu) || attr.path_mtu < 256 ||
      attr.path_mtu > port.active_mtu) {
    return fail(EINVAL,
                "path_mtu is {}, and must be a power of two from 256 to the port's {} bytes",
                attr.path_mtu, port.active_mtu);
  }
  return check_path(attr.path, port);
}

Result<> check_type(const Device& device, uint32_t type) {
  switch (type) {
    case RDMADEV_QPT_RC:
      return {};
    case RDMADEV_QPT_UC:
      return require(device, RDMADEV_CAP_UC, "UC");
    case RDMADEV_QPT_UD:
      return require(device, RDMADEV_CAP_UD, "UD");
    case RDMADEV_QPT_XRC_SEND:
    case RDMADEV_QPT_XRC_RECV:
      return require(device, RDMADEV_CAP_XRC, "XRC");
    default:
      return fail(EINVAL, "{} is not a qp_type", type);
  }
}

Result<> check_receive_side(rdmadev_qp_init_attr& attr) {
  const bool xrc = attr.qp_type == RDMADEV_QPT_XRC_SEND || attr.qp_type == RDMADEV_QPT_XRC_RECV;
  if (xrc || attr.srq != nullptr) {
    attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
  }
  if (xrc) {
    attr.recv_cq = nullptr;
  } else if (attr.recv_cq == nullptr) {
    return fail(EINVAL, "the QP needs a recv_cq");
  }
  if (attr.srq == nullptr) {
    return {};
  }
  const uint32_t srq_type = attr.srq->attr.srq_type;
  const bool fits = (attr.qp_type == RDMADEV_QPT_RC && srq_type != RDMADEV_SRQT_XRC) ||
                    (attr.qp_type == RDMADEV_QPT_UD && srq_type == RDMADEV_SRQT_BASIC);
  if (!fits) {
    return fail(EINVAL, "a basic srq serves RC and UD QPs, and a tag-matching one RC");
  }
  return {};
}

}  // namespace

Result<rdmadev_qp_init_attr> check_init_attr(const Device& device, rdmadev_qp_init_attr attr) {
  RDMADEV_TRY(check_type(device, attr.qp_type));
  RDMADEV_TRY(check_receive_side(attr));
  if (attr.qp_type == RDMADEV_QPT_XRC_RECV) {
    if (attr.xrcd == nullptr) {
      return fail(EINVAL, "an XRC_RECV QP needs an xrcd");
    }
    attr.cap = {};
    attr.send_cq = nullptr;
  } else {
    if (attr.send_cq == nullptr) {
      return fail(EINVAL, "the QP needs a send_cq");
    }
    attr.xrcd = nullptr;
  }
  RDMADEV_TRY(check_same_device(device, {attr.send_cq, attr.recv_cq, attr.srq, attr.xrcd}));

  const rdmadev_info& info = device.info();
  RDMADEV_TRY(check_range("flags", attr.flags, 0, 2 * RDMADEV_QP_CREATE_CARD_CHECKS - 1));
  if ((attr.flags & RDMADEV_QP_CREATE_MASKED_ATOMICS) != 0) {
    RDMADEV_TRY(require(device, RDMADEV_CAP_MASKED_ATOMIC, "masked atomics"));
  }
  RDMADEV_TRY(check_range("cap.reserved", attr.cap.reserved[0] | attr.cap.reserved[1], 0, 0));
  RDMADEV_TRY(check_range("max_send_wr", attr.cap.max_send_wr, 0, info.max_qp_wr));
  RDMADEV_TRY(check_range("max_recv_wr", attr.cap.max_recv_wr, 0, info.max_qp_wr));
  RDMADEV_TRY(check_range("max_send_sge", attr.cap.max_send_sge, 0, info.max_sge));
  RDMADEV_TRY(check_range("max_recv_sge", attr.cap.max_recv_sge, 0, info.max_sge));
  RDMADEV_TRY(check_range("max_inline_data", attr.cap.max_inline_data, 0, info.max_inline_data));
  if ((attr.flags & RDMADEV_QP_CREATE_MEMORY_OPS) != 0 &&
      (opcodes_of(attr.qp_type) & opcodes::key_changes) == 0) {
    return fail(EOPNOTSUPP, "only RC and UC QPs take RDMADEV_QP_CREATE_MEMORY_OPS");
  }
  return attr;
}

Result<rdmadev_qp_attr> check_modify(const rdmadev_qp& qp, const rdmadev_qp_attr& attr,
                                     uint32_t mask) {
  rdmadev_qp_attr next = qp.attr;
  next.qp_state = qp.state;
  for (const Attribute& attribute : attributes) {
    if ((mask & attribute.bit) == 0) {
      continue;
    }
    const auto* given = reinterpret_cast<const std::byte*>(&attr) + attribute.offset;
    uint32_t number = 0;
    std::memcpy(&number, given, std::min(attribute.size, sizeof number));
    RDMADEV_TRY(check_range(attribute.name, number, 0, attribute.max));
    std::memcpy(reinterpret_cast<std::byte*>(&next) + attribute.offset, given, attribute.size);
  }
  RDMADEV_TRY(check_transition(qp, next.qp_state, mask));
  RDMADEV_TRY(check_against_device(qp.device, next, mask));
  return next.qp_state == RDMADEV_QPS_RESET ? rdmadev_qp_attr{} : next;
}

Result<> check_path(const rdmadev_path& path, const rdmadev_port_info& port) {
  const auto is_zero = [](const auto& bytes) {
    return std::ranges::all_of(bytes, [](uint8_t byte) { return byte == 0; });
  };
  const bool ethernet = port.link_layer == RDMADEV_LINK_LAYER_ETHERNET;
  RDMADEV_TRY(check_range("sgid_index", path.sgid_index, 0, port.gid_count - 1));
  RDMADEV_TRY(check_range("flow_label", path.flow_label, 0, 0xfffff));
  RDMADEV_TRY(check_range("sl", path.sl, 0, ethernet ? 7 : 15));
  if (!is_zero(path.reserved)) {
    return fail(EINVAL, "the path's reserved bytes must be zero");
  }
  if (ethernet && (is_zero(path.dgid.raw) || is_zero(path.dmac))) {
    return fail(EINVAL, "a path on Ethernet needs a dgid and a dmac");
  }
  if (!ethernet && path.dlid == 0) {
    return fail(EINVAL, "a path on InfiniBand needs a dlid");
  }
  return {};
}

}  // namespace rdmadev
