// Creating, changing and reading queue pairs.
#include "lib/compat/verbs/objects.hpp"
#include "lib/rdmadev/rings/request_rules.hpp"

namespace compat {
namespace {

template <class Result>
Result capacities_as(const auto& cap) {
  return {cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge, cap.max_recv_sge,
          cap.max_inline_data};
}

constexpr uint32_t psn_mask = 0xffffff;

uint64_t operations_of(ibv_qp_type type) {
  require(type == IBV_QPT_XRC_RECV || rdmadev::opcodes_of(type) != 0,
          type == IBV_QPT_RAW_PACKET || type == IBV_QPT_DRIVER ? EOPNOTSUPP : EINVAL,
          "the types of QP are RC, UC, UD and XRC");
  const auto unless = [](uint64_t capabilities, uint32_t opcodes) {
    return (device_info().capabilities & capabilities) == 0 ? opcodes : 0;
  };
  const uint32_t lacking =
      unless(RDMADEV_CAP_ATOMIC, rdmadev::opcodes::atomics) |
      unless(RDMADEV_CAP_MW_TYPE_1 | RDMADEV_CAP_MW_TYPE_2, rdmadev::opcodes::key_changes);
  // Each operation's flag is 1 << its opcode. libibverbs gives the later opcodes other meanings.
  return (rdmadev::opcodes_of(type) & ~lacking) % (2 * IBV_QP_EX_WITH_SEND_WITH_INV);
}

rdmadev_qp_attr query_native_qp(const Qp& qp) {
  rdmadev_qp_attr attr{.size = sizeof attr};
  check(rdmadev_query_qp(qp.native, &attr));
  return attr;
}

// What the program gave, with the queues that this type of QP lacks left out.
ibv_qp visible_part(ibv_context* context, const ibv_qp_init_attr_ex& attr) {
  const bool is_target = attr.qp_type == IBV_QPT_XRC_RECV;
  const bool receives = !is_target && attr.qp_type != IBV_QPT_XRC_SEND;
  const uint32_t domain = is_target ? IBV_QP_INIT_ATTR_XRCD : IBV_QP_INIT_ATTR_PD;
  require((attr.comp_mask & domain) != 0 && (is_target ? attr.xrcd != nullptr : attr.pd != nullptr),
          EINVAL, "an XRC target needs an xrcd, and any other QP a pd");
  return {.context = context,
          .qp_context = attr.qp_context,
          .pd = is_target ? nullptr : attr.pd,
          .send_cq = is_target ? nullptr : attr.send_cq,
          .recv_cq = receives ? attr.recv_cq : nullptr,
          .srq = receives ? attr.srq : nullptr,
          .qp_type = attr.qp_type};
}

ibv_qp* make_qp(ibv_context* context, ibv_qp_init_attr_ex& attr) {
  require_own(context);
  const auto has = [&](uint32_t bits) { return (attr.comp_mask & bits) != 0; };
  require(attr.comp_mask < 2 * IBV_QP_INIT_ATTR_SEND_OPS_FLAGS &&
              (!has(IBV_QP_INIT_ATTR_CREATE_FLAGS) ||
               attr.create_flags < 2 * IBV_QP_CREATE_PCI_WRITE_END_PADDING),
          EINVAL, "the QP's comp_mask or create_flags hold an unknown bit");
  require(!has(~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)),
          EOPNOTSUPP, "QPs have no TSO or RSS");
  // With no multicast, there is none to loop back.
  require(!has(IBV_QP_INIT_ATTR_CREATE_FLAGS) ||
              (attr.create_flags & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) == 0,
          EOPNOTSUPP, "the QP's create_flags are for raw Ethernet or IPoIB");
  const uint64_t possible = operations_of(attr.qp_type);
  const uint64_t operations = has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ? attr.send_ops_flags : possible;
  require((operations & ~possible) == 0, EOPNOTSUPP, "the QP cannot do all its send_ops_flags");

  auto qp = std::make_unique<Qp>();
  const ibv_qp& base = qp->qp_base = visible_part(context, attr);
  Xrcd* const xrcd = base.pd == nullptr ? &self(attr.xrcd) : nullptr;
  qp->signals_all = attr.sq_sig_all != 0;
  // These make the queue larger. As with libmlx5, the others work without being asked for.
  constexpr uint64_t key_changes = IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV;
  const bool changes_keys = (operations & key_changes) != 0;
  qp->operations = changes_keys ? possible : possible & ~key_changes;
  if (xrcd != nullptr) {
    require_own(xrcd->context);
  }
  const Uses uses{checked_in(context, base.pd), xrcd, checked_in(context, base.send_cq),
                  checked_in(context, base.recv_cq), checked_in(context, base.srq)};
  const rdmadev_qp_init_attr wanted{.size = sizeof wanted,
                                    .qp_type = attr.qp_type,
                                    .send_cq = native_of(base.send_cq),
                                    .recv_cq = native_of(base.recv_cq),
                                    .srq = native_of(base.srq),
                                    .xrcd = xrcd != nullptr ? xrcd->native : nullptr,
                                    .context = &qp->qp_base,
                                    .cap = capacities_as<rdmadev_qp_cap>(attr.cap),
                                    .flags = RDMADEV_QP_CREATE_CARD_CHECKS |
                                             (qp->signals_all ? +RDMADEV_QP_CREATE_SIG_ALL : 0U) |
                                             (changes_keys ? +RDMADEV_QP_CREATE_MEMORY_OPS : 0U)};
  if (base.send_cq != nullptr) {
    qp->gate = self(base.send_cq).gate;
  }
  if (base.recv_cq != nullptr) {
    qp->gate.join(self(base.recv_cq).gate);
  }
  if (base.srq != nullptr) {
    qp->gate.join(self(base.srq).gate);
  }
  check(rdmadev_create_qp(xrcd != nullptr ? xrcd->pd_for_targets : native_of(base.pd), &wanted,
                          &qp->native));
  try {
    qp->qp_base.qp_num = rdmadev_qp_num(qp->native);
    attr.cap = qp->cap = capacities_as<ibv_qp_cap>(query_native_qp(*qp).cap);
    qp->has_builder = has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
    choose_calls(*qp);
    watch_for_stalls(*qp);
  } catch (...) {
    qp->release();
    throw;
  }
  return &adopt(std::move(qp), context, uses)->qp_base;
}

// Linux's rules (qp_state_table in core/verbs.c) for the bits that rdmadev does not have, or does
// not insist on. rdmadev checks the others.
void check_mask(const Qp& qp, const ibv_qp_attr& attr, uint32_t mask) {
  const auto has = [&](uint32_t bits) { return (mask & bits) != 0; };
  const ibv_qp_state from = has(IBV_QP_CUR_STATE) ? attr.cur_qp_state : qp.qp_base.state;
  const ibv_qp_state to = has(IBV_QP_STATE) ? attr.qp_state : from;
  const bool stays_drained = from == IBV_QPS_SQD && to == IBV_QPS_SQD;
  const bool connected = qp.qp_base.qp_type != IBV_QPT_UD;
  require(
      from != IBV_QPS_RESET || to != IBV_QPS_INIT || (has(IBV_QP_PORT) && has(IBV_QP_PKEY_INDEX)),
      EINVAL, "going from RESET to INIT needs IBV_QP_PORT and IBV_QP_PKEY_INDEX");
  require(!has(IBV_QP_PORT) || to == IBV_QPS_INIT || stays_drained, EINVAL,
          "IBV_QP_PORT is for going to INIT");
  require(
      !has(IBV_QP_CUR_STATE) || (to == IBV_QPS_RTS && from >= IBV_QPS_RTR && from <= IBV_QPS_SQE),
      EINVAL, "IBV_QP_CUR_STATE is for going to RTS");
  require(!has(IBV_QP_PATH_MIG_STATE) || (connected && (to == IBV_QPS_RTS || stays_drained)),
          EINVAL, "IBV_QP_PATH_MIG_STATE is for a connected QP that goes to RTS");
  require(!has(IBV_QP_EN_SQD_ASYNC_NOTIFY) || (from == IBV_QPS_RTS && to == IBV_QPS_SQD), EINVAL,
          "IBV_QP_EN_SQD_ASYNC_NOTIFY is for going from RTS to SQD");
  require(!has(IBV_QP_CAP), EINVAL, "a QP cannot be resized");
  require(!has(IBV_QP_ALT_PATH | IBV_QP_RATE_LIMIT) &&
              (!has(IBV_QP_PATH_MIG_STATE) || attr.path_mig_state == IBV_MIG_MIGRATED),
          EOPNOTSUPP, "a QP has no alternate path or rate limit");
  if (has(IBV_QP_PORT)) {
    check_port(attr.port_num);
  }
  if (has(IBV_QP_AV)) {
    check_port(attr.ah_attr.port_num);
  }
  if (uint16_t pkey = 0; has(IBV_QP_PKEY_INDEX) && attr.pkey_index != 0) {
    check(rdmadev_query_pkey(device(), attr.pkey_index, &pkey));
  }
}

// The bits that rdmadev knows have the same numbers there.
uint32_t native_mask(uint32_t mask) {
  return mask &
         ~(IBV_QP_PORT | IBV_QP_CUR_STATE | IBV_QP_PATH_MIG_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);
}

// On RoCE, Linux takes a QP's hop limit from the route, so the usual 1 of programs crosses routers.
rdmadev_path connection_path(const ibv_ah_attr& address) {
  rdmadev_path path = path_to(address);
  path.hop_limit = is_infiniband() ? path.hop_limit : usual_hop_limit;
  return path;
}

uint8_t low_bits(uint8_t value, unsigned count) { return value & ((1U << count) - 1); }

// Like the kernel, this overlooks the high bits of numbers, and rights that only regions have.
rdmadev_qp_attr native_attributes(const ibv_qp_attr& attr, uint32_t mask) {
  constexpr uint32_t rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                              IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  const bool has_mtu = (mask & IBV_QP_PATH_MTU) != 0 && attr.path_mtu <= IBV_MTU_4096;
  return {.size = sizeof(rdmadev_qp_attr),
          .qp_state = attr.qp_state,
          .qp_access_flags = attr.qp_access_flags & rights,
          .qkey = attr.qkey,
          .path_mtu = has_mtu ? 128U << attr.path_mtu : 0,
          .dest_qp_num = attr.dest_qp_num & qp_number_mask,
          .rq_psn = attr.rq_psn & psn_mask,
          .sq_psn = attr.sq_psn & psn_mask,
          .path = (mask & IBV_QP_AV) != 0 ? connection_path(attr.ah_attr) : rdmadev_path{},
          .pkey_index = attr.pkey_index,
          .max_rd_atomic = attr.max_rd_atomic,
          .max_dest_rd_atomic = attr.max_dest_rd_atomic,
          .min_rnr_timer = low_bits(attr.min_rnr_timer, 5),
          .timeout = low_bits(attr.timeout, 5),
          .retry_cnt = low_bits(attr.retry_cnt, 3),
          .rnr_retry = low_bits(attr.rnr_retry, 3)};
}

// Each end of XRC has only half of RC, and Linux ignores the attributes of the other half.
uint32_t ignored_bits(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_XRC_SEND:
      return IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    case IBV_QPT_XRC_RECV:
      return IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    default:
      return 0;
  }
}

void modify(Qp& qp, const ibv_qp_attr& attr, uint32_t mask) {
  mask &= ~ignored_bits(qp.qp_base.qp_type);
  const std::lock_guard only_modifier{qp.modifier};
  check_mask(qp, attr, mask);
  const rdmadev_qp_attr wanted = native_attributes(attr, mask);
  const bool moves = (mask & IBV_QP_STATE) != 0;
  // A reset takes the QP's completions off its CQs.
  const auto no_poller = moves && attr.qp_state == IBV_QPS_RESET ? qp.gate.enter() : Gate::Lock{};
  check(rdmadev_modify_qp(qp.native, &wanted, native_mask(mask)));
  if (moves) {
    qp.qp_base.state = attr.qp_state;
  }
}

}  // namespace

ibv_qp_attr attributes_of(const rdmadev_qp_attr& attr) {
  return {.qp_state = static_cast<ibv_qp_state>(attr.qp_state),
          .cur_qp_state = static_cast<ibv_qp_state>(attr.qp_state),
          .path_mtu = mtu_code(attr.path_mtu),
          .qkey = attr.qkey,
          .rq_psn = attr.rq_psn,
          .sq_psn = attr.sq_psn,
          .dest_qp_num = attr.dest_qp_num,
          .qp_access_flags = attr.qp_access_flags,
          .cap = capacities_as<ibv_qp_cap>(attr.cap),
          .ah_attr = address_of(attr.path),
          .pkey_index = attr.pkey_index,
          .max_rd_atomic = attr.max_rd_atomic,
          .max_dest_rd_atomic = attr.max_dest_rd_atomic,
          .min_rnr_timer = attr.min_rnr_timer,
          .port_num = only_port,
          .timeout = attr.timeout,
          .retry_cnt = attr.retry_cnt,
          .rnr_retry = attr.rnr_retry};
}

void Qp::release() {
  stop_watching_for_stalls(*this);
  {
    const auto lock = gate.enter();
    check(rdmadev_destroy_qp(native));
  }
  drop_events(qp_base.context, &qp_base);
}

void add_queue_pair_calls(verbs_context& table) {
  table.create_qp_ex = [](ibv_context* context, ibv_qp_init_attr_ex* attr) {
    return result_or_null([&] { return make_qp(context, *attr); }, {"ibv_create_qp_ex"});
  };
}

}  // namespace compat

using namespace compat;

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return result_or_null([&] {
    // The extended structure begins with the classic one.
    ibv_qp_init_attr_ex attr{.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
    std::memcpy(&attr, qp_init_attr, offsetof(ibv_qp_init_attr_ex, comp_mask));
    ibv_qp* const qp = make_qp(pd->context, attr);
    qp_init_attr->cap = attr.cap;
    return qp;
  });
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return self(qp).has_builder ? &self(qp) : nullptr; }

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return errno_of([&] { modify(checked(qp), *attr, attr_mask); }, call_on(qp));
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*attr_mask*/, ibv_qp_init_attr* init_attr) {
  const auto query = [&] {
    const std::lock_guard no_modifier{checked(qp).modifier};
    *attr = attributes_of(query_native_qp(self(qp)));
    qp->state = attr->qp_state;
    *init_attr = {qp->qp_context, qp->send_cq, qp->recv_cq,         qp->srq,
                  attr->cap,      qp->qp_type, self(qp).signals_all};
  };
  return errno_of(query, call_on(qp));
}

// Only a message's last bytes are sure to land last.
int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/, uint32_t /*flags*/) {
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) { return destroy_checked(qp); }
