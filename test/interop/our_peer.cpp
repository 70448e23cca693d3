// The peer on rdmadev's public API.
#include <netinet/ether.h>

#include <cstring>
#include <stdexcept>
#include <vector>

#include "test/interop/peer.hpp"

namespace interop {
namespace {

void check(int status) {
  if (status != 0) {
    throw std::runtime_error(rdmadev_error());
  }
}

template <class T>
using Owner = std::unique_ptr<T, int (*)(T*)>;

template <class T, class Create, class... Args>
Owner<T> make(int (*destroy)(T*), Create create, Args... args) {
  T* object = nullptr;
  check(create(args..., &object));
  return {object, destroy};
}

class OurPeer final : public Peer {
 public:
  OurPeer(rdmadev_device* device, ether_addr peer_mac, rdmadev_qp_type type,
          std::span<uint8_t> memory)
      : device_(device), peer_mac_(peer_mac), type_(type) {
    pd_ = make(rdmadev_dealloc_pd, rdmadev_alloc_pd, device);
    region_ = make(rdmadev_dereg_mr, rdmadev_reg_mr, pd_.get(), memory.data(), memory.size(),
                   region_rights);
    const rdmadev_cq_attr cq{.size = sizeof cq, .cqe = 2 * queue_depth};
    cq_ = make(rdmadev_destroy_cq, rdmadev_create_cq, device, &cq);
    const rdmadev_qp_init_attr qp{
        .size = sizeof qp,
        .qp_type = type,
        .send_cq = cq_.get(),
        .recv_cq = cq_.get(),
        .cap = {queue_depth, queue_depth, 1, 1},
        .flags = type == RDMADEV_QPT_RC ? uint32_t{RDMADEV_QP_CREATE_MEMORY_OPS} : 0,
    };
    qp_ = make(rdmadev_destroy_qp, rdmadev_create_qp, pd_.get(), &qp);
  }

  uint32_t qp_number() const override { return rdmadev_qp_num(qp_.get()); }
  uint32_t rkey() const override { return rdmadev_mr_rkey(region_.get()); }

  void connect(const Connection& connection) override {
    peer_qp_ = connection.peer_qp;
    rdmadev_qp_attr attr{
        .size = sizeof attr,
        .qp_access_flags =
            type_ == RDMADEV_QPT_RC ? remote_rights : uint32_t{RDMADEV_ACCESS_REMOTE_WRITE},
        .qkey = datagram_key,
        .path_mtu = connection.mtu,
        .dest_qp_num = connection.peer_qp,
        .rq_psn = connection.first_psn,
        .sq_psn = connection.first_psn,
        .path = path_of(connection),
        .max_rd_atomic = reads_in_flight,
        .max_dest_rd_atomic = reads_in_flight,
        .min_rnr_timer = 16,
        .timeout = connection.timeout,
        .retry_cnt = connection.retries,
        .rnr_retry = 7,
    };
    const auto move_to = [&](rdmadev_qp_state state, uint32_t mask) {
      attr.qp_state = state;
      check(rdmadev_modify_qp(qp_.get(), &attr, RDMADEV_QP_STATE | mask));
    };
    const bool ud = type_ == RDMADEV_QPT_UD;
    const bool rc = type_ == RDMADEV_QPT_RC;
    constexpr uint32_t peer =
        RDMADEV_QP_PATH | RDMADEV_QP_PATH_MTU | RDMADEV_QP_DEST_QPN | RDMADEV_QP_RQ_PSN;
    constexpr uint32_t responder = RDMADEV_QP_MAX_DEST_RD_ATOMIC | RDMADEV_QP_MIN_RNR_TIMER;
    constexpr uint32_t requester = RDMADEV_QP_MAX_QP_RD_ATOMIC | RDMADEV_QP_TIMEOUT |
                                   RDMADEV_QP_RETRY_CNT | RDMADEV_QP_RNR_RETRY;
    move_to(RDMADEV_QPS_INIT, ud ? RDMADEV_QP_QKEY : RDMADEV_QP_ACCESS_FLAGS);
    move_to(RDMADEV_QPS_RTR, (ud ? 0 : peer) | (rc ? responder : 0));
    move_to(RDMADEV_QPS_RTS, RDMADEV_QP_SQ_PSN | (rc ? requester : 0));
    if (ud) {
      ah_ = make(rdmadev_destroy_ah, rdmadev_create_ah, pd_.get(), &attr.path);
    }
  }

  void post(const Request& request) override {
    const rdmadev_sge segment = segment_of(request.bytes);
    rdmadev_send_wr wr{.sg_list = &segment,
                       .num_sge = !request.bytes.empty(),
                       .opcode = static_cast<uint8_t>(request.opcode),
                       .imm_data = request.immediate};
    if (ah_) {
      wr.wr.ud = {ah_.get(), peer_qp_, datagram_key};
    } else {  // this begins as wr.rdma does
      wr.wr.atomic = {request.remote_address, request.rkey, request.compare_add, request.swap};
    }
    submit(wr, request.is_signalled);
  }

  void post_receive(std::span<uint8_t> bytes) override {
    const rdmadev_sge segment = segment_of(bytes);
    const rdmadev_recv_wr wr{.sg_list = &segment, .num_sge = !bytes.empty()};
    check(rdmadev_post_recv(qp_.get(), &wr, 1) - 1);
  }

  uint32_t lend(Loan kind, std::span<uint8_t> bytes, uint32_t rights) override {
    return kind == Loan::fast_region ? register_fast(bytes, rights) : bind(kind, bytes, rights);
  }

  std::optional<rdmadev_wc> poll() override {
    rdmadev_wc wc{};
    return rdmadev_poll(cq_.get(), &wc, 1) == 1 ? std::optional{wc} : std::nullopt;
  }

 private:
  rdmadev_path path_of(const Connection& connection) const {
    rdmadev_path path{.dgid = connection.peer_gid};
    std::memcpy(path.dmac, &peer_mac_, sizeof path.dmac);
    for (rdmadev_gid gid{};; ++path.sgid_index) {
      check(rdmadev_query_gid(device_, path.sgid_index, &gid));
      if (std::memcmp(&gid, &connection.own_gid, sizeof gid) == 0) {
        return path;
      }
    }
  }

  rdmadev_sge segment_of(std::span<uint8_t> bytes) const {
    return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()),
            rdmadev_mr_lkey(region_.get())};
  }

  void submit(rdmadev_send_wr wr, bool is_signalled = true) {
    wr.send_flags = is_signalled ? RDMADEV_SEND_SIGNALED : 0;
    check(rdmadev_post_send(qp_.get(), &wr, 1) - 1);
  }

  uint32_t bind(Loan kind, std::span<uint8_t> bytes, uint32_t rights) {
    const auto type = kind == Loan::window_type_1 ? RDMADEV_MW_TYPE_1 : RDMADEV_MW_TYPE_2;
    windows_.push_back(make(rdmadev_dealloc_mw, rdmadev_alloc_mw, pd_.get(), type));
    rdmadev_mw* window = windows_.back().get();
    const rdmadev_bind bind{window, region_.get(), segment_of(bytes).addr, bytes.size(), rights};
    if (type == RDMADEV_MW_TYPE_1) {
      check(rdmadev_bind_mw(qp_.get(), &bind, 0, RDMADEV_SEND_SIGNALED));
    } else {
      submit({.opcode = RDMADEV_WR_BIND_MW,
              .new_rkey = rdmadev_inc_rkey(rdmadev_mw_rkey(window)),
              .wr = {.bind = bind}});
    }
    return rdmadev_mw_rkey(window);
  }

  uint32_t register_fast(std::span<uint8_t> bytes, uint32_t rights) {
    fast_regions_.push_back(make(rdmadev_dereg_mr, rdmadev_alloc_mr, pd_.get(), 16));
    rdmadev_mr* region = fast_regions_.back().get();
    const iovec list{bytes.data(), bytes.size()};
    rdmadev_sg_position position{};
    uint64_t length = 0;
    check(rdmadev_map_mr_sg(region, region_.get(), &list, 1, &position, &length));
    const uint32_t key = rdmadev_inc_rkey(rdmadev_mr_rkey(region));
    submit({.opcode = RDMADEV_WR_REG_MR,
            .new_rkey = key,
            .wr = {.reg = {region, rights | RDMADEV_ACCESS_LOCAL_WRITE}}});
    return key;
  }

  rdmadev_device* device_;
  ether_addr peer_mac_;
  rdmadev_qp_type type_;
  uint32_t peer_qp_ = 0;
  Owner<rdmadev_pd> pd_{nullptr, nullptr};
  Owner<rdmadev_mr> region_{nullptr, nullptr};
  std::vector<Owner<rdmadev_mr>> fast_regions_;
  std::vector<Owner<rdmadev_mw>> windows_;
  Owner<rdmadev_ah> ah_{nullptr, nullptr};
  Owner<rdmadev_cq> cq_{nullptr, nullptr};
  Owner<rdmadev_qp> qp_{nullptr, nullptr};
};

class OurDevice final : public Device {
 public:
  OurDevice(const std::string& spec, ether_addr peer_mac)
      : device_(make(rdmadev_close, rdmadev_open, spec.c_str())), peer_mac_(peer_mac) {}

  bool has_windows() const override {
    rdmadev_info info{.size = sizeof info};
    check(rdmadev_query(device_.get(), &info));
    return (info.capabilities & RDMADEV_CAP_MW_TYPE_2) != 0;
  }

  std::unique_ptr<Peer> make_peer(rdmadev_qp_type type, std::span<uint8_t> memory) override {
    return std::make_unique<OurPeer>(device_.get(), peer_mac_, type, memory);
  }

 private:
  Owner<rdmadev_device> device_;
  ether_addr peer_mac_;
};

}  // namespace

std::unique_ptr<Device> open_our_device(const std::string& spec, const std::string& peer_mac) {
  const ether_addr* mac = ether_aton(peer_mac.c_str());
  if (mac == nullptr) {
    throw std::invalid_argument(peer_mac + " is not a MAC address");
  }
  return std::make_unique<OurDevice>(spec, *mac);
}

}  // namespace interop
