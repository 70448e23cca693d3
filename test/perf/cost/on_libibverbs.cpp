// Counts the provider of the first device in each style that it has.
#include <infiniband/verbs.h>

#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

#include "test/perf/cost/scenario.hpp"

namespace cost {
namespace {

template <class T>
T* made(T* object, std::string_view what) {
  require(object != nullptr, what);
  return object;
}

// The process's end frees its objects.
class VerbsRig {
 public:
  // The extended style is ibv_wr_*(), where the provider has it, and ibv_start_poll().
  VerbsRig(ibv_context* context, bool extended)
      : context_(context), extended_(extended), pd_(made(ibv_alloc_pd(context), "allocate a PD")) {
    mr_ = made(ibv_reg_mr(pd_, buffer_.data(), buffer_.size(),
                          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
               "register");
    source_ = {reinterpret_cast<uintptr_t>(buffer_.data()), message_size, mr_->lkey};
    target_ = {source_.addr + message_size, message_size, mr_->lkey};
    ibv_srq_init_attr srq_attr{.attr = {.max_wr = depth, .max_sge = 1}};
    srq_ = made(ibv_create_srq(pd_, &srq_attr), "create an SRQ");
    qp_ = create_qp(create_cq(extended), create_cq(extended), extended);
    ibv_cq* const marker_cq = create_cq(false);
    marker_ = create_qp(marker_cq, marker_cq, false);
  }

  [[gnu::noinline]] bool counted_post(Work work, uint16_t burst) {
    for (uint16_t index = 0; index < burst; ++index) {
      const bool last = index + 1 == burst;
      receives_[index] = {index, last ? nullptr : &receives_[index + 1], &target_, 1};
      requests_[index] = request(work, index, last ? nullptr : &requests_[index + 1]);
    }
    ibv_recv_wr* bad_receive = nullptr;
    if (work == Work::send && ibv_post_srq_recv(srq_, receives_.data(), &bad_receive) != 0) {
      return false;
    }
    if (builder_ == nullptr) {
      ibv_send_wr* bad = nullptr;
      return ibv_post_send(qp_, requests_.data(), &bad) == 0;
    }
    ibv_wr_start(builder_);
    for (uint16_t index = 0; index < burst; ++index) {
      builder_->wr_id = index;
      builder_->wr_flags = IBV_SEND_SIGNALED;
      if (work == Work::write) {
        ibv_wr_rdma_write(builder_, mr_->rkey, target_.addr);
      } else {
        ibv_wr_send(builder_);
      }
      ibv_wr_set_sge(builder_, source_.lkey, source_.addr, source_.length);
    }
    return ibv_wr_complete(builder_) == 0;
  }

  // The emulator serves QPs in turn, so the burst is done once two later requests are.
  void let_device_finish() {
    for (int marker = 0; marker < 2; ++marker) {
      ibv_send_wr write = request(Work::write, 0, nullptr);
      ibv_send_wr* bad = nullptr;
      require(ibv_post_send(marker_, &write, &bad) == 0, "post a marker");
      for (int tries = 0; ibv_poll_cq(marker_->send_cq, 1, completions_.data()) == 0; ++tries) {
        require(tries < 30'000, "complete a marker");
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }
  }

  [[gnu::noinline]] bool counted_poll(Work work, uint16_t burst) {
    return take(qp_->send_cq, burst) && (work == Work::write || take(qp_->recv_cq, burst));
  }

 private:
  [[gnu::always_inline]] ibv_send_wr request(Work work, uint64_t id, ibv_send_wr* next) {
    return {.wr_id = id,
            .next = next,
            .sg_list = &source_,
            .num_sge = 1,
            .opcode = work == Work::write ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
            .send_flags = IBV_SEND_SIGNALED,
            .wr = {.rdma = {target_.addr, mr_->rkey}}};
  }

  // The extended style reads no more than wr_id and status, which favours it.
  [[gnu::always_inline]] bool take(ibv_cq* cq, uint16_t burst) {
    if (!extended_) {
      return ibv_poll_cq(cq, burst, completions_.data()) == burst &&
             completions_[burst - 1].status == IBV_WC_SUCCESS;
    }
    auto* const reader = reinterpret_cast<ibv_cq_ex*>(cq);
    ibv_poll_cq_attr attr{};
    if (ibv_start_poll(reader, &attr) != 0) {
      return false;
    }
    uint16_t taken = 1;
    while (taken < burst && ibv_next_poll(reader) == 0) {
      ++taken;
    }
    const bool succeeded = reader->status == IBV_WC_SUCCESS && reader->wr_id == burst - 1U;
    ibv_end_poll(reader);
    return succeeded;
  }

  ibv_cq* create_cq(bool extended) {
    ibv_cq_init_attr_ex attr{.cqe = depth,
                             .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                             .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
    return made(extended ? ibv_cq_ex_to_cq(ibv_create_cq_ex(context_, &attr))
                         : ibv_create_cq(context_, depth, nullptr, nullptr, 0),
                "create a CQ");
  }

  ibv_qp* create_qp(ibv_cq* send_cq, ibv_cq* receive_cq, bool extended) {
    ibv_qp_init_attr_ex init{.send_cq = send_cq,
                             .recv_cq = receive_cq,
                             .srq = srq_,
                             .cap = {.max_send_wr = depth, .max_send_sge = 1},
                             .qp_type = IBV_QPT_RC,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = pd_,
                             .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_SEND};
    ibv_qp* qp = extended ? ibv_create_qp_ex(context_, &init) : nullptr;
    if (qp != nullptr) {
      builder_ = ibv_qp_to_qp_ex(qp);
    } else {
      init.comp_mask = IBV_QP_INIT_ATTR_PD;
      qp = made(ibv_create_qp_ex(context_, &init), "create a QP");
    }
    connect(qp);
    return qp;
  }

  void connect(ibv_qp* qp) {
    ibv_port_attr port{};
    require(ibv_query_port(context_, 1, &port) == 0, "query the port");
    ibv_qp_attr attr{.path_mtu = IBV_MTU_1024,
                     .dest_qp_num = qp->qp_num,
                     .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                     .ah_attr = {.dlid = port.lid, .port_num = 1},
                     .port_num = 1,
                     .timeout = 20,
                     .retry_cnt = 7};
    if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
      attr.ah_attr.is_global = 1;
      attr.ah_attr.grh.hop_limit = 1;
      require(ibv_query_gid(context_, 1, 0, &attr.ah_attr.grh.dgid) == 0, "query a GID");
    }
    const auto enter = [&](ibv_qp_state state, int mask) {
      attr.qp_state = state;
      require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0, "connect a QP");
    };
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    enter(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_MAX_QP_RD_ATOMIC);
  }

  ibv_context* context_;
  bool extended_;
  ibv_pd* pd_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(size_t{2} * message_size);
  ibv_mr* mr_ = nullptr;
  ibv_srq* srq_ = nullptr;
  ibv_qp* qp_ = nullptr;
  ibv_qp_ex* builder_ = nullptr;
  ibv_qp* marker_ = nullptr;
  ibv_sge source_{}, target_{};
  std::array<ibv_send_wr, largest_burst> requests_{};
  std::array<ibv_recv_wr, largest_burst> receives_{};
  std::array<ibv_wc, largest_burst> completions_{};
};

}  // namespace
}  // namespace cost

int main() try {
  ibv_device** devices = cost::made(ibv_get_device_list(nullptr), "list devices");
  ibv_context* context = ibv_open_device(cost::made(devices[0], "find a device"));
  cost::made(context, "open the device");
  for (const bool extended : {false, true}) {
    if (ibv_cq_init_attr_ex trial{.cqe = 1};
        extended && ibv_create_cq_ex(context, &trial) == nullptr) {
      cost::require(errno == EOPNOTSUPP, "create a CQ");
      break;
    }
    cost::VerbsRig rig(context, extended);
    cost::count(rig, extended ? "extended" : "classic", 16);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cost-libibverbs: %s\n", error.what());
  return 1;
}
