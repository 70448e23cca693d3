// A MAD channel on real QPs.
#include <algorithm>

#include "lib/base/endian.hpp"
#include "lib/rdmadev/api.hpp"
#include "lib/rdmadev/special_queue.hpp"

namespace rdmadev {
namespace {

constexpr uint32_t qp0_receive_depth = 128;
constexpr uint32_t qp1_receive_depth = 1024;
constexpr uint32_t max_senders = 30;
constexpr uint16_t partition_bits = 0x7fff;

class QpChannel final : public MadChannel {
 public:
  QpChannel(rdmadev_device& device, QpChannelOptions options)
      : device_(device),
        port_(*device.hca().mad_port()),
        options_(options),
        ethernet_(device.port().link_layer == RDMADEV_LINK_LAYER_ETHERNET) {}

  Result<> open() {
    const auto create_cq = [&](uint32_t entries, rdmadev_cq*& cq) {
      const rdmadev_cq_attr attr{.size = sizeof attr, .cqe = entries};
      return result_of(rdmadev_create_cq(&device_, &attr, &cq));
    };
    const uint32_t senders = options_.sender_for_each_pkey ? max_senders : 1;
    RDMADEV_TRY(result_of(rdmadev_alloc_pd(&device_, &pd_)));
    RDMADEV_TRY(create_cq((2 + senders) * SpecialQueue::send_depth - 1, send_cq_));
    RDMADEV_TRY(create_cq(qp0_receive_depth + qp1_receive_depth, receive_cq_));
    if (options_.has_qp0) {
      qp0_ = RDMADEV_TRY(add_queue(special_qp::smi, 0, qp0_receive_depth));
    }
    qp1_ = RDMADEV_TRY(add_queue(special_qp::gsi, 0, qp1_receive_depth));
    // Made now, so that the step which sends the first MAD does not wait for the firmware.
    if (options_.qp1_only_receives) {
      SpecialQueue* const sender = RDMADEV_TRY(add_queue(special_qp::gsi_sender, 0, 0));
      senders_[0] = sender;
    }
    return read_tables();
  }

  ~QpChannel() override {
    if (relay_ != nullptr) {
      (void)device_.wait(*relay_);
    }
    if (attaching_ != nullptr && device_.wait(*attaching_)) {
      rdmadev_dereg_mr(attached_region_);
    }
    if (detaching_ != nullptr && device_.wait(*detaching_)) {
      regions_.erase(detached_key_);
    }
    queues_.clear();
    // Whatever the device keeps, it owns, and closing it tries again.
    for (const auto& [key, region] : regions_) {
      rdmadev_dereg_mr(region);
    }
    const auto lock = device_.lock();
    for (Object* object : std::initializer_list<Object*>{receive_cq_, send_cq_, pd_}) {
      if (object != nullptr) {
        (void)device_.destroy(*object);
      }
    }
  }

  Geometry geometry() const override {
    return {SpecialQueue::buffer_size, SpecialQueue::grh_size, qp1_receive_depth,
            device_.function().dma().takes_only_hugepages()};
  }

  uint32_t port_number() const override { return options_.port_number; }

  Result<uint32_t> attach(std::span<std::byte> memory) override {
    rdmadev_mr* region = nullptr;
    RDMADEV_TRY(result_of(
        rdmadev_reg_mr(pd_, memory.data(), memory.size(), RDMADEV_ACCESS_LOCAL_WRITE, &region)));
    regions_[region->key.value] = region;
    return region->key.value;
  }

  std::optional<Result<uint32_t>> try_attach(std::span<std::byte> memory) override {
    const auto start = [&] {
      return begin_register(*pd_, memory, RDMADEV_ACCESS_LOCAL_WRITE, &attached_region_);
    };
    const std::optional<Result<>> result = device_.try_step(attaching_, start);
    if (!result) {
      return std::nullopt;
    }
    return result->map([&] {
      regions_[attached_region_->key.value] = attached_region_;
      return attached_region_->key.value;
    });
  }

  std::optional<Result<>> try_detach(uint32_t key) override {
    detached_key_ = key;
    std::optional<Result<>> result =
        device_.try_step(detaching_, [&] { return device_.begin_destroy(*regions_.at(key)); });
    if (result && *result) {
      regions_.erase(key);
    }
    return result;
  }

  size_t buffers_wanted() const override {
    return qp1_->buffers_wanted() + (qp0_ != nullptr ? qp0_->buffers_wanted() : 0);
  }

  void supply(std::span<const MadBuffer> buffers) override {
    const size_t for_qp1 = std::min(buffers.size(), qp1_->buffers_wanted());
    qp1_->supply(buffers.first(for_qp1));
    if (qp0_ != nullptr) {
      qp0_->supply(buffers.subspan(for_qp1));
    }
  }

  size_t receive(std::span<IncomingMad> mads) override {
    std::array<rdmadev_wc, 64> completions;
    const size_t count = receive_cq_->poll(receive_cq_, completions.data(),
                                           std::min(mads.size(), completions.size()));
    refresh_tables();
    size_t taken = 0;
    for (const rdmadev_wc& completion : std::span{completions}.first(count)) {
      const bool on_qp0 = qp0_ != nullptr && completion.qp_num != qp1_->number();
      if (!(on_qp0 ? qp0_ : qp1_)->complete_receive(completion)) {
        continue;
      }
      IncomingMad& mad = mads[taken++];
      mad.buffer = reinterpret_cast<std::byte*>(completion.wr_id);
      mad.on_qp0 = on_qp0;
      mad.valid = completion.status == RDMADEV_WC_SUCCESS &&
                  completion.byte_len == SpecialQueue::buffer_size && read_source(completion, mad);
    }
    return taken;
  }

  Result<size_t> send(const rdmadev_mad_address& to, std::span<const OutgoingMad> mads) override {
    refresh_tables();
    if (ethernet_ && to.path.sgid_index < gids_.size() &&
        gids_[to.path.sgid_index] == decltype(gids_)::value_type{}) {
      return fail(EADDRNOTAVAIL, "the address of GID {} has been removed", to.path.sgid_index);
    }
    const size_t count = RDMADEV_TRY(RDMADEV_TRY(sender_for(to))->send(to, mads, taken_));
    taken_ += count;
    return count;
  }

  uint64_t reap_sent() override {
    std::array<rdmadev_wc, 64> completions;
    const size_t count = send_cq_->poll(send_cq_, completions.data(), completions.size());
    uint64_t finished = taken_;
    for (const auto& queue : queues_) {
      for (const rdmadev_wc& completion : std::span{completions}.first(count)) {
        if (completion.qp_num == queue->number()) {
          queue->complete_send(completion);
        }
      }
      queue->recover();
      finished = std::min(finished, queue->oldest_in_flight().value_or(taken_));
    }
    return finished;
  }

  Result<> start_relay(MadBytes& mad, const rdmadev_mad_address& source) override {
    const auto lock = device_.lock();
    relay_ = device_.begin(RDMADEV_TRY(port_.start_relay(mad, source)), [](bool) {});
    return {};
  }

  std::optional<Result<>> poll_relay() override {
    const auto lock = device_.try_lock();
    std::optional<Result<>> result = lock ? device_.poll(*relay_) : std::nullopt;
    relay_ = result ? nullptr : relay_;
    return result;
  }

 private:
  Result<SpecialQueue*> add_queue(uint32_t type, uint16_t pkey_index, uint32_t receive_depth) {
    queues_.push_back(RDMADEV_TRY(
        SpecialQueue::create(*pd_, {type, pkey_index, receive_depth, send_cq_, receive_cq_})));
    return queues_.back().get();
  }

  Result<SpecialQueue*> sender_for(const rdmadev_mad_address& to) {
    if (to.qp_num == 0) {
      return qp0_ != nullptr ? Result<SpecialQueue*>{qp0_}
                             : fail(EOPNOTSUPP, "the port has no QP0");
    }
    if (to.pkey_index >= pkeys_.size() || (pkeys_[to.pkey_index] & partition_bits) == 0) {
      return fail(EINVAL, "the port has no P_Key at index {}", to.pkey_index);
    }
    const uint16_t index = options_.sender_for_each_pkey ? to.pkey_index : 0;
    if (index == 0 && !options_.qp1_only_receives) {
      return qp1_;
    }
    if (const auto found = senders_.find(index); found != senders_.end()) {
      return found->second;
    }
    if (senders_.size() == max_senders) {
      return fail(ENOSPC, "MADs have been sent in {} partitions already", max_senders);
    }
    SpecialQueue* const sender = RDMADEV_TRY(add_queue(special_qp::gsi_sender, index, 0));
    return senders_[index] = sender;
  }

  Result<> read_tables() {
    const auto lock = ethernet_ ? Device::Lock{} : device_.lock();
    changes_seen_ = port_.changes;
    gids_.resize(device_.port().gid_count);
    for (uint32_t index = 0; index < gids_.size(); ++index) {
      gids_[index] = std::to_array(RDMADEV_TRY(device_.hca().query_gid(index)).raw);
    }
    if (!ethernet_) {
      pkeys_ = RDMADEV_TRY(port_.query_pkeys());
    }
    return {};
  }

  void refresh_tables() {
    if (port_.changes.load(std::memory_order_relaxed) != changes_seen_) [[unlikely]] {
      // On failure the old tables serve until the next change.
      (void)catch_bad_alloc([&] { return read_tables(); });
    }
  }

  // False if the packet was not for an address and a partition that the port has.
  bool read_source(const rdmadev_wc& completion, IncomingMad& mad) const {
    rdmadev_mad_address& source =
        mad.source = {.path = {.dlid = completion.ud.slid, .sl = completion.ud.sl},
                      .qp_num = completion.ud.src_qp,
                      .path_bits = completion.ud.path_bits};
    if (!mad.on_qp0) {
      size_t index = completion.imm_data;
      if ((index & special_qp::pkey_is_value) != 0) {
        index = std::ranges::find(pkeys_, index & partition_bits,
                                  [](uint16_t own) -> size_t { return own & partition_bits; }) -
                pkeys_.begin();
      }
      if (index >= pkeys_.size()) {
        return false;
      }
      source.pkey_index = index;
    }
    if ((completion.wc_flags & RDMADEV_WC_GRH) == 0) {
      return !ethernet_;
    }
    return read_return_path(mad.buffer, gids_, ethernet_, source.path);
  }

  rdmadev_device& device_;
  MadPort& port_;
  QpChannelOptions options_;
  bool ethernet_;
  rdmadev_pd* pd_ = nullptr;
  rdmadev_cq* send_cq_ = nullptr;
  rdmadev_cq* receive_cq_ = nullptr;
  reserve::Map<uint32_t, rdmadev_mr*> regions_;
  rdmadev_op* attaching_ = nullptr;
  rdmadev_mr* attached_region_ = nullptr;
  rdmadev_op* detaching_ = nullptr;
  uint32_t detached_key_ = 0;

  std::vector<std::unique_ptr<SpecialQueue>> queues_;
  SpecialQueue* qp0_ = nullptr;
  SpecialQueue* qp1_ = nullptr;
  reserve::Map<uint16_t, SpecialQueue*> senders_;  // by P_Key index
  uint64_t taken_ = 0;
  rdmadev_op* relay_ = nullptr;

  uint32_t changes_seen_ = 0;
  std::vector<std::array<uint8_t, 16>> gids_;
  std::vector<uint16_t> pkeys_{0xffff};
};

}  // namespace

Result<std::unique_ptr<MadChannel>> open_qp_channel(Device& device, QpChannelOptions options) {
  auto channel = std::make_unique<QpChannel>(static_cast<rdmadev_device&>(device), options);
  RDMADEV_TRY(channel->open());
  return channel;
}

}  // namespace rdmadev
