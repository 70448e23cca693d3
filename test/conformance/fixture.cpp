// Makes, connects and destroys the objects of a test.
#include "test/conformance/fixture.hpp"

#include <algorithm>

namespace conformance {

uint32_t all_remote() {
  return remote_read | remote_write | (target.can(RDMADEV_CAP_ATOMIC) ? remote_atomic : 0);
}

std::vector<Step> steps_to_connect(const Plan& plan, uint32_t peer_qpn, uint32_t peer_psn) {
  const bool datagram = plan.type == RDMADEV_QPT_UD;
  const bool reliable = !datagram && plan.type != RDMADEV_QPT_UC;
  const rdmadev_qp_attr attr{.size = sizeof attr,
                             .qp_access_flags = reliable ? plan.access : plan.access & remote_write,
                             .qkey = test_qkey,
                             .path_mtu = plan.mtu != 0 ? plan.mtu : target.port.active_mtu,
                             .dest_qp_num = peer_qpn,
                             .rq_psn = peer_psn,
                             .sq_psn = plan.psn,
                             .path = target.path,
                             .max_rd_atomic = plan.reads,
                             .max_dest_rd_atomic = plan.reads,
                             .min_rnr_timer = plan.rnr_timer,
                             .timeout = plan.timeout,
                             .retry_cnt = plan.retry,
                             .rnr_retry = plan.rnr_retry};

  std::vector<Step> steps;
  const auto add = [&](rdmadev_qp_state state, uint32_t mask) {
    steps.push_back({attr, mask | RDMADEV_QP_STATE});
    steps.back().attr.qp_state = state;
  };
  const uint32_t route =
      RDMADEV_QP_PATH | RDMADEV_QP_PATH_MTU | RDMADEV_QP_DEST_QPN | RDMADEV_QP_RQ_PSN;
  const uint32_t answers = RDMADEV_QP_MAX_DEST_RD_ATOMIC | RDMADEV_QP_MIN_RNR_TIMER;
  const uint32_t retries = RDMADEV_QP_TIMEOUT | RDMADEV_QP_RETRY_CNT | RDMADEV_QP_RNR_RETRY |
                           RDMADEV_QP_MAX_QP_RD_ATOMIC;
  add(RDMADEV_QPS_INIT, datagram ? RDMADEV_QP_QKEY : RDMADEV_QP_ACCESS_FLAGS);
  add(RDMADEV_QPS_RTR,
      (datagram ? 0 : route) | (reliable && plan.type != RDMADEV_QPT_XRC_SEND ? answers : 0));
  if (plan.type != RDMADEV_QPT_XRC_RECV) {
    add(RDMADEV_QPS_RTS, RDMADEV_QP_SQ_PSN | (reliable ? retries : 0));
  }
  return steps;
}

testing::AssertionResult fails_with(int result, int expected, std::string_view words) {
  if (result == 0) {
    return testing::AssertionFailure() << "it succeeded";
  }
  const std::string message = rdmadev_error();
  if (result != expected || rdmadev_errno() != expected || message.empty() ||
      message.find(words) == std::string::npos) {
    return testing::AssertionFailure() << "errno " << result << ": " << message;
  }
  return testing::AssertionSuccess();
}

void Verbs::SetUp() {
  if (target.device == nullptr) {
    target.open();
  }
  pd = make_pd();
}

void Verbs::TearDown() {
  owned_.sort([](const Owned& one, const Owned& other) { return one.kind < other.kind; });
  for (const Owned& owned : owned_) {
    EXPECT_EQ(owned.destroy(), 0) << rdmadev_error();
  }
  for (const Buffer& buffer : buffers_) {
    EXPECT_TRUE(buffer.has_no_other_change());
  }
  if (reopened_ || HasFailure()) {
    target.close();
  } else {
    EXPECT_EQ(waiting_events(), std::vector<uint32_t>()) << "events outlived their objects";
  }
}

void Verbs::reopen_with(std::string_view keys) {
  disown_all();
  reopened_ = true;
  target.open(keys);
  pd = make_pd();
}

int Verbs::destroy(const void* object) {
  const auto found = std::ranges::find(owned_, object, &Owned::object);
  const int result = found->destroy();
  if (result == 0) {
    owned_.erase(found);
  }
  return result;
}

rdmadev_pd* Verbs::make_pd() {
  rdmadev_pd* made = nullptr;
  ok(rdmadev_alloc_pd(target.device, &made));
  return own(Kind::pd, made, rdmadev_dealloc_pd);
}

rdmadev_cq* Verbs::make_cq(uint32_t entries, void* context) {
  const rdmadev_cq_attr attr{sizeof attr, entries, context};
  rdmadev_cq* made = nullptr;
  ok(rdmadev_create_cq(target.device, &attr, &made));
  return own(Kind::cq, made, rdmadev_destroy_cq);
}

rdmadev_xrcd* Verbs::make_xrcd() {
  rdmadev_xrcd* made = nullptr;
  ok(rdmadev_alloc_xrcd(target.device, &made));
  return own(Kind::xrcd, made, rdmadev_dealloc_xrcd);
}

rdmadev_srq* Verbs::make_srq(rdmadev_srq_attr attr, rdmadev_pd* in) {
  attr.size = sizeof attr;
  rdmadev_srq* made = nullptr;
  ok(rdmadev_create_srq(or_default(in), &attr, &made));
  return own(Kind::srq, made, rdmadev_destroy_srq);
}

rdmadev_ah* Verbs::make_ah(const rdmadev_path& path) {
  rdmadev_ah* made = nullptr;
  ok(rdmadev_create_ah(pd, &path, &made));
  return own(Kind::ah, made, rdmadev_destroy_ah);
}

rdmadev_mr* Verbs::make_mr(void* start, size_t length, uint32_t access, rdmadev_pd* in) {
  rdmadev_mr* made = nullptr;
  ok(rdmadev_reg_mr(or_default(in), start, length, access, &made));
  return own(Kind::mr, made, rdmadev_dereg_mr);
}

rdmadev_mr* Verbs::make_fast_mr(uint32_t pages, rdmadev_pd* in) {
  rdmadev_mr* made = nullptr;
  ok(rdmadev_alloc_mr(or_default(in), pages, &made));
  return own(Kind::fast_mr, made, rdmadev_dereg_mr);
}

rdmadev_mw* Verbs::make_mw(rdmadev_mw_type type, rdmadev_pd* in) {
  rdmadev_mw* made = nullptr;
  ok(rdmadev_alloc_mw(or_default(in), type, &made));
  return own(Kind::mw, made, rdmadev_dealloc_mw);
}

Buffer& Verbs::unregistered(size_t size, size_t page_offset) {
  return buffers_.emplace_back(size, page_offset);
}

Buffer& Verbs::buffer(size_t size, uint32_t access, rdmadev_pd* in) {
  Buffer& made = unregistered(size);
  made.mr = make_mr(made.at(), size, access, in);
  return made;
}

std::span<std::byte> Verbs::huge_memory(size_t size) {
  return mappings_.emplace_back(size).bytes();
}

rdmadev_qp_init_attr Verbs::init_attr(const Plan& plan) {
  rdmadev_qp_init_attr attr{.size = sizeof attr, .qp_type = plan.type, .xrcd = plan.xrcd};
  if (plan.type == RDMADEV_QPT_XRC_RECV) {
    return attr;
  }
  attr.send_cq = plan.cq != nullptr ? plan.cq : make_cq(2 * (plan.cap.max_send_wr + 128));
  attr.recv_cq = plan.type == RDMADEV_QPT_XRC_SEND ? nullptr : attr.send_cq;
  attr.srq = plan.srq;
  attr.cap = plan.cap;
  attr.flags = plan.flags;
  if (plan.srq != nullptr || plan.type == RDMADEV_QPT_XRC_SEND) {
    attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
  }
  return attr;
}

Qp Verbs::make_qp(const Plan& plan) {
  const rdmadev_qp_init_attr attr = init_attr(plan);
  rdmadev_qp* made = nullptr;
  ok(rdmadev_create_qp(or_default(plan.pd), &attr, &made));
  return {own(Kind::qp, made, rdmadev_destroy_qp), attr.send_cq, plan.type};
}

void Verbs::join(const Qp& qp, const Plan& plan, uint32_t peer_qpn, uint32_t peer_psn) {
  for (const Step& step : steps_to_connect(plan, peer_qpn, peer_psn)) {
    ok(rdmadev_modify_qp(qp.qp, &step.attr, step.mask));
  }
}

void Verbs::join(const Pair& pair, const Plan& a, const Plan& b) {
  join(pair.a, a, pair.b.number(), b.psn);
  join(pair.b, b, pair.a.number(), a.psn);
}

Pair Verbs::connect(const Plan& a, const Plan& b) {
  const Pair pair = {make_qp(a), make_qp(b)};
  join(pair, a, b);
  return pair;
}

rdmadev_wc_status Verbs::attempt(const Request& request, rdmadev_pd* responder_pd) {
  const rdmadev_qp_cap cap = {1, 1, 4, 1, 0};
  rdmadev_cq* cq = make_cq(4);
  const auto [a, b] = connect({.cap = cap, .cq = cq}, {.cap = cap, .pd = responder_pd, .cq = cq});
  const rdmadev_wc_status status = a.run(request);
  ok(destroy(a.qp));
  ok(destroy(b.qp));
  return status;
}

rdmadev_event Verbs::await_event(rdmadev_event_type type) {
  rdmadev_event event{};
  target.await("event " + std::to_string(type),
               [&] { return rdmadev_get_event(target.device, &event) == 0 && event.type == type; });
  return event;
}

std::vector<uint32_t> Verbs::waiting_events() {
  std::vector<uint32_t> types;
  for (rdmadev_event event; rdmadev_get_event(target.device, &event) == 0;) {
    types.push_back(event.type);
  }
  return types;
}

}  // namespace conformance
