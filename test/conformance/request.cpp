// Builds and posts requests, and waits for their completions.
#include "test/conformance/request.hpp"

#include <stdexcept>

#include "test/conformance/target.hpp"

void PrintTo(rdmadev_wc_status status, std::ostream* stream) {
  *stream << rdmadev_wc_status_str(status);
}

namespace conformance {
namespace {

template <class Change>
Request changed(Request request, Change change) {
  change(request.fields);
  return request;
}

void check_posted(bool posted) {
  if (!posted) {
    throw std::runtime_error("posting failed with errno " + std::to_string(rdmadev_errno()));
  }
}

rdmadev_recv_wr receive_wr(const Sges& to, uint64_t wr_id) {
  return {wr_id, to.data(), static_cast<uint16_t>(to.size())};
}

}  // namespace

Request::Request(rdmadev_wr_opcode opcode, Sges list, Remote remote)
    : fields{.opcode = static_cast<uint8_t>(opcode),
             .send_flags = RDMADEV_SEND_SIGNALED,
             .wr = {.rdma = {remote.address, remote.key}}},
      sges(std::move(list)) {}

Request Request::id(uint64_t wr_id) const {
  return changed(*this, [&](auto& wr) { wr.wr_id = wr_id; });
}

Request Request::with(uint8_t flags) const {
  return changed(*this, [&](auto& wr) { wr.send_flags |= flags; });
}

Request Request::unsignalled() const {
  return changed(*this, [](auto& wr) { wr.send_flags &= ~RDMADEV_SEND_SIGNALED; });
}

Request Request::immediate(uint32_t value) const {
  return changed(*this, [&](auto& wr) {
    wr.opcode =
        wr.opcode == RDMADEV_WR_SEND ? RDMADEV_WR_SEND_WITH_IMM : RDMADEV_WR_RDMA_WRITE_WITH_IMM;
    wr.imm_data = value;
  });
}

Request Request::invalidating(uint32_t rkey) const {
  return changed(*this, [&](auto& wr) {
    wr.opcode = RDMADEV_WR_SEND_WITH_INV;
    wr.invalidate_rkey = rkey;
  });
}

Request Request::to_srq(uint32_t number) const {
  return changed(*this, [&](auto& wr) { wr.remote_srqn = number; });
}

Request Request::to(rdmadev_ah* ah, uint32_t qpn, uint32_t qkey) const {
  return changed(*this, [&](auto& wr) { wr.wr.ud = {ah, qpn, qkey}; });
}

rdmadev_send_wr Request::wr() const {
  rdmadev_send_wr wr = fields;
  wr.sg_list = sges.data();
  wr.num_sge = sges.size();
  return wr;
}

Request send(Sges from) { return {RDMADEV_WR_SEND, std::move(from)}; }
Request write(Sges from, Remote to) { return {RDMADEV_WR_RDMA_WRITE, std::move(from), to}; }
Request read(Sges to, Remote from) { return {RDMADEV_WR_RDMA_READ, std::move(to), from}; }

Request fetch_add(rdmadev_sge result, Remote word, uint64_t addend) {
  return changed({RDMADEV_WR_ATOMIC_FETCH_AND_ADD, {result}},
                 [&](auto& wr) { wr.wr.atomic = {word.address, word.key, addend, 0}; });
}

Request compare_swap(rdmadev_sge result, Remote word, uint64_t compare, uint64_t swap) {
  return changed({RDMADEV_WR_ATOMIC_CMP_AND_SWP, {result}},
                 [&](auto& wr) { wr.wr.atomic = {word.address, word.key, compare, swap}; });
}

Request register_region(rdmadev_mr* mr, uint32_t key, uint32_t access) {
  return changed(RDMADEV_WR_REG_MR, [&](auto& wr) {
    wr.new_rkey = key;
    wr.wr.reg = {mr, access};
  });
}

Request bind_window(const rdmadev_bind& bind, uint32_t key) {
  return changed(RDMADEV_WR_BIND_MW, [&](auto& wr) {
    wr.new_rkey = key;
    wr.wr.bind = bind;
  });
}

Request invalidate(uint32_t key) {
  return changed(RDMADEV_WR_LOCAL_INV, [&](auto& wr) { wr.invalidate_rkey = key; });
}

rdmadev_wc next(rdmadev_cq* cq) {
  rdmadev_wc completion{};
  target.await("a completion", [&] { return rdmadev_poll(cq, &completion, 1) == 1; });
  return completion;
}

testing::AssertionResult stays_empty(rdmadev_cq* cq) {
  target.linger();
  rdmadev_wc completion{};
  if (rdmadev_poll(cq, &completion, 1) == 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "request " << completion.wr_id << " completed with "
                                     << rdmadev_wc_status_str(completion.status);
}

testing::AssertionResult completes(rdmadev_cq* cq, uint64_t wr_id, rdmadev_wc_status status) {
  const rdmadev_wc completion = next(cq);
  if (completion.wr_id == wr_id && completion.status == status) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "request " << completion.wr_id << " completed with '"
         << rdmadev_wc_status_str(completion.status) << "', not request " << wr_id << " with '"
         << rdmadev_wc_status_str(status) << "'";
}

void post_receive(rdmadev_srq* srq, const Sges& to, uint64_t wr_id) {
  const rdmadev_recv_wr wr = receive_wr(to, wr_id);
  check_posted(rdmadev_post_srq_recv(srq, &wr, 1) == 1);
}

rdmadev_qp_attr Qp::query() const {
  rdmadev_qp_attr attr{.size = sizeof attr};
  ok(rdmadev_query_qp(qp, &attr));
  return attr;
}

int Qp::try_move(rdmadev_qp_state state, rdmadev_qp_attr attr, uint32_t mask) const {
  attr.size = sizeof attr;
  attr.qp_state = state;
  return rdmadev_modify_qp(qp, &attr, mask | RDMADEV_QP_STATE);
}

void Qp::move(rdmadev_qp_state state) const { ok(try_move(state)); }

size_t Qp::try_post(const std::vector<Request>& requests) const {
  std::vector<rdmadev_send_wr> wrs(requests.size());
  std::ranges::transform(requests, wrs.begin(), &Request::wr);
  return rdmadev_post_send(qp, wrs.data(), wrs.size());
}

void Qp::post(const std::vector<Request>& requests) const {
  check_posted(try_post(requests) == requests.size());
}

void Qp::post(const Request& request) const { check_posted(refusal(request) == 0); }

int Qp::refusal(const Request& request) const {
  const rdmadev_send_wr wr = request.wr();
  return rdmadev_post_send(qp, &wr, 1) == 1 ? 0 : rdmadev_errno();
}

rdmadev_wc_status Qp::run(const Request& request) const {
  post(request);
  return static_cast<rdmadev_wc_status>(next(cq).status);
}

bool Qp::try_receive(const Sges& to, uint64_t wr_id) const {
  const rdmadev_recv_wr wr = receive_wr(to, wr_id);
  return rdmadev_post_recv(qp, &wr, 1) == 1;
}

void Qp::receive(const Sges& to, uint64_t wr_id) const { check_posted(try_receive(to, wr_id)); }

}  // namespace conformance
