// The peer on libibverbs.
#include <arpa/inet.h>
#include <infiniband/verbs.h>

#include <array>
#include <bit>
#include <cstring>
#include <system_error>
#include <vector>

#include "test/interop/peer.hpp"

namespace interop {
namespace {

constexpr uint8_t port = 1;

void check(int status, const char* call) {
  if (status != 0) {
    throw std::system_error(status, std::generic_category(), call);
  }
}

template <class T>
using Owner = std::unique_ptr<T, int (*)(T*)>;

template <class T>
Owner<T> own(T* object, int (*destroy)(T*), const char* call) {
  check(object != nullptr ? 0 : errno, call);
  return {object, destroy};
}

bool has_immediate(rdmadev_wr_opcode opcode) {
  return opcode == RDMADEV_WR_SEND_WITH_IMM || opcode == RDMADEV_WR_RDMA_WRITE_WITH_IMM;
}

class LinuxPeer final : public Peer {
 public:
  LinuxPeer(ibv_context* device, rdmadev_qp_type type, std::span<uint8_t> memory) {
    pd_ = own(ibv_alloc_pd(device), ibv_dealloc_pd, "ibv_alloc_pd");
    region_ = own(ibv_reg_mr(pd_.get(), memory.data(), memory.size(), region_rights), ibv_dereg_mr,
                  "ibv_reg_mr");
    cq_ = own(ibv_create_cq(device, 2 * queue_depth, nullptr, nullptr, 0), ibv_destroy_cq,
              "ibv_create_cq");
    ibv_qp_init_attr qp{.send_cq = cq_.get(),
                        .recv_cq = cq_.get(),
                        .cap = {queue_depth, queue_depth, 1, 1},
                        .qp_type = static_cast<ibv_qp_type>(type),
                        .sq_sig_all = 1};
    qp_ = own(ibv_create_qp(pd_.get(), &qp), ibv_destroy_qp, "ibv_create_qp");
  }

  uint32_t qp_number() const override { return qp_->qp_num; }
  uint32_t rkey() const override { return region_->rkey; }

  void connect(const Connection& connection) override {
    peer_qp_ = connection.peer_qp;
    const bool ud = qp_->qp_type == IBV_QPT_UD;
    const bool rc = qp_->qp_type == IBV_QPT_RC;
    ibv_qp_attr attr{
        .path_mtu = static_cast<ibv_mtu>(std::countr_zero(connection.mtu / 128)),
        .qkey = datagram_key,
        .rq_psn = connection.first_psn,
        .sq_psn = connection.first_psn,
        .dest_qp_num = connection.peer_qp,
        .qp_access_flags = rc ? remote_rights : uint32_t{IBV_ACCESS_REMOTE_WRITE},
        .ah_attr = path_of(connection),
        .max_rd_atomic = reads_in_flight,
        .max_dest_rd_atomic = reads_in_flight,
        .min_rnr_timer = 16,
        .port_num = port,
        .timeout = connection.timeout,
        .retry_cnt = connection.retries,
        .rnr_retry = 7,
    };
    const auto move_to = [&](ibv_qp_state state, int mask) {
      attr.qp_state = state;
      check(ibv_modify_qp(qp_.get(), &attr, IBV_QP_STATE | mask), "ibv_modify_qp");
    };
    constexpr int peer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    constexpr int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    constexpr int requester =
        IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    move_to(IBV_QPS_INIT,
            IBV_QP_PORT | IBV_QP_PKEY_INDEX | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
    move_to(IBV_QPS_RTR, (ud ? 0 : peer) | (rc ? responder : 0));
    move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN | (rc ? requester : 0));
    if (ud) {
      ah_ = own(ibv_create_ah(pd_.get(), &attr.ah_attr), ibv_destroy_ah, "ibv_create_ah");
    }
  }

  void post(const Request& request) override {
    ibv_sge segment = segment_of(request.bytes);
    ibv_send_wr wr{
        .sg_list = &segment,
        .num_sge = !request.bytes.empty(),
        .opcode = static_cast<ibv_wr_opcode>(request.opcode),
        .imm_data = has_immediate(request.opcode) ? htonl(request.immediate) : request.immediate};
    if (ah_) {
      wr.wr.ud = {ah_.get(), peer_qp_, datagram_key};
    } else if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      wr.wr.atomic = {request.remote_address, request.compare_add, request.swap, request.rkey};
    } else {
      wr.wr.rdma = {request.remote_address, request.rkey};
    }
    submit(wr);
  }

  void post_receive(std::span<uint8_t> bytes) override {
    ibv_sge segment = segment_of(bytes);
    ibv_recv_wr wr{.sg_list = &segment, .num_sge = !bytes.empty()};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_recv(qp_.get(), &wr, &refused), "ibv_post_recv");
  }

  uint32_t lend(Loan kind, std::span<uint8_t> bytes, uint32_t rights) override {
    check(kind == Loan::fast_region ? EOPNOTSUPP : 0, "fast registration");
    const auto type = kind == Loan::window_type_1 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2;
    windows_.push_back(own(ibv_alloc_mw(pd_.get(), type), ibv_dealloc_mw, "ibv_alloc_mw"));
    ibv_mw* window = windows_.back().get();
    const ibv_mw_bind_info range{region_.get(), segment_of(bytes).addr, bytes.size(), rights};
    if (type == IBV_MW_TYPE_1) {
      ibv_mw_bind bind{.send_flags = IBV_SEND_SIGNALED, .bind_info = range};
      check(ibv_bind_mw(qp_.get(), window, &bind), "ibv_bind_mw");
      return window->rkey;
    }
    const uint32_t key = ibv_inc_rkey(window->rkey);
    submit({.opcode = IBV_WR_BIND_MW, .bind_mw = {window, key, range}});
    return key;
  }

  std::optional<rdmadev_wc> poll() override {
    ibv_wc wc{};
    if (ibv_poll_cq(cq_.get(), 1, &wc) != 1) {
      return std::nullopt;
    }
    const bool immediate = (wc.wc_flags & IBV_WC_WITH_IMM) != 0;
    return rdmadev_wc{.status = static_cast<uint8_t>(wc.status),
                      .opcode = static_cast<uint8_t>(wc.opcode),
                      .wc_flags = static_cast<uint16_t>(wc.wc_flags),
                      .byte_len = wc.byte_len,
                      .imm_data = immediate ? ntohl(wc.imm_data) : wc.invalidated_rkey,
                      .ud = {.src_qp = wc.src_qp}};
  }

 private:
  ibv_ah_attr path_of(const Connection& connection) const {
    std::array<ibv_gid_entry, 16> table{};
    const ssize_t count = ibv_query_gid_table(pd_->context, table.data(), table.size(), 0);
    for (const ibv_gid_entry& entry : std::span{table}.first(std::max<ssize_t>(count, 0))) {
      if (entry.gid_type == IBV_GID_TYPE_ROCE_V2 &&
          std::memcmp(&entry.gid, &connection.own_gid, sizeof entry.gid) == 0) {
        return {.grh = {.dgid = std::bit_cast<ibv_gid>(connection.peer_gid),
                        .sgid_index = static_cast<uint8_t>(entry.gid_index),
                        .hop_limit = 64},
                .is_global = 1,
                .port_num = port};
      }
    }
    throw std::runtime_error("Linux's port lacks the RoCEv2 address");
  }

  ibv_sge segment_of(std::span<uint8_t> bytes) const {
    return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()),
            region_->lkey};
  }

  void submit(ibv_send_wr wr) {
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(qp_.get(), &wr, &refused), "ibv_post_send");
  }

  uint32_t peer_qp_ = 0;
  Owner<ibv_pd> pd_{nullptr, nullptr};
  Owner<ibv_mr> region_{nullptr, nullptr};
  std::vector<Owner<ibv_mw>> windows_;
  Owner<ibv_ah> ah_{nullptr, nullptr};
  Owner<ibv_cq> cq_{nullptr, nullptr};
  Owner<ibv_qp> qp_{nullptr, nullptr};
};

class LinuxDevice final : public Device {
 public:
  explicit LinuxDevice(ibv_device* device)
      : context_(own(ibv_open_device(device), ibv_close_device, "ibv_open_device")) {}

  std::unique_ptr<Peer> make_peer(rdmadev_qp_type type, std::span<uint8_t> memory) override {
    return std::make_unique<LinuxPeer>(context_.get(), type, memory);
  }

 private:
  Owner<ibv_context> context_;
};

}  // namespace

std::unique_ptr<Device> open_linux_device(const std::string& name) {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list{ibv_get_device_list(&count),
                                                                  ibv_free_device_list};
  for (ibv_device* device : std::span{list.get(), static_cast<size_t>(count)}) {
    if (name == ibv_get_device_name(device)) {
      return std::make_unique<LinuxDevice>(device);
    }
  }
  throw std::invalid_argument("Linux has no RDMA device " + name);
}

}  // namespace interop
