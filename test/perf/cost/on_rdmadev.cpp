// Counts the native API on a driver's MMIO path. Usage: cost-rdmadev FAMILY
#include <sys/uio.h>

#include "apps/common/connection.hpp"
#include "apps/common/eal.hpp"
#include "apps/common/failure.hpp"
#include "test/perf/cost/mapped_card.hpp"
#include "test/perf/cost/scenario.hpp"

namespace cost {
namespace {

using app::check;

constexpr uint32_t remote_rights =
    RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_ATOMIC;

class Rig {
 public:
  Rig(const Shape& shape, rdmadev_device* device) : shape_(shape), device_(device) {
    rdmadev_info info{.size = sizeof info};
    check(rdmadev_query(device, &info));
    if ((shape.transport == Transport::ud && (info.capabilities & RDMADEV_CAP_UD) == 0) ||
        (shape.transport == Transport::xrc && (info.capabilities & RDMADEV_CAP_XRC) == 0)) {
      throw NotOffered{};
    }
    check(rdmadev_alloc_pd(device, &pd_));
    check(rdmadev_reg_mr(pd_, buffer_.data(), buffer_.size(),
                         RDMADEV_ACCESS_LOCAL_WRITE | remote_rights, &mr_));
    for (uint32_t index = 0; index < most_elements; ++index) {
      targets_[index] = {address(target_offset + index * receive_element_bytes),
                         receive_element_bytes, rdmadev_mr_lkey(mr_)};
    }
    create_queues();
    for (uint32_t index = 0; shape.needs_keys() && index < largest_burst; ++index) {
      check(rdmadev_alloc_mr(pd_, 1, &fast_regions_[index]));
      const iovec page{buffer_.data(), element_bytes};
      rdmadev_sg_position position{};
      uint64_t length = 0;
      check(rdmadev_map_mr_sg(fast_regions_[index], mr_, &page, 1, &position, &length));
      keys_[index] = rdmadev_mr_rkey(fast_regions_[index]);
    }
  }

  std::span<rdmadev_send_wr> prepare(std::span<const Request> burst) {
    for (size_t index = 0; index < burst.size(); ++index) {
      requests_[index] = request_for(burst[index], sources_[index]);
    }
    return std::span{requests_}.first(burst.size());
  }

  void make_keys_valid(uint32_t count) {
    const auto burst = burst_of({.requests = {{Operation::register_key, 0}}}, 0, count);
    require(rdmadev_post_send(qps_[0], prepare(burst).data(), count) == count, "register keys");
    run_mapped_card();
    require(rdmadev_poll(send_cq, completions_.data(), count) == count, "register keys");
  }

  static void pass_on_doorbells() { run_mapped_card(); }
  static void let_device_finish(std::span<const Request> /*burst*/) {}

  [[gnu::noinline]] bool counted_post_receives(uint32_t count) {
    for (uint32_t index = 0; index < count; ++index) {
      receives_[index] = {index, &targets_[0], shape_.receive_elements};
    }
    return count == (srq_ != nullptr ? rdmadev_post_srq_recv(srq_, &receives_[0], count)
                                     : rdmadev_post_recv(qps_[0], &receives_[0], count));
  }

  [[gnu::noinline]] bool counted_post_sends(uint32_t qp, std::span<rdmadev_send_wr> requests) {
    return rdmadev_post_send(qps_[qp], requests.data(), requests.size()) == requests.size();
  }

  // Gives the number of successful completions.
  [[gnu::noinline]] uint32_t counted_poll(rdmadev_cq* cq, uint32_t wanted) {
    uint32_t succeeded = 0;
    for (uint32_t left = rdmadev_poll(cq, &completions_[0], wanted); left-- != 0;) {
      succeeded += completions_[left].status == RDMADEV_WC_SUCCESS ? 1 : 0;
    }
    return succeeded;
  }

  rdmadev_cq* send_cq = nullptr;
  rdmadev_cq* receive_cq = nullptr;

 private:
  using Elements = std::array<rdmadev_sge, most_elements>;

  uint64_t address(uint32_t offset) const { return reinterpret_cast<uintptr_t>(&buffer_[offset]); }

  rdmadev_send_wr request_for(const Request& wanted, Elements& elements) {
    for (uint32_t index = 0; index < wanted.elements; ++index) {
      elements[index] = {address(index * element_bytes), wanted.element_length(),
                         rdmadev_mr_lkey(mr_)};
    }
    rdmadev_send_wr request{
        .wr_id = wanted.message,
        .sg_list = elements.data(),
        .num_sge = wanted.elements,
        .opcode = static_cast<uint8_t>(wanted.operation),
        .send_flags = static_cast<uint8_t>((wanted.signalled ? RDMADEV_SEND_SIGNALED : 0) |
                                           (wanted.inline_bytes != 0 ? RDMADEV_SEND_INLINE : 0)),
        .invalidate_rkey = keys_[wanted.message],
        .wr = {.atomic = {address(target_offset), rdmadev_mr_rkey(mr_), 1, 2}},
        .remote_srqn = srq_number_};
    if (wanted.operation == Operation::register_key) {
      request.opcode = RDMADEV_WR_REG_MR;
      request.new_rkey = keys_[wanted.message] = rdmadev_inc_rkey(keys_[wanted.message]);
      request.wr.reg = {fast_regions_[wanted.message], RDMADEV_ACCESS_REMOTE_READ};
    } else if (shape_.transport == Transport::ud) {
      request.wr.ud = {ah_, rdmadev_qp_num(qps_[0]), qkey};
    }
    return request;
  }

  void create_queues() {
    const rdmadev_cq_attr cq_attr{.size = sizeof cq_attr, .cqe = depth};
    check(rdmadev_create_cq(device_, &cq_attr, &send_cq));
    check(rdmadev_create_cq(device_, &cq_attr, &receive_cq));
    rdmadev_srq_attr srq_attr{
        .size = sizeof srq_attr, .max_wr = depth, .max_sge = shape_.receive_elements};
    if (shape_.transport == Transport::xrc) {
      check(rdmadev_alloc_xrcd(device_, &srq_attr.xrcd));
      srq_attr.srq_type = RDMADEV_SRQT_XRC;
      srq_attr.cq = receive_cq;
    }
    if (shape_.shares_receives) {
      check(rdmadev_create_srq(pd_, &srq_attr, &srq_));
    }
    if (shape_.transport == Transport::xrc) {
      rdmadev_srq_info info{.size = sizeof info};
      check(rdmadev_query_srq(srq_, &info));
      srq_number_ = info.srq_num;
      qps_.push_back(create_qp(RDMADEV_QPT_XRC_SEND));
      rdmadev_qp* const target = create_qp(RDMADEV_QPT_XRC_RECV, srq_attr.xrcd);
      connect(qps_[0], RDMADEV_QPT_XRC_SEND, target);
      connect(target, RDMADEV_QPT_XRC_RECV, qps_[0]);
    }
    const rdmadev_qp_type type =
        shape_.transport == Transport::ud ? RDMADEV_QPT_UD : RDMADEV_QPT_RC;
    while (qps_.size() < shape_.qps) {
      qps_.push_back(create_qp(type));
      connect(qps_.back(), type, qps_.back());
    }
    if (type == RDMADEV_QPT_UD) {
      const rdmadev_path path = own_path();
      check(rdmadev_create_ah(pd_, &path, &ah_));
    }
  }

  rdmadev_qp* create_qp(rdmadev_qp_type type, rdmadev_xrcd* xrcd = nullptr) {
    const rdmadev_qp_init_attr init{
        .size = sizeof init,
        .qp_type = type,
        .send_cq = send_cq,
        .recv_cq = receive_cq,
        .srq = shape_.transport == Transport::xrc ? nullptr : srq_,
        .xrcd = xrcd,
        .cap = {depth, depth, shape_.most(&Request::elements), shape_.receive_elements,
                shape_.most(&Request::inline_bytes)},
        .flags = shape_.needs_keys() ? +RDMADEV_QP_CREATE_MEMORY_OPS : 0U};
    rdmadev_qp* qp = nullptr;
    check(rdmadev_create_qp(pd_, &init, &qp));
    return qp;
  }

  rdmadev_path own_path() const {
    rdmadev_port_info port{.size = sizeof port};
    rdmadev_path path{.hop_limit = 1};
    check(rdmadev_query_port(device_, &port));
    check(rdmadev_query_gid(device_, 0, &path.dgid));
    std::ranges::copy(port.mac, path.dmac);
    return path;
  }

  void connect(rdmadev_qp* qp, rdmadev_qp_type type, const rdmadev_qp* peer) const {
    app::connect_qp(qp, type,
                    {.size = sizeof(rdmadev_qp_attr),
                     .qp_access_flags = remote_rights,
                     .qkey = qkey,
                     .path_mtu = 1024,
                     .dest_qp_num = rdmadev_qp_num(peer),
                     .path = own_path(),
                     .max_rd_atomic = 16,
                     .max_dest_rd_atomic = 16,
                     .timeout = 20,
                     .retry_cnt = 7});
  }

  Shape shape_;
  rdmadev_device* device_;
  alignas(buffer_bytes) std::array<std::byte, buffer_bytes> buffer_{};
  rdmadev_pd* pd_ = nullptr;
  rdmadev_mr* mr_ = nullptr;
  rdmadev_srq* srq_ = nullptr;
  uint32_t srq_number_ = 0;
  rdmadev_ah* ah_ = nullptr;
  std::vector<rdmadev_qp*> qps_;
  std::array<rdmadev_mr*, largest_burst> fast_regions_{};
  std::array<uint32_t, largest_burst> keys_{};
  Elements targets_{};
  std::array<Elements, depth> sources_{};
  std::array<rdmadev_send_wr, depth> requests_{};
  std::array<rdmadev_recv_wr, largest_burst> receives_{};
  std::array<rdmadev_wc, largest_burst> completions_{};
};

}  // namespace
}  // namespace cost

int main(int argc, char** argv) try {
  const app::Eal eal({.program = "cost-rdmadev"});
  rdmadev_device* device = cost::open_mapped_card(argc == 2 ? argv[1] : "");
  cost::count<cost::Rig>(cost::all_shapes(), "native", device);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cost-rdmadev: %s\n", error.what());
  return 1;
}
