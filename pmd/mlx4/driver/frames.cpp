#include "pmd/mlx4/driver/frames.hpp"

#include "lib/rdmadev/own_qp.hpp"
#include "pmd/mlx4/driver/completion_queue.hpp"
#include "pmd/mlx4/driver/memory_keys.hpp"
#include "pmd/mlx4/driver/queue_pair.hpp"
#include "pmd/mlx4/hw/steering.hpp"

namespace rdmadev::mlx4 {
namespace {

using hw::Mgm;

class EthernetQueue final : public FrameQueue {
 public:
  explicit EthernetQueue(Adapter& adapter)
      : FrameQueue(adapter.device),
        adapter_(adapter),
        slot_size_(align_up(adapter.port.largest_frame(), hw::wqe_block_size)) {}

  Result<> open(std::span<const MacAddress> groups) {
    RDMADEV_TRY(create_queues());
    for (uint32_t slot = 0; slot < receive_slots; ++slot) {
      supply(slot);
    }
    RDMADEV_TRY(adapter_.firmware.execute(
        {hw::Opcode::set_mcast_fltr, adapter_.port.number(), hw::mcast_filter_off}));
    if (adapter_.port.has_vlan()) {
      RDMADEV_TRY(
          adapter_.firmware.execute({.opcode = hw::Opcode::set_vlan_fltr,
                                     .modifier = adapter_.port.number(),
                                     .input = Mailbox(hw::vlan_filter_size, std::byte{0xff})}));
    }
    return set_groups(groups);
  }

  // The entries are chained, so all are written anew. A frame that comes meanwhile is lost.
  Result<> set_groups(std::span<const MacAddress> groups) override {
    RDMADEV_TRY(clear_steering());
    RDMADEV_TRY(steer(adapter_.port.mac()));
    RDMADEV_TRY(steer({0xff, 0xff, 0xff, 0xff, 0xff, 0xff}));
    for (const MacAddress& group : groups) {
      RDMADEV_TRY(steer(group));
    }
    return {};
  }

  Result<> destroy() override {
    RDMADEV_TRY(clear_steering());
    RDMADEV_TRY(destroy_part(qp_));
    RDMADEV_TRY(destroy_part(send_cq_));
    RDMADEV_TRY(destroy_part(receive_cq_));
    return destroy_part(region_);
  }

  bool send(std::span<const uint8_t> frame) override {
    std::array<rdmadev_wc, send_slots> done;
    send_cq_->poll(send_cq_.get(), done.data(), done.size());
    if (qp_->send.in_flight() == send_slots) {
      return false;
    }
    if (frame.size() > slot_size_) {
      return true;
    }
    rdmadev_sge element = element_of(receive_slots + qp_->send.cursor.head % send_slots);
    element.length = frame.size();
    std::memcpy(reinterpret_cast<void*>(element.addr), frame.data(), frame.size());
    const rdmadev_send_wr request{.sg_list = &element,
                                  .num_sge = 1,
                                  .opcode = RDMADEV_WR_SEND,
                                  .send_flags = RDMADEV_SEND_SIGNALED};
    return qp_->post_send(qp_.get(), &request, 1) == 1;
  }

  std::span<const uint8_t> receive() override {
    if (const auto slot = std::exchange(lent_, std::nullopt)) {
      supply(*slot);
    }
    rdmadev_wc completion;
    if (receive_cq_->poll(receive_cq_.get(), &completion, 1) == 0) {
      return {};
    }
    lent_ = completion.wr_id;
    const size_t length =
        completion.status == RDMADEV_WC_SUCCESS ? std::min(completion.byte_len, slot_size_) : 0;
    return {reinterpret_cast<const uint8_t*>(element_of(*lent_).addr), length};
  }

 private:
  static constexpr uint32_t receive_slots = 64;
  static constexpr uint32_t send_slots = 32;

  Result<> create_queues() {
    pd_ = RDMADEV_TRY(Domain<rdmadev_pd>::create(device, adapter_.pd_numbers));
    memory_ = RDMADEV_TRY(device.memory().allocate(
        uint64_t{receive_slots + send_slots} * slot_size_, "Ethernet frames"));
    auto pinned =
        RDMADEV_TRY(device.memory().pin({memory_.data(), memory_.size()}, DmaAccess::read_write));
    auto region = RDMADEV_TRY(MemoryRegion::start_register(
        adapter_, {pd_.get(), std::move(pinned), RDMADEV_ACCESS_LOCAL_WRITE,
                   reinterpret_cast<uintptr_t>(memory_.data())}));
    RDMADEV_TRY(device.run(*region.job));
    region_ = std::move(region.object);
    send_cq_ = RDMADEV_TRY(CompletionQueue::create(adapter_, send_slots));
    receive_cq_ = RDMADEV_TRY(CompletionQueue::create(adapter_, receive_slots));
    qp_ = RDMADEV_TRY(QueuePair::create(adapter_, *pd_,
                                        {.qp_type = raw_ethernet_qp,
                                         .send_cq = send_cq_.get(),
                                         .recv_cq = receive_cq_.get(),
                                         .cap = {.max_send_wr = send_slots,
                                                 .max_recv_wr = receive_slots,
                                                 .max_send_sge = 1,
                                                 .max_recv_sge = 1}}));
    return move_to_rts(*qp_);
  }

  rdmadev_sge element_of(uint32_t slot) const {
    return {reinterpret_cast<uintptr_t>(memory_.data() + size_t{slot} * slot_size_), slot_size_,
            region_->key.value};
  }

  void supply(uint32_t slot) {
    const rdmadev_sge element = element_of(slot);
    const rdmadev_recv_wr request{slot, &element, 1};
    qp_->receive.post(&request, 1);
  }

  Result<> clear_steering() {
    for (; !steering_.empty(); steering_.erase(steering_.begin())) {
      RDMADEV_TRY(write_steering(steering_.begin()->first, {}, true));
    }
    return {};
  }

  // The table is this queue's alone. An address whose place is taken goes second in that chain. The
  // commands are those of Linux's mlx4_qp_attach_common().
  Result<> steer(const MacAddress& address) {
    using hw::EthernetMgid;
    Record<EthernetMgid> key;
    key.view()
        .set(EthernetMgid::port, adapter_.port.number())
        .set(EthernetMgid::steer, (address[0] & 1) != 0 ? hw::SteerType::mc : hw::SteerType::uc);
    store(key.view().at(EthernetMgid::mac).data(), address);
    const auto head =
        static_cast<uint16_t>(RDMADEV_TRY(adapter_.firmware.run({.opcode = hw::Opcode::mgid_hash,
                                                                 .op_modifier = hw::hash_ethernet,
                                                                 .input = mailbox_of(key)}))
                                  .value);
    Record<Mgm> entry;
    entry.view().set(Mgm::protocol, hw::McgProtocol::eth).set(Mgm::members_count, 1);
    std::ranges::copy(key.view().bytes(), entry.view().at(Mgm::gid).begin());
    const auto first = steering_.find(head);
    if (first == steering_.end()) {
      return write_steering(head, steering_[head] = entry);
    }
    const uint32_t spare = (1U << adapter_.profile.log_steering_hash()) + steering_.size();
    entry.view().set(Mgm::next_gid_index, first->second.view().get(Mgm::next_gid_index));
    first->second.view().set(Mgm::next_gid_index, spare);
    RDMADEV_TRY(write_steering(spare, steering_[spare] = entry));
    return write_steering(head, first->second);
  }

  Result<> write_steering(uint32_t index, const Record<Mgm>& entry, bool releases = false) {
    Mailbox contents = mailbox_of(entry);
    contents.resize(Mgm::size_bytes + sizeof(Be32));
    View<Mgm>{contents.data()}.set(Mgm::qp[0], releases ? 0 : qp_->number);
    return adapter_.firmware.execute({.opcode = hw::Opcode::write_mcg,
                                      .modifier = index,
                                      .input = std::move(contents),
                                      .releases = releases});
  }

  Adapter& adapter_;
  uint32_t slot_size_;
  DmaBuffer memory_;
  std::unique_ptr<rdmadev_pd> pd_;
  std::unique_ptr<rdmadev_mr> region_;
  std::unique_ptr<CompletionQueue> send_cq_;
  std::unique_ptr<CompletionQueue> receive_cq_;
  std::unique_ptr<QueuePair> qp_;
  reserve::Map<uint32_t, Record<Mgm>> steering_;
  std::optional<uint32_t> lent_;  // the slot of the frame that the caller is reading
};

}  // namespace

Result<std::unique_ptr<FrameQueue>> open_frame_queue(Adapter& adapter,
                                                     std::span<const MacAddress> groups) {
  if (!adapter.caps.steers_frames()) {
    return fail(EOPNOTSUPP, "the firmware cannot steer frames by their address: update it");
  }
  auto queue = std::make_unique<EthernetQueue>(adapter);
  if (const Result<> opened = catch_bad_alloc([&] { return queue->open(groups); }); !opened) {
    adapter.device.abandon(*queue);
    return tl::unexpected(opened.error());
  }
  return queue;
}

}  // namespace rdmadev::mlx4
