#include "pmd/mlx5/driver/raw_queues.hpp"

#include "lib/base/log.hpp"
#include "pmd/mlx5/driver/completion_queue.hpp"
#include "pmd/mlx5/driver/frame_steering.hpp"
#include "pmd/mlx5/driver/memory_keys.hpp"
#include "pmd/mlx5/driver/nic_vport.hpp"
#include "pmd/mlx5/driver/priorities.hpp"
#include "pmd/mlx5/driver/queue_pages.hpp"
#include "pmd/mlx5/driver/queue_pair.hpp"
#include "pmd/mlx5/hw/ethernet.hpp"

namespace rdmadev::mlx5 {
namespace {

// An SQ's context repeats the vport's demand, on cards that leave the choice to the vport. A port
// that trusts DSCP needs the IP header too: Linux's mlx5e_params_calc_trust_tx_min_inline_mode().
Result<hw::InlineMode> query_inline_mode(Firmware& firmware, const PortFeatures& features) {
  using Offloads = hw::PerProtocolNetworkingOffloadCaps;
  const auto offloads = RDMADEV_TRY(query_capabilities<Offloads>(
      firmware, hw::CapabilityType::ethernet_offloads, hw::CapabilityMode::current));
  if (offloads.view().get<hw::CapInlineMode>(Offloads::wqe_inline_mode) !=
      hw::CapInlineMode::vport_context) {
    return hw::InlineMode::none;
  }
  const auto vport = RDMADEV_TRY(query_nic_vport(firmware));
  const auto mode = vport.view().get<hw::InlineMode>(hw::NicVportContext::min_wqe_inline_mode);
  rdmadev_ethernet_info port{};
  RDMADEV_TRY(describe_priorities(firmware, features, port));
  return mode == hw::InlineMode::l2 && port.trust == RDMADEV_TRUST_DSCP ? hw::InlineMode::ip : mode;
}

class RawQueues final : public FrameQueue {
 public:
  explicit RawQueues(Adapter& adapter) : FrameQueue(adapter.device), adapter_(adapter) {}

  Result<> open(std::span<const MacAddress> groups) {
    using Out = hw::AllocTransportDomainOut;
    using Dealloc = hw::DeallocTransportDomainIn;
    RDMADEV_TRY(allocate_buffers());
    const uint32_t domain = RDMADEV_TRY(objects_.create(
        Command::make<hw::MboxIn, Out>(hw::Opcode::alloc_transport_domain), Out::transport_domain,
        Command::make<Dealloc>(hw::Opcode::dealloc_transport_domain), Dealloc::transport_domain));
    RDMADEV_TRY(open_send_queue(domain));
    RDMADEV_TRY(open_receive_queue());
    RDMADEV_TRY(steer_frames(objects_, adapter_.firmware, domain, receive_.number));
    return admit_frames(adapter_, groups);
  }

  Result<> set_groups(std::span<const MacAddress> groups) override {
    return admit_frames(adapter_, groups);
  }

  Result<> destroy() override {
    RDMADEV_TRY(objects_.unwind());
    RDMADEV_TRY(destroy_part(receive_.cq));
    RDMADEV_TRY(destroy_part(send_.cq));
    RDMADEV_TRY(destroy_part(region_));
    return destroy_part(pd_);
  }

  bool send(std::span<const uint8_t> frame) override {
    while (take_completion(send_)) {
    }
    if (static_cast<uint16_t>(send_.posted - send_.completed) == send_slots) {
      return false;
    }
    if (frame.size() > slot_size_) {
      return true;
    }
    const uint32_t slot = send_.posted % send_slots;
    std::byte* const wqe = send_.ring.data() + size_t{slot} * send_wqe_size;
    const uint32_t units = write_segments(wqe, buffer(receive_slots + slot), frame);
    const uint16_t block = send_.posted++ * blocks_per_wqe;
    store(wqe, hw::ControlSegment{
                   .opmod_idx_opcode = uint32_t{block} << 8 | to_underlying(hw::WqeOpcode::send),
                   .qpn_ds = send_.number << 8 | units,
                   .fm_ce_se = hw::control::cq_update});
    publish(send_, offsetof(hw::QpDoorbellRecord, send_counter), block + blocks_per_wqe);
    // The doorbell makes the device read the record.
    rte_io_wmb();
    doorbell_.ring(wqe);
    return true;
  }

  std::span<const uint8_t> receive() override {
    repost_receives();
    const uint32_t slot = receive_.completed % receive_slots;
    const std::optional<hw::Cqe> cqe = take_completion(receive_);
    if (!cqe || cqe->opcode() != hw::CqeOpcode::resp_send) {
      return {};
    }
    return {reinterpret_cast<const uint8_t*>(buffer(slot)),
            std::min<size_t>(cqe->byte_cnt, slot_size_)};
  }

 private:
  struct Queue {
    std::unique_ptr<CompletionQueue> cq;
    DmaBuffer ring;
    DmaLinePool::Lease record;
    uint32_t number = 0;
    uint16_t posted = 0;  // WQEs
    uint16_t completed = 0;
  };

  static constexpr uint32_t receive_slots = 64;
  static constexpr uint32_t send_slots = 32;
  static constexpr uint32_t blocks_per_wqe = 2;
  static constexpr uint32_t send_wqe_size = blocks_per_wqe * hw::wqe_block_size;
  // Some cards want a frame's headers in its WQE. This covers a VLAN tag and IPv6, and makes the
  // WQE of every frame two blocks long.
  static constexpr size_t inline_size = 66;

  std::byte* buffer(uint32_t slot) const { return buffers_.data() + slot * slot_size_; }

  hw::DataSegment pointer_to(const std::byte* data, size_t size) const {
    return {static_cast<uint32_t>(size), region_->key.value, reinterpret_cast<uintptr_t>(data)};
  }

  // A frame that overran its buffer would stop the receive queue, so each holds the port's longest.
  Result<> allocate_buffers() {
    slot_size_ = align_up(adapter_.port.largest_frame(), RTE_CACHE_LINE_SIZE);
    buffers_ = RDMADEV_TRY(
        device.memory().allocate((receive_slots + send_slots) * slot_size_, "Ethernet frames"));
    pd_ = RDMADEV_TRY(ProtectionDomain::create(adapter_));
    auto pinned =
        RDMADEV_TRY(device.memory().pin({buffers_.data(), buffers_.size()}, DmaAccess::read_write));
    auto started = RDMADEV_TRY(MemoryRegion::start_register(
        adapter_, {pd_.get(), std::move(pinned), RDMADEV_ACCESS_LOCAL_WRITE,
                   reinterpret_cast<uintptr_t>(buffers_.data())}));
    RDMADEV_TRY(adapter_.firmware.wait(*started.job));
    region_ = std::move(started.object);
    return {};
  }

  // The command that creates an SQ or an RQ, with what the two have in common.
  template <class In, class Out, class Context>
  Result<Command> queue_creation(hw::Opcode opcode, Queue& queue, uint32_t entries,
                                 uint32_t stride) {
    using hw::Wq;
    queue.cq = RDMADEV_TRY(CompletionQueue::create(adapter_, entries));
    queue.ring =
        RDMADEV_TRY(device.memory().allocate(uint64_t{entries} * stride, "an Ethernet queue"));
    queue.record = RDMADEV_TRY(adapter_.doorbell_records.take());
    const auto pages = RDMADEV_TRY(QueuePages::of(queue.ring.runs(), Wq::page_offset));
    Command command = Command::make<In, Out>(opcode, pages.list_bytes());
    const View<Context> context = command.in<In>().at(In::ctx);
    const View<Wq> wq = context.set(Context::cqn, queue.cq->number()).at(Context::wq);
    wq.set(Wq::wq_type, hw::WqType::cyclic)
        .set(Wq::pd, pd_->number())
        .set(Wq::dbr_addr, DmaLinePool::iova_of(queue.record))
        .set(Wq::log_wq_stride, log2_ceil(stride))
        .set(Wq::log_wq_sz, log2_ceil(entries))
        .set(Wq::log_wq_pg_sz, pages.log_page_size());
    pages.write_list(wq, Wq::pas);
    return command;
  }

  Result<> open_send_queue(uint32_t transport_domain) {
    using hw::Opcode;
    using hw::Sqc;
    Command tis_creation = Command::make<hw::CreateTisIn, hw::CreateTisOut>(Opcode::create_tis);
    tis_creation.in<hw::CreateTisIn>()
        .at(hw::CreateTisIn::ctx)
        .set(hw::Tisc::transport_domain, transport_domain);
    const uint32_t tis = RDMADEV_TRY(objects_.create(
        std::move(tis_creation), hw::CreateTisOut::tisn,
        Command::make<hw::DestroyTisIn>(Opcode::destroy_tis), hw::DestroyTisIn::tisn));

    const hw::InlineMode inline_mode =
        RDMADEV_TRY(query_inline_mode(adapter_.firmware, adapter_.port.features()));
    Command creation = RDMADEV_TRY(queue_creation<hw::CreateSqIn, hw::CreateSqOut, Sqc>(
        Opcode::create_sq, send_, send_slots * blocks_per_wqe, hw::wqe_block_size));
    creation.in<hw::CreateSqIn>()
        .at(hw::CreateSqIn::ctx)
        .set(Sqc::min_wqe_inline_mode, inline_mode)
        .set(Sqc::ts_format, adapter_.caps.sq_timestamps())
        .set(Sqc::tis_lst_sz, 1)
        .set(Sqc::tis_num_0, tis)
        .at(Sqc::wq)
        .set(hw::Wq::uar_page, adapter_.lifecycle.uar());
    send_.number = RDMADEV_TRY(objects_.create(std::move(creation), hw::CreateSqOut::sqn,
                                               Command::make<hw::DestroySqIn>(Opcode::destroy_sq),
                                               hw::DestroySqIn::sqn));
    doorbell_ = adapter_.uars.shared().doorbell;

    Command start = Command::naming(Opcode::modify_sq, hw::ModifySqIn::sqn, send_.number);
    start.in<hw::ModifySqIn>().at(hw::ModifySqIn::ctx).set(Sqc::state, hw::SqcState::rdy);
    return adapter_.firmware.execute(std::move(start));
  }

  Result<> open_receive_queue() {
    using hw::Opcode;
    Command creation = RDMADEV_TRY(queue_creation<hw::CreateRqIn, hw::CreateRqOut, hw::Rqc>(
        Opcode::create_rq, receive_, receive_slots, sizeof(hw::DataSegment)));
    creation.in<hw::CreateRqIn>()
        .at(hw::CreateRqIn::ctx)
        .set(hw::Rqc::vsd, true)
        .set(hw::Rqc::ts_format, adapter_.caps.rq_timestamps());
    receive_.number = RDMADEV_TRY(
        objects_.create(std::move(creation), hw::CreateRqOut::rqn,
                        Command::make<hw::DestroyRqIn>(Opcode::destroy_rq), hw::DestroyRqIn::rqn));

    Command start = Command::naming(Opcode::modify_rq, hw::ModifyRqIn::rqn, receive_.number);
    start.in<hw::ModifyRqIn>().at(hw::ModifyRqIn::ctx).set(hw::Rqc::state, hw::SqcState::rdy);
    RDMADEV_TRY(adapter_.firmware.execute(std::move(start)));
    for (uint32_t slot = 0; slot < receive_slots; ++slot) {
      store(receive_.ring.data() + slot * sizeof(hw::DataSegment),
            pointer_to(buffer(slot), slot_size_));
    }
    repost_receives();
    return {};
  }

  // Returns the WQE's length in units.
  uint32_t write_segments(std::byte* wqe, std::byte* room, std::span<const uint8_t> frame) const {
    const size_t head = std::min(frame.size(), inline_size);
    size_t end = sizeof(hw::ControlSegment);
    store(wqe + end, hw::EthSegment{.inline_hdr_sz = static_cast<uint16_t>(head)});
    end += offsetof(hw::EthSegment, inline_hdr_start);
    std::memcpy(wqe + end, frame.data(), head);
    end = align_up(end + head, hw::wqe_unit_size);
    if (const auto rest = frame.subspan(head); !rest.empty()) {
      std::memcpy(room, rest.data(), rest.size());
      store(wqe + end, pointer_to(room, rest.size()));
      end += sizeof(hw::DataSegment);
    }
    return end / hw::wqe_unit_size;
  }

  // A slot keeps its WQE, so counting it posts it again.
  void repost_receives() {
    if (const uint16_t all = receive_.completed + receive_slots; receive_.posted != all) {
      receive_.posted = all;
      // The caller has finished reading the buffer that this gives back.
      rte_io_rmb();
      publish(receive_, offsetof(hw::QpDoorbellRecord, receive_counter), all);
    }
  }

  static void publish(Queue& queue, size_t record_offset, uint16_t counter) {
    // The device may fetch a WQE as soon as the record counts it.
    rte_io_wmb();
    write_doorbell_record(queue.record.get() + record_offset, counter);
  }

  std::optional<hw::Cqe> take_completion(Queue& queue) {
    const std::optional<hw::Cqe> cqe = queue.cq->take_entry();
    if (!cqe) {
      return cqe;
    }
    ++queue.completed;
    if (cqe->opcode() == hw::CqeOpcode::req_err || cqe->opcode() == hw::CqeOpcode::resp_err) {
      log(LogLevel::error, "{}: an Ethernet queue stopped with {}, so ARP has too: reopen it",
          device.info().name, name_of(std::bit_cast<hw::ErrorCqe>(*cqe).syndrome));
    }
    return cqe;
  }

  Adapter& adapter_;
  CommandStack objects_{adapter_.firmware};
  size_t slot_size_ = 0;
  DmaBuffer buffers_;  // the receive slots, then the send slots
  std::unique_ptr<ProtectionDomain> pd_;
  std::unique_ptr<rdmadev_mr> region_;
  Queue send_;
  Queue receive_;
  Doorbell doorbell_;
};

}  // namespace

Result<std::unique_ptr<FrameQueue>> open_raw_queues(Adapter& adapter,
                                                    std::span<const MacAddress> groups) {
  if (adapter.caps[hw::CmdHcaCap::eth_net_offloads] == 0 ||
      adapter.caps[hw::CmdHcaCap::nic_flow_table] == 0) {
    return fail(EOPNOTSUPP, "the firmware offers no Ethernet queues, which ARP needs");
  }
  auto queues = std::make_unique<RawQueues>(adapter);
  if (Result<> opened = catch_bad_alloc([&] { return queues->open(groups); }); !opened) {
    adapter.device.abandon(*queues);
    return tl::unexpected(std::move(opened.error()));
  }
  return queues;
}

}  // namespace rdmadev::mlx5
