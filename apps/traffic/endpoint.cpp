// Creates and connects a side's queues, and keeps its receives posted.
#include "apps/traffic/endpoint.hpp"

#include <rdmadev_counters.h>
#include <rte_common.h>

#include <cerrno>
#include <cstring>

#include "apps/common/connection.hpp"
#include "apps/common/destroy.hpp"

namespace traffic {
namespace {

constexpr uint32_t cache_line = 64;
constexpr uint32_t grh_bytes = 40;
// Past this, copying into the request costs more than the device's fetch.
constexpr uint32_t largest_inline = 128;
constexpr uint32_t remote_access =
    RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_ATOMIC;

uint64_t receive_id(uint32_t lane, uint32_t slot) { return uint64_t{lane} << 32 | slot; }
uint32_t lane_of(uint64_t receive_id) { return receive_id >> 32; }

uint8_t max_reads(const rdmadev_info& info) {
  return std::min({info.max_qp_rd_atom, info.max_qp_init_rd_atom, 128U});
}

uint32_t allowed_access(const rdmadev_info& info) {
  const bool atomic = (info.capabilities & RDMADEV_CAP_ATOMIC) != 0;
  return atomic ? remote_access : remote_access & ~RDMADEV_ACCESS_REMOTE_ATOMIC;
}

[[noreturn]] void fail_to_post(std::string_view what) {
  fail("cannot post a {}: {}", what, std::strerror(-rdmadev_errno()));
}

[[noreturn]] void fail_on(const rdmadev_wc& completion, const Workload& workload) {
  const bool unanswered = completion.status == RDMADEV_WC_RETRY_EXC_ERR;
  fail("a request on QP {:#x} completed with '{}' (vendor code {:#x}){}", completion.qp_num,
       rdmadev_wc_status_str(completion.status), completion.vendor_err,
       unanswered ? fmt::format(": the other end does not answer; check the link, or raise {}",
                                workload.qp_timeout_name)
                  : "");
}

}  // namespace

Endpoint::Endpoint(const Setting& setting, const Shape& shape)
    : device_(*setting.device),
      workload_(setting.workload),
      shape_(shape),
      mtu_(setting.mtu),
      qkey_(workload_.cm ? RDMADEV_CM_UDP_QKEY : app::datagram_qkey),
      is_client_(setting.role == Role::client) {
  if (workload_.ud) {
    device_.require(RDMADEV_CAP_UD, "datagrams");
    if (workload_.size > mtu_) {
      fail("a datagram holds one MTU, {} bytes, so --size cannot be {}", mtu_, workload_.size);
    }
    type_ = RDMADEV_QPT_UD;
    receive_prefix_ = grh_bytes;
  }
  if (workload_.uc) {
    device_.require(RDMADEV_CAP_UC, "UC");
    type_ = RDMADEV_QPT_UC;
  }
  if (workload_.events) {
    sleeper_.emplace(device_.handle());
  }
  receive_length_ = shape_.empty_receives ? 0 : receive_prefix_ + workload_.size;
  allocate_slots();

  const uint32_t per_lane = shape_.send_depth + shape_.receive_depth;
  cq_ = rdmadev::create_cq(device_.handle(), {.cqe = workload_.qps * per_lane + 2 * shape_.tags + 1,
                                              .channel = sleeper_ ? sleeper_->channel() : nullptr});
  if (workload_.srq != Srq::none || shape_.tags != 0) {
    create_srq();
  }
  create_lanes();
  while (idle_qps_.size() < workload_.idle_qps) {
    idle_qps_.push_back(create_qp(RDMADEV_QPT_RC, {.max_send_wr = 1, .max_send_sge = 1}, nullptr));
  }
  if (shape_.credits) {
    credits_.allocate(device_, workload_.qps * sizeof(uint64_t), RDMADEV_ACCESS_REMOTE_WRITE);
    credit_qp_ = create_qp(RDMADEV_QPT_RC, {.max_send_wr = 1, .max_send_sge = 1}, nullptr);
  }
  if (workload_.cm) {
    connector_.emplace(setting, static_cast<Owner&>(*this), allowed_access(device_.info()));
  }
}

void Endpoint::allocate_slots() {
  headroom_ = workload_.ud || shape_.tags != 0 ? cache_line : 0;
  slot_stride_ = headroom_ + RTE_ALIGN_CEIL(std::max(workload_.size, 1U), cache_line);
  lane_stride_ = shape_.slots * slot_stride_;
  slot_mask_ = std::max(shape_.slots, 1U) - 1;
  const size_t bytes = std::max(workload_.qps * lane_stride_, slot_stride_);
  if (shape_.local_slots) {
    local_.allocate(device_, bytes, 0);
  }
  if (shape_.exposed_slots) {
    exposed_.allocate(
        device_, bytes,
        shape_.windows ? uint32_t{RDMADEV_ACCESS_MW_BIND} : allowed_access(device_.info()));
  }
}

void Endpoint::create_srq() {
  rdmadev_srq_attr attr{.size = sizeof attr,
                        .srq_type = RDMADEV_SRQT_BASIC,
                        .max_wr = std::max(workload_.qps * shape_.receive_depth, 1U),
                        .max_sge = 1};
  device_.require(RDMADEV_CAP_SRQ, "shared receive queues");
  if (shape_.tags != 0) {
    device_.require(RDMADEV_CAP_TAG_MATCHING, "tag matching");
    attr.srq_type = RDMADEV_SRQT_TM;
    attr.cq = cq_.get();
    attr.max_tags = attr.max_ops = shape_.tags;
  } else if (workload_.srq == Srq::xrc) {
    device_.require(RDMADEV_CAP_XRC, "XRC");
    xrcd_ = rdmadev::alloc_xrcd(device_.handle());
    type_ = RDMADEV_QPT_XRC_SEND;
    attr.srq_type = RDMADEV_SRQT_XRC;
    attr.cq = cq_.get();
    attr.xrcd = xrcd_.get();
  }
  srq_ = rdmadev::create_srq(device_.pd(), attr);
}

rdmadev_qp* Endpoint::create_qp(rdmadev_qp_type type, rdmadev_qp_cap cap, rdmadev_srq* srq) {
  rdmadev_qp_init_attr attr{.size = sizeof attr, .qp_type = type, .srq = srq, .cap = cap};
  if (type == RDMADEV_QPT_XRC_RECV) {
    attr.xrcd = xrcd_.get();
  } else {
    attr.send_cq = cq_.get();
    attr.recv_cq = type == RDMADEV_QPT_XRC_SEND ? nullptr : cq_.get();
    attr.flags = shape_.memory_ops ? RDMADEV_QP_CREATE_MEMORY_OPS : 0;
  }
  rdmadev_qp* const qp = qps_.emplace_back(rdmadev::create_qp(device_.pd(), attr)).get();
  if (workload_.qp_counters) {
    rdmadev_enable_qp_counters(qp);  // with none of its own, it counts in the port's
  }
  return qp;
}

uint32_t Endpoint::inline_limit() const {
  const uint32_t most = device_.info().max_inline_data;
  if (workload_.inline_limit > most) {
    fail("{} sends at most {} bytes inline; see --inline", device_.info().name, most);
  }
  return workload_.inline_limit.value_or(std::min(largest_inline, most));
}

void Endpoint::create_lanes() {
  rdmadev_qp_cap cap{.max_send_wr = std::max(shape_.send_depth, 1U), .max_send_sge = 1};
  if (srq_ == nullptr && shape_.receive_depth != 0) {
    cap.max_recv_wr = shape_.receive_depth;
    cap.max_recv_sge = 1;
  }
  const uint32_t message_bytes = workload_.size + (shape_.tags != 0 ? sizeof(rdmadev_tmh) : 0);
  if (message_bytes <= inline_limit()) {
    cap.max_inline_data = message_bytes;
    inline_flag_ = workload_.size != 0 || shape_.tags != 0 ? RDMADEV_SEND_INLINE : 0;
  }
  for (uint32_t lane = 0; lane < workload_.qps; ++lane) {
    const bool xrc = xrcd_ != nullptr;
    rdmadev_qp* sender = create_qp(type_, cap, xrc ? nullptr : srq());
    rdmadev_qp* receiver = xrc ? create_qp(RDMADEV_QPT_XRC_RECV, {}, nullptr) : sender;
    lanes_.push_back({sender, receiver});
    lane_of_qpn_[rdmadev_qp_num(receiver)] = lane;
  }
}

Address Endpoint::address() const {
  const rdmadev_path own = device_.path();
  Address address{.gid = std::to_array(own.dgid.raw),
                  .mac = std::to_array(own.dmac),
                  .lid = own.dlid,
                  .psn = psn_,
                  .max_reads = max_reads(device_.info()),
                  .slots = reinterpret_cast<uint64_t>(exposed_.start),
                  .slots_key = exposed_.rkey,
                  .credit_qpn = credit_qp_ != nullptr ? rdmadev_qp_num(credit_qp_) : 0,
                  .credits = reinterpret_cast<uint64_t>(credits_.start),
                  .credits_key = credits_.rkey,
                  .listener = connector_ ? connector_->address() : Listener{}};
  for (const Lane& lane : lanes_) {
    address.send_qpns.push_back(rdmadev_qp_num(lane.sender));
    address.receive_qpns.push_back(rdmadev_qp_num(lane.receiver));
  }
  std::ranges::transform(idle_qps_, std::back_inserter(address.idle_qpns), rdmadev_qp_num);
  if (xrcd_ != nullptr) {
    address.srq_number = app::query(rdmadev_query_srq, srq()).srq_num;
  }
  return address;
}

rdmadev_qp_attr Endpoint::attributes_for(const Address& peer) const {
  const uint8_t reads = std::min(max_reads(device_.info()), peer.max_reads);
  rdmadev_qp_attr attr{.size = sizeof attr,
                       .qkey = qkey_,
                       .path_mtu = mtu_,
                       .rq_psn = peer.psn,
                       .sq_psn = psn_,
                       .path = path_to(peer, device_, workload_.tos),
                       .max_rd_atomic = reads,
                       .max_dest_rd_atomic = reads,
                       .min_rnr_timer = workload_.rnr_timer,
                       .timeout = static_cast<uint8_t>(workload_.qp_timeout),
                       .retry_cnt = workload_.retries,
                       .rnr_retry = workload_.rnr_retries};
  return attr;
}

void Endpoint::connect(const Address& peer) {
  if (peer.send_qpns.size() != lanes_.size() || peer.receive_qpns.size() != lanes_.size() ||
      peer.idle_qpns.size() != idle_qps_.size()) {
    fail("the other end does not have {} QPs", lanes_.size() + idle_qps_.size());
  }
  peer_ = peer;
  connector_ ? connector_->aim_at(peer.listener) : connect_directly();
}

void Endpoint::connect_directly() {
  rdmadev_qp_attr attr = attributes_for(peer_);
  const auto join = [&](rdmadev_qp* qp, rdmadev_qp_type type, uint32_t peer_qpn) {
    attr.dest_qp_num = peer_qpn;
    attr.qp_access_flags = type == RDMADEV_QPT_UC ? uint32_t{RDMADEV_ACCESS_REMOTE_WRITE}
                                                  : allowed_access(device_.info());
    app::connect_qp(qp, type, attr);
  };
  for (uint32_t lane = 0; lane < lanes_.size(); ++lane) {
    join(lanes_[lane].sender, type_, peer_.receive_qpns[lane]);
    if (xrcd_ != nullptr) {
      join(lanes_[lane].receiver, RDMADEV_QPT_XRC_RECV, peer_.send_qpns[lane]);
    }
    post_receives(lane);
  }
  for (size_t index = 0; index < idle_qps_.size(); ++index) {
    join(idle_qps_[index], RDMADEV_QPT_RC, peer_.idle_qpns[index]);
  }
  if (credit_qp_ != nullptr) {
    join(credit_qp_, RDMADEV_QPT_RC, peer_.credit_qpn);
  }
  if (workload_.ud) {
    ah_ = rdmadev::create_ah(device_.pd(), attr.path);
  }
}

void Endpoint::post_receives(uint32_t lane) {
  for (uint32_t slot = 0; slot < shape_.receive_depth; ++slot) {
    repost(receive_id(lane, slot));
  }
  flush_receives();
}

uint32_t Endpoint::shake_hands() {
  constexpr uint32_t most_under_way = 64;
  if (!connector_) {
    return 0;
  }
  while (is_client_ && connector_->dialled() <
                           std::min(connections(), connector_->established() + most_under_way)) {
    connector_->dial();
  }
  while (connector_->step()) {
  }
  return connections() - connector_->established();
}

Connector::Queue Endpoint::queue_for(uint32_t number) {
  if (number >= connections()) {
    fail("the other end asked for connection {}, of {}", number, connections());
  }
  if (number < lanes_.size()) {
    return {lanes_[number].sender, workload_.ud};
  }
  const size_t idle = number - lanes_.size();
  return {idle < idle_qps_.size() ? idle_qps_[idle] : credit_qp_, false};
}

void Endpoint::prepare(uint32_t number) {
  if (number < lanes_.size()) {
    post_receives(number);
  }
}

void Endpoint::established(uint32_t /*number*/, const rdmadev_path& path) {
  if (workload_.ud && ah_ == nullptr) {
    ah_ = rdmadev::create_ah(device_.pd(), path);
  }
}

void Endpoint::destroy_queues() {
  connector_.reset();
  for (rdmadev::Qp& qp : qps_) {
    app::destroy(qp);
  }
  app::destroy(srq_);
  app::destroy(xrcd_);
  app::destroy(cq_);
}

void Endpoint::post(uint32_t lane, std::span<const rdmadev_send_wr> requests) {
  empty_polls_ = 0;
  if (rdmadev_post_send(lanes_[lane].sender, requests.data(), requests.size()) != requests.size()) {
    fail_to_post("request");
  }
}

bool Endpoint::try_post(uint32_t lane, const rdmadev_send_wr& request) {
  const bool posted = rdmadev_post_send(lanes_[lane].sender, &request, 1) == 1;
  if (!posted && rdmadev_errno() != -ENOMEM) {
    fail_to_post("request");
  }
  return posted;
}

std::span<const rdmadev_wc> Endpoint::poll(bool completion_is_due) {
  const std::span polled(completions_.data(), rdmadev_poll(cq_.get(), completions_.data(), batch));
  for (const rdmadev_wc& completion : polled) {
    if (completion.status != RDMADEV_WC_SUCCESS) [[unlikely]] {
      fail_on(completion, workload_);
    }
  }
  if (sleeper_) [[unlikely]] {
    // A stream first gives each lane its turn to post.
    empty_polls_ = polled.empty() && completion_is_due ? empty_polls_ + 1 : 0;
    if (empty_polls_ > workload_.qps) {
      sleeper_->await(cq_.get());
    }
  }
  return polled;
}

void Endpoint::check_immediate(const rdmadev_wc& completion, uint64_t message) const {
  if (workload_.immediate && ((completion.wc_flags & RDMADEV_WC_WITH_IMM) == 0 ||
                              completion.imm_data != immediate_of(message))) {
    fail("verification failed: message {} lacks its immediate data", message);
  }
}

Received Endpoint::received(const rdmadev_wc& completion) const {
  if (completion.opcode == RDMADEV_WC_RECV && completion.byte_len != receive_length_) {
    fail("verification failed: received {} bytes, not {}", completion.byte_len, receive_length_);
  }
  const uint32_t owner = lane_of(completion.wr_id);
  // A shared queue gives a lane's message any buffer.
  const bool shared = srq_ != nullptr && lanes_.size() > 1;
  return {shared ? lane_of_qpn_.at(completion.qp_num) : owner,
          shape_.empty_receives ? std::span<std::byte>() : exposed(owner, completion.wr_id)};
}

void Endpoint::repost(uint64_t wr_id) {
  const bool other_queue =
      srq_ == nullptr && receive_count_ != 0 && lane_of(receives_[0].wr_id) != lane_of(wr_id);
  if (other_queue || receive_count_ == batch) {
    flush_receives();
  }
  const size_t offset = slot_offset(lane_of(wr_id), wr_id) - receive_prefix_;
  receive_sges_[receive_count_] = {reinterpret_cast<uint64_t>(exposed_.start) + offset,
                                   receive_length_, exposed_.lkey};
  receives_[receive_count_] = {wr_id, &receive_sges_[receive_count_], receive_length_ != 0};
  ++receive_count_;
}

void Endpoint::flush_receives() {
  const uint16_t count = std::exchange(receive_count_, 0);
  if (count == 0) {
    return;
  }
  rdmadev_qp* qp = lanes_[lane_of(receives_[0].wr_id)].receiver;
  if (count != (srq_ != nullptr ? rdmadev_post_srq_recv(srq(), receives_.data(), count)
                                : rdmadev_post_recv(qp, receives_.data(), count))) {
    fail_to_post("receive");
  }
}

void Endpoint::send_credits(std::span<const uint64_t> consumed) {
  std::memcpy(credits_.start, consumed.data(), consumed.size_bytes());
  const rdmadev_sge sge = {reinterpret_cast<uint64_t>(credits_.start),
                           static_cast<uint32_t>(consumed.size_bytes()), credits_.lkey};
  const rdmadev_send_wr request{.sg_list = &sge,
                                .num_sge = 1,
                                .opcode = RDMADEV_WR_RDMA_WRITE,
                                .send_flags = RDMADEV_SEND_SIGNALED,
                                .wr = {.rdma = {peer_.credits, peer_.credits_key}}};
  if (rdmadev_post_send(credit_qp_, &request, 1) != 1) {
    fail_to_post("credit update");
  }
}

}  // namespace traffic
