// connect-rate: each iteration makes a QP at both ends, connects them and sends one message.
// All the connections stay open until the run ends.
#include <rte_cycles.h>

#include <cstring>
#include <numeric>

#include "apps/common/destroy.hpp"
#include "apps/perf/catalog.hpp"
#include "apps/traffic/buffer.hpp"
#include "apps/traffic/connector.hpp"

namespace perf {
namespace {

// Each connection that is under way holds one buffer.
uint32_t most_under_way(const Workload& options) {
  constexpr uint32_t buffer_bytes = 64 << 20;
  return std::clamp(buffer_bytes / std::max(options.size, 1U), 1U, options.depth);
}

void check_qp_supply(const Options& options, const rdmadev_info& device) {
  const uint64_t ends = options.is_loopback() ? 2 : 1;
  const uint64_t needed = ends * (options.iters + options.lcores * options.warm_up());
  if (needed > device.max_qp) {
    fail("--iters {} needs {} QPs with the warm-up, and {} has {}", options.iters, needed,
         device.name, device.max_qp);
  }
}

class ConnectingSide final : public Side, private Link, private Connector::Owner {
 public:
  explicit ConnectingSide(const TestSetting& setting)
      : Side(setting),
        free_slots_(most_under_way(workload_)),
        cq_(rdmadev::create_cq(device_->handle(), {.cqe = most_under_way(workload_)})),
        connector_(setting, *this, 0) {
    check_qp_supply(setting.options, device_->info());
    std::iota(free_slots_.begin(), free_slots_.end(), 0);
    buffers_.allocate(*device_, free_slots_.size() * std::max(workload_.size, 1U), 0);
  }

  void step() override {
    std::array<rdmadev_wc, 32> completions;
    const uint16_t count = rdmadev_poll(cq_.get(), completions.data(), completions.size());
    for (const rdmadev_wc& completion : std::span(completions).first(count)) {
      complete(completion);
    }
    if (is_client_ && connector_.dialled() < goal_ && !free_slots_.empty()) {
      connector_.dial();
    }
    // A server's next event may be a request, which takes a buffer.
    while ((is_client_ || !free_slots_.empty()) && connector_.step()) {
    }
  }

 private:
  struct UnderWay {
    rdmadev_qp* qp;
    uint32_t slot;
    uint64_t started;
  };

  Link& link() override { return *this; }
  void destroy_queues() override {
    connector_.hang_up();
    std::ranges::for_each(qps_, [](rdmadev::Qp& qp) { app::destroy(qp); });
    app::destroy(cq_);
  }
  Address address() const override { return {.listener = connector_.address()}; }
  void connect(const Address& peer) override { connector_.aim_at(peer.listener); }

  Connector::Queue queue_for(uint32_t number) override {
    const auto [entry, is_new] =
        under_way_.try_emplace(number, nullptr, free_slots_.back(), rte_rdtsc());
    if (!is_new) {
      fail("the other end asked twice for connection {}", number);
    }
    free_slots_.pop_back();
    qps_.push_back(rdmadev::create_qp(device_->pd(), {.qp_type = RDMADEV_QPT_RC,
                                                      .send_cq = cq_.get(),
                                                      .recv_cq = cq_.get(),
                                                      .cap = {1, 1, 1, 1},
                                                      .flags = RDMADEV_QP_CREATE_SIG_ALL}));
    entry->second.qp = qps_.back().get();
    return {entry->second.qp, false};
  }

  void prepare(uint32_t number) override {
    if (!is_client_) {
      const UnderWay& connection = under_way_.at(number);
      const rdmadev_sge sge = element(connection);
      const rdmadev_recv_wr request{number, &sge, sge.length != 0};
      check_posted(rdmadev_post_recv(connection.qp, &request, 1));
    }
  }

  void established(uint32_t number, const rdmadev_path& /*path*/) override {
    if (is_client_) {
      const UnderWay& connection = under_way_.at(number);
      if (workload_.verify) {
        fill(buffer(connection), own_pattern(number, 0));
      }
      const rdmadev_sge sge = element(connection);
      const rdmadev_send_wr request{
          .wr_id = number, .sg_list = &sge, .num_sge = sge.length != 0, .opcode = RDMADEV_WR_SEND};
      check_posted(rdmadev_post_send(connection.qp, &request, 1));
    }
  }

  void complete(const rdmadev_wc& completion) {
    const auto number = static_cast<uint32_t>(completion.wr_id);
    if (completion.status != RDMADEV_WC_SUCCESS) {
      fail("the message of connection {} completed with '{}'", number,
           rdmadev_wc_status_str(completion.status));
    }
    const UnderWay connection = under_way_.extract(number).mapped();
    if (!is_client_ && completion.byte_len != workload_.size) {
      fail("verification failed: received {} bytes, not {}", completion.byte_len, workload_.size);
    }
    if (!is_client_ && workload_.verify) {
      verify(buffer(connection), number, 0);
    }
    times_.add(rte_rdtsc() - connection.started);
    free_slots_.push_back(connection.slot);
    ++finished_;
  }

  std::span<std::byte> buffer(const UnderWay& connection) const {
    return {buffers_.start + size_t{connection.slot} * workload_.size, workload_.size};
  }
  rdmadev_sge element(const UnderWay& connection) const {
    return {reinterpret_cast<uint64_t>(buffer(connection).data()), workload_.size, buffers_.lkey};
  }
  static void check_posted(uint16_t posted) {
    if (posted != 1) {
      fail("cannot post a connection's message: {}", std::strerror(-rdmadev_errno()));
    }
  }

  std::vector<uint32_t> free_slots_;
  std::unordered_map<uint32_t, UnderWay> under_way_;
  Buffer buffers_;
  rdmadev::Cq cq_;
  std::vector<rdmadev::Qp> qps_;
  Connector connector_;
};

}  // namespace

std::unique_ptr<Side> connection_rate(const TestSetting& setting) {
  return std::make_unique<ConnectingSide>(setting);
}

}  // namespace perf
