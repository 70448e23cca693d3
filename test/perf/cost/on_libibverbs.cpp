// Counts libibverbs' calls on its first device, in each style that the provider has. The
// arguments name shapes to leave out.
//
// With ON_MAPPED_CARD the program holds the drop-in, which opens a mapped_card.hpp of the family
// that its environment names as the device.
#include <fcntl.h>
#include <infiniband/verbs.h>

#include <chrono>
#include <cstdio>
#include <thread>

#include "test/perf/cost/scenario.hpp"

#ifdef ON_MAPPED_CARD
#include "test/perf/cost/mapped_card.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's --wrap chooses the name
extern "C" int __wrap_rdmadev_open(const char* family, rdmadev_device** device) {
  *device = cost::open_mapped_card(family);
  return 0;
}
#endif

namespace cost {
namespace {

constexpr int remote_rights =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

template <class T>
T* made(T* object, std::string_view what) {
  if (object == nullptr && errno == EOPNOTSUPP) {
    throw NotOffered{};
  }
  require(object != nullptr, what);
  return object;
}

class VerbsRig {
 public:
  // The extended style is ibv_wr_*(), where the provider has it, and ibv_start_poll().
  VerbsRig(const Shape& shape, ibv_context* context, bool extended)
      : shape_(shape),
        context_(context),
        extended_(extended),
        pd_(made(ibv_alloc_pd(context), "allocate a PD")) {
    const int binding = shape.needs_keys() ? IBV_ACCESS_MW_BIND : 0;
    for (uint32_t index = 0; shape.needs_keys() && index < largest_burst; ++index) {
      windows_[index] = made(ibv_alloc_mw(pd_, IBV_MW_TYPE_2), "allocate a window");
      keys_[index] = windows_[index]->rkey;
    }
    mr_ = made(ibv_reg_mr(pd_, buffer_.data(), buffer_.size(),
                          IBV_ACCESS_LOCAL_WRITE | remote_rights | binding),
               "register");
    for (uint32_t index = 0; index < most_elements; ++index) {
      targets_[index] = {address(target_offset + index * receive_element_bytes),
                         receive_element_bytes, mr_->lkey};
    }
    create_queues();
  }

  ibv_send_wr* prepare(std::span<const Request> burst) {
    for (size_t index = 0; index < burst.size(); ++index) {
      requests_[index] = request_for(burst[index], sources_[index]);
      requests_[index].next = index + 1 < burst.size() ? &requests_[index + 1] : nullptr;
    }
    return requests_.data();
  }

  void make_keys_valid(uint32_t count) {
    const auto burst = burst_of({.requests = {{Operation::register_key, 0}}}, 0, count);
    post_and_await(qps_[0], burst);
  }

#ifdef ON_MAPPED_CARD
  static void pass_on_doorbells() { run_mapped_card(); }
  static void let_device_finish(std::span<const Request> /*burst*/) {}
#else
  static void pass_on_doorbells() {}

  // The emulator serves QPs in turn, so a burst is done once two later requests are. A request
  // that waits for a response or a fence may need a turn of its own.
  void let_device_finish(std::span<const Request> burst) {
    const auto waits = [](const Request& request) { return request.operation >= Operation::read; };
    for (auto left = 2 + std::ranges::count_if(burst, waits); left != 0; --left) {
      ibv_send_wr marker{.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
      ibv_send_wr* bad = nullptr;
      require(ibv_post_send(marker_, &marker, &bad) == 0, "post a marker");
      await(marker_->send_cq);
    }
  }
#endif

  [[gnu::noinline]] bool counted_post_receives(uint32_t count) {
    for (uint32_t index = 0; index < count; ++index) {
      receives_[index] = {index, index + 1 < count ? &receives_[index + 1] : nullptr, &targets_[0],
                          shape_.receive_elements};
    }
    ibv_recv_wr* bad = nullptr;
    return 0 == (srq_ != nullptr ? ibv_post_srq_recv(srq_, &receives_[0], &bad)
                                 : ibv_post_recv(qps_[0], &receives_[0], &bad));
  }

  [[gnu::noinline]] bool counted_post_sends(uint32_t qp, ibv_send_wr* list) {
    if (!has_builder_) {
      ibv_send_wr* bad = nullptr;
      return ibv_post_send(qps_[qp], list, &bad) == 0;
    }
    auto* const builder = reinterpret_cast<ibv_qp_ex*>(qps_[qp]);
    ibv_wr_start(builder);
    for (; list != nullptr; list = list->next) {
      build_operation(builder, *list);
      build_data(builder, *list);
    }
    return ibv_wr_complete(builder) == 0;
  }

  // Gives the number of successful completions. The extended style reads no more than the status,
  // which favours it.
  [[gnu::noinline]] uint32_t counted_poll(ibv_cq* cq, uint32_t wanted) {
    uint32_t succeeded = 0;
    if (!extended_) {
      for (int left = ibv_poll_cq(cq, static_cast<int>(wanted), &completions_[0]); left-- > 0;) {
        succeeded += completions_[left].status == IBV_WC_SUCCESS ? 1 : 0;
      }
      return succeeded;
    }
    auto* const reader = reinterpret_cast<ibv_cq_ex*>(cq);
    ibv_poll_cq_attr attr{};
    if (ibv_start_poll(reader, &attr) == 0) {
      do {
        succeeded += reader->status == IBV_WC_SUCCESS ? 1 : 0;
      } while (--wanted != 0 && ibv_next_poll(reader) == 0);
      ibv_end_poll(reader);
    }
    return succeeded;
  }

  ibv_cq* send_cq = nullptr;
  ibv_cq* receive_cq = nullptr;

 private:
  using Elements = std::array<ibv_sge, most_elements>;

  uint64_t address(uint32_t offset) const { return reinterpret_cast<uintptr_t>(&buffer_[offset]); }

  ibv_send_wr request_for(const Request& wanted, Elements& elements) {
    for (uint32_t index = 0; index < wanted.elements; ++index) {
      elements[index] = {address(index * element_bytes), wanted.element_length(), mr_->lkey};
    }
    uint32_t& key = keys_[wanted.message];
    ibv_send_wr request{.wr_id = wanted.message,
                        .sg_list = elements.data(),
                        .num_sge = wanted.elements,
                        .opcode = static_cast<ibv_wr_opcode>(wanted.operation),
                        .send_flags = (wanted.signalled ? +IBV_SEND_SIGNALED : 0U) |
                                      (wanted.inline_bytes != 0 ? +IBV_SEND_INLINE : 0U),
                        .invalidate_rkey = key,
                        .wr = {.rdma = {address(target_offset), mr_->rkey}},
                        .qp_type = {.xrc = {srq_number_}}};
    if (wanted.is_atomic()) {
      request.wr.atomic = {address(target_offset), 1, 2, mr_->rkey};
    } else if (wanted.operation == Operation::register_key) {
      windows_[wanted.message]->rkey = key;
      key = ibv_inc_rkey(key);
      request.bind_mw = {
          windows_[wanted.message], key, {mr_, address(0), element_bytes, IBV_ACCESS_REMOTE_READ}};
    } else if (shape_.transport == Transport::ud) {
      request.wr.ud = {ah_, qps_[0]->qp_num, qkey};
    }
    return request;
  }

  [[gnu::always_inline]] static void build_operation(ibv_qp_ex* qp, const ibv_send_wr& request) {
    const auto& [rdma, atomic] = std::pair{request.wr.rdma, request.wr.atomic};
    qp->wr_id = request.wr_id;
    qp->wr_flags = request.send_flags & IBV_SEND_SIGNALED;
    switch (request.opcode) {
      case IBV_WR_RDMA_WRITE:
        return ibv_wr_rdma_write(qp, rdma.rkey, rdma.remote_addr);
      case IBV_WR_RDMA_WRITE_WITH_IMM:
        return ibv_wr_rdma_write_imm(qp, rdma.rkey, rdma.remote_addr, request.imm_data);
      case IBV_WR_SEND:
        return ibv_wr_send(qp);
      case IBV_WR_SEND_WITH_IMM:
        return ibv_wr_send_imm(qp, request.imm_data);
      case IBV_WR_SEND_WITH_INV:
        return ibv_wr_send_inv(qp, request.invalidate_rkey);
      case IBV_WR_RDMA_READ:
        return ibv_wr_rdma_read(qp, rdma.rkey, rdma.remote_addr);
      case IBV_WR_ATOMIC_CMP_AND_SWP:
        return ibv_wr_atomic_cmp_swp(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add,
                                     atomic.swap);
      case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return ibv_wr_atomic_fetch_add(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add);
      case IBV_WR_BIND_MW:
        return ibv_wr_bind_mw(qp, request.bind_mw.mw, request.bind_mw.rkey,
                              &request.bind_mw.bind_info);
      default:
        return ibv_wr_local_inv(qp, request.invalidate_rkey);
    }
  }

  [[gnu::always_inline]] void build_data(ibv_qp_ex* qp, const ibv_send_wr& request) const {
    const ibv_sge& first = *request.sg_list;
    if (shape_.transport == Transport::ud) {
      ibv_wr_set_ud_addr(qp, request.wr.ud.ah, request.wr.ud.remote_qpn, qkey);
    } else if (shape_.transport == Transport::xrc) {
      ibv_wr_set_xrc_srqn(qp, srq_number_);
    }
    if ((request.send_flags & IBV_SEND_INLINE) != 0) {
      ibv_wr_set_inline_data(qp, reinterpret_cast<void*>(first.addr), first.length);
    } else if (request.num_sge == 1) {
      ibv_wr_set_sge(qp, first.lkey, first.addr, first.length);
    } else if (request.num_sge != 0) {
      ibv_wr_set_sge_list(qp, request.num_sge, request.sg_list);
    }
  }

  static void await(ibv_cq* cq) {
    ibv_wc completion{};
    for (int tries = 0; ibv_poll_cq(cq, 1, &completion) == 0; ++tries) {
      require(tries < 30'000, "get a completion in time");
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    require(completion.status == IBV_WC_SUCCESS, "complete a request that is not counted");
  }

  void post_and_await(ibv_qp* qp, std::span<const Request> burst) {
    ibv_send_wr* bad = nullptr;
    require(ibv_post_send(qp, prepare(burst), &bad) == 0, "post a request that is not counted");
    pass_on_doorbells();
    std::ranges::for_each(burst, [&](const Request&) { await(qp->send_cq); });
  }

  ibv_cq* create_cq(bool extended) {
    ibv_cq_init_attr_ex attr{.cqe = depth,
                             .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                             .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
    return made(extended ? ibv_cq_ex_to_cq(ibv_create_cq_ex(context_, &attr))
                         : ibv_create_cq(context_, depth, nullptr, nullptr, 0),
                "create a CQ");
  }

  void create_queues() {
    send_cq = create_cq(extended_);
    receive_cq = create_cq(extended_);
    if (shape_.transport == Transport::xrc) {
      create_xrc_queues();
    } else if (shape_.shares_receives) {
      ibv_srq_init_attr attr{.attr = {.max_wr = depth, .max_sge = shape_.receive_elements}};
      srq_ = made(ibv_create_srq(pd_, &attr), "create an SRQ");
    }
    while (qps_.size() < shape_.qps) {
      qps_.push_back(create_sender(shape_.transport == Transport::ud ? IBV_QPT_UD : IBV_QPT_RC));
      connect(qps_.back(), qps_.back());
    }
    if (shape_.transport == Transport::ud) {
      ibv_ah_attr address = own_address();
      ah_ = made(ibv_create_ah(pd_, &address), "create an AH");
    }
    ibv_cq* const cq = create_cq(false);
    ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    marker_ = made(ibv_create_qp(pd_, &init), "create a QP");
    connect(marker_, marker_);
  }

  void create_xrc_queues() {
    ibv_xrcd_init_attr domain{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    ibv_xrcd* const xrcd = made(ibv_open_xrcd(context_, &domain), "open an XRC domain");
    ibv_srq_init_attr_ex attr{.attr = {.max_wr = depth, .max_sge = shape_.receive_elements},
                              .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                           IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                              .srq_type = IBV_SRQT_XRC,
                              .pd = pd_,
                              .xrcd = xrcd,
                              .cq = receive_cq};
    qps_.push_back(create_sender(IBV_QPT_XRC_SEND));
    srq_ = made(ibv_create_srq_ex(context_, &attr), "create an SRQ");
    require(ibv_get_srq_num(srq_, &srq_number_) == 0, "get an SRQ's number");
    ibv_qp_init_attr_ex init{
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd};
    ibv_qp* const target = made(ibv_create_qp_ex(context_, &init), "create an XRC target");
    connect(qps_[0], target);
    connect(target, qps_[0]);
  }

  ibv_qp* create_sender(ibv_qp_type type) {
    ibv_qp_init_attr_ex init{.send_cq = send_cq,
                             .recv_cq = type == IBV_QPT_XRC_SEND ? nullptr : receive_cq,
                             .srq = srq_,
                             .cap = {depth, shape_.shares_receives ? 0 : depth,
                                     std::max(shape_.most(&Request::elements), 1U),
                                     shape_.receive_elements, shape_.most(&Request::inline_bytes)},
                             .qp_type = type,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = pd_,
                             .send_ops_flags = shape_.needs_keys() ? +IBV_QP_EX_WITH_BIND_MW : 0U};
    for (const Request& request : shape_.requests) {
      init.send_ops_flags |= 1U << static_cast<unsigned>(request.operation);
    }
    ibv_qp_init_attr_ex classic = init;
    classic.comp_mask = IBV_QP_INIT_ATTR_PD;
    ibv_qp* const qp = extended_ ? ibv_create_qp_ex(context_, &init) : nullptr;
    has_builder_ = qp != nullptr;
    return has_builder_ ? qp : made(ibv_create_qp_ex(context_, &classic), "create a QP");
  }

  ibv_ah_attr own_address() const {
    ibv_port_attr port{};
    require(ibv_query_port(context_, 1, &port) == 0, "query the port");
    ibv_ah_attr address{.dlid = port.lid, .port_num = 1};
    if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
      address.is_global = 1;
      address.grh.hop_limit = 1;
      require(ibv_query_gid(context_, 1, 0, &address.grh.dgid) == 0, "query a GID");
    }
    return address;
  }

  void connect(ibv_qp* qp, const ibv_qp* peer) const {
    ibv_qp_attr attr{.path_mtu = IBV_MTU_1024,
                     .qkey = qkey,
                     .dest_qp_num = peer->qp_num,
                     .qp_access_flags = remote_rights,
                     .ah_attr = own_address(),
                     .max_rd_atomic = 16,
                     .max_dest_rd_atomic = 16,
                     .port_num = 1,
                     .timeout = 20,
                     .retry_cnt = 7};
    const auto enter = [&](ibv_qp_state state, int mask) {
      attr.qp_state = state;
      require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0, "connect a QP");
    };
    if (qp->qp_type == IBV_QPT_UD) {
      enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
      enter(IBV_QPS_RTR, 0);
      return enter(IBV_QPS_RTS, IBV_QP_SQ_PSN);
    }
    const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           (qp->qp_type == IBV_QPT_XRC_SEND ? 0 : responder));
    if (qp->qp_type != IBV_QPT_XRC_RECV) {
      enter(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC);
    }
  }

  Shape shape_;
  ibv_context* context_;
  bool extended_;
  bool has_builder_ = false;
  ibv_pd* pd_;
  alignas(buffer_bytes) std::array<std::byte, buffer_bytes> buffer_{};
  ibv_mr* mr_ = nullptr;
  ibv_srq* srq_ = nullptr;
  uint32_t srq_number_ = 0;
  ibv_ah* ah_ = nullptr;
  std::vector<ibv_qp*> qps_;
  ibv_qp* marker_ = nullptr;
  std::array<ibv_mw*, largest_burst> windows_{};
  std::array<uint32_t, largest_burst> keys_{};
  Elements targets_{};
  std::array<Elements, depth> sources_{};
  std::array<ibv_send_wr, depth> requests_{};
  std::array<ibv_recv_wr, largest_burst> receives_{};
  std::array<ibv_wc, largest_burst> completions_{};
};

}  // namespace
}  // namespace cost

int main(int argc, char** argv) try {
  std::vector<cost::Shape> shapes = cost::all_shapes();
  std::erase_if(shapes, [&](const cost::Shape& shape) {
    return std::count(argv + 1, argv + argc, shape.name) != 0;
  });
  ibv_device** devices = ibv_get_device_list(nullptr);
  cost::require(devices != nullptr && devices[0] != nullptr, "find a device");
  ibv_context* context = ibv_open_device(devices[0]);
  cost::require(context != nullptr, "open the device");
  for (const bool extended : {false, true}) {
    cost::count<cost::VerbsRig>(shapes, extended ? "extended" : "classic", context, extended);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cost-libibverbs: %s\n", error.what());
  return 1;
}
