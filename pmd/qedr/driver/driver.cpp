#include "pmd/qedr/driver/driver.hpp"

#include "lib/rdmadev/health_timer.hpp"
#include "pmd/qedr/driver/completion_queue.hpp"
#include "pmd/qedr/driver/mad_channel.hpp"
#include "pmd/qedr/driver/memory_keys.hpp"
#include "pmd/qedr/driver/queue_pair.hpp"
#include "pmd/qedr/driver/shared_receive_queue.hpp"
#include "pmd/qedr/driver/statistics.hpp"
#include "pmd/qedr/driver/vport.hpp"
#include "pmd/qedr/hw/pci_ids.hpp"

namespace rdmadev::qedr {
namespace {

class Driver final : public Hca {
 public:
  Driver(Device& device, Settings settings)
      : settings_(std::move(settings)), adapter_(device, settings_.timeout) {
    adapter_.slow_path.listener = [this](hw::AsyncEvent event, uint64_t handle) {
      forward(event, handle);
    };
  }

  Result<> start(rdmadev_info& info) override {
    RDMADEV_TRY(adapter_.bring_up(RDMADEV_TRY(FirmwareFile::load(settings_.firmware_file))));
    RDMADEV_TRY(adapter_.port.configure(settings_));
    RDMADEV_TRY(adapter_.start_rdma());
    RDMADEV_TRY(vport_.start());
    RDMADEV_TRY(adapter_.port.open());
    statistics_.start();
    describe(info);
    return {};
  }

  // The management firmware must hear that the driver has gone, whichever step is refused.
  Result<> stop() override {
    Result<> stopped = adapter_.port.close().and_then([&] { return vport_.stop(); }).and_then([&] {
      return adapter_.stop_rdma();
    });
    Result<> torn_down = adapter_.tear_down();
    return stopped ? std::move(torn_down) : std::move(stopped);
  }

  bool needs_attention() override {
    if (health_timer_.take_turn()) {
      health_is_due_ = true;
    }
    return !adapter_.device.has_failed() &&
           (health_is_due_ || adapter_.attention.has_changed() || adapter_.slow_path.has_event() ||
            adapter_.has_notification());
  }

  void attend() override {
    adapter_.slow_path.attend();
    if (adapter_.device.has_failed()) {
      return;
    }
    adapter_.take_notifications();
    if (adapter_.attention.acknowledge()) {
      take_messages();
    }
    if (health_is_due_.exchange(false) || health_timer_.take_turn()) {
      check_health();
    }
  }

  Result<rdmadev_port_info> query_port() override {
    RDMADEV_TRY(adapter_.device.check_running());
    return adapter_.port.query();
  }
  Result<uint32_t> query_speed() override { return adapter_.port.speed_mbps(); }
  Result<rdmadev_gid> query_gid(uint32_t index) override {
    return std::bit_cast<rdmadev_gid>(adapter_.port.own().gids[index]);
  }
  Result<> set_gid(uint32_t index, const rdmadev_gid& gid) override {
    adapter_.port.set_gid(index, gid);
    return {};
  }
  Result<CounterList> read_counters() override {
    RDMADEV_TRY(adapter_.device.check_running());
    return statistics_.read();
  }
  MadPort* mad_port() override { return &management_; }
  Result<std::unique_ptr<FrameQueue>> open_frames(std::span<const MacAddress> /*groups*/) override {
    return vport_.open_frames();
  }

  Result<std::unique_ptr<rdmadev_pd>> alloc_pd() override {
    return Domain<rdmadev_pd>::create(adapter_.device, adapter_.pd_numbers);
  }
  Result<Started<rdmadev_mr>> start_register(Registration registration) override {
    return MemoryRegion::start_register(adapter_, std::move(registration));
  }
  Result<std::unique_ptr<rdmadev_mr>> alloc_mr(rdmadev_pd& pd, uint32_t max_pages) override {
    return MemoryRegion::allocate(adapter_, pd, max_pages);
  }
  Result<std::unique_ptr<rdmadev_cq>> create_cq(uint32_t entries) override {
    return CompletionQueue::create(adapter_, entries);
  }
  uint64_t srq_buffer_size(const rdmadev_srq_attr& attr) const override {
    return SharedReceiveQueue::buffer_size(attr);
  }
  Result<std::unique_ptr<rdmadev_srq>> create_srq(rdmadev_pd& pd,
                                                  const rdmadev_srq_attr& attr) override {
    return SharedReceiveQueue::create(adapter_, pd, attr);
  }
  // A QP's number ends with that of its responder's connection, which is twice its handle.
  const rdmadev_qp* find_qp(uint32_t number) const override {
    return adapter_.qps.find((number & ~hw::qp_number_base) / 2);
  }
  Result<Started<rdmadev_qp>> start_create_qp(rdmadev_pd& pd,
                                              const rdmadev_qp_init_attr& attr) override {
    return Started<rdmadev_qp>{RDMADEV_TRY(QueuePair::create(adapter_, pd, attr)), finished_job()};
  }

 private:
  void describe(rdmadev_info& info) const {
    // Counters have 16 bits.
    constexpr uint32_t most_wqes = INT16_MAX;
    const uint32_t management = adapter_.board.mfw_version;
    info.node_guid = wire::guid_of(adapter_.board.mac);
    // The card does an atomic as an AtomicOp of PCI Express: Linux's qedr_pci_set_atomic().
    const bool has_atomics = adapter_.device.function().enable_atomic_operations();
    info.capabilities =
        (has_atomics ? RDMADEV_CAP_ATOMIC : 0) | RDMADEV_CAP_SRQ | RDMADEV_CAP_FAST_REG;
    info.max_msg_sz = max_message_bytes;
    info.max_qp = Adapter::qp_count;
    info.max_pd = adapter_.pd_numbers.size();
    info.max_srq = adapter_.srq_numbers.size();
    // The firmware does not say. This is what Linux's qed reports.
    info.ack_delay = 15;
    info.max_qp_wr = info.max_srq_wr = most_wqes;
    info.max_sge = info.max_srq_sge = hw::max_sges;
    info.max_inline_data = hw::max_inline_data;
    // What one page of each queue holds.
    info.max_qp_rd_atom = info.max_qp_init_rd_atom = 32;
    info.max_cq = Adapter::cq_count;
    info.max_cqe = CompletionQueue::max_entries;
    info.max_mr = adapter_.tasks.size();
    info.max_mr_size = MemoryRegion::longest;
    info.page_size_cap = 0xffff'f000;  // 4 KiB to 2 GiB
    info.max_res_rd_atom = info.max_qp_rd_atom * info.max_qp;
    info.max_gids = adapter_.port.own().max_gids;
    constexpr uint32_t pages_per_table = dma_page_size / sizeof(Iova);
    info.max_fast_reg_pages = pages_per_table * pages_per_table;  // in two levels
    fmt::format_to_n(info.fw_ver, sizeof info.fw_ver - 1, "{}.{}.{} (mfw {}.{}.{}.{})",
                     firmware_version[0], firmware_version[1], firmware_version[2],
                     management >> 24, management >> 16 & 0xff, management >> 8 & 0xff,
                     management & 0xff);
  }

  void take_messages() {
    const Mailbox::Messages news = adapter_.mailbox.take_messages();
    using enum hw::MfwMessage;
    for (const auto& [message, cause] :
         {std::pair{error_recovery, "the management firmware is resetting the chip after an error"},
          {critical_error_occurred, "the management firmware reports a critical error"},
          {failure_detected, "the card's fan has failed, and it is shutting down"}}) {
      if (news[to_underlying(message)]) {
        return adapter_.device.fail(fail(EIO, "{}: reopen the device", cause).value());
      }
    }
    if (news[to_underlying(link_change)]) {
      adapter_.port.look_at_link();
    }
  }

  void check_health() {
    Device& device = adapter_.device;
    if (device.function().read32(hw::register_bar, hw::bar::me_opaque) == UINT32_MAX) {
      device.fail({EIO, "the card no longer answers on the bus"});
    } else if (adapter_.registers.read(hw::reg::misc_aeu_general_attn_32) != 0) {
      // It would outlast the function's reset.
      adapter_.registers.write(hw::reg::misc_aeu_general_attn_32, 0);
      device.fail({EIO, "an assertion of the firmware has failed: reopen the device"});
    }
    if (!device.has_failed()) {
      adapter_.recover_doorbells();
    }
  }

  void forward(hw::AsyncEvent event, uint64_t handle) {
    using enum hw::AsyncEvent;
    const auto report = [&](rdmadev_event_type type, const auto& table) {
      if (auto* object = table.find(handle)) {
        adapter_.device.report(type, *object);
      }
    };
    const auto short_number = static_cast<uint16_t>(handle);
    switch (event) {
      case comm_est:
        return report(RDMADEV_EVENT_COMM_EST, adapter_.qps);
      case sq_drained:
        return report(RDMADEV_EVENT_SQ_DRAINED, adapter_.qps);
      case last_wqe_reached:
        return report(RDMADEV_EVENT_QP_LAST_WQE_REACHED, adapter_.qps);
      case local_invalid_request_err:
        return report(RDMADEV_EVENT_QP_REQ_ERR, adapter_.qps);
      case local_access_err:
        return report(RDMADEV_EVENT_QP_ACCESS_ERR, adapter_.qps);
      case local_catastrophic_err:
      case qp_catastrophic_err:
        return report(RDMADEV_EVENT_QP_FATAL, adapter_.qps);
      case cq_overflow_err:
        return report(RDMADEV_EVENT_CQ_ERR, adapter_.cqs);
      case srq_limit:
        if (SharedReceiveQueue* const queue = adapter_.srqs.find(short_number)) {
          queue->on_limit_reached();
        }
        return;
      case destroy_qp_done:
        if (short_number < adapter_.retiring.size()) {
          adapter_.retiring.flip(short_number);
        }
        return;
      default:
        return;
    }
  }

  Settings settings_;
  Adapter adapter_;
  Vport vport_{adapter_, adapter_.port};
  ManagementPort management_{adapter_, adapter_.port};
  Statistics statistics_{adapter_.registers, adapter_.board};
  HealthTimer health_timer_;
  std::atomic<bool> health_is_due_ = false;
};

}  // namespace

bool drives(PciId id) { return id == PciId{hw::pci_vendor_qlogic, hw::pci_device_fastlinq_41000}; }

std::unique_ptr<Hca> make_hca(Device& device, Settings settings) {
  return std::make_unique<Driver>(device, std::move(settings));
}

}  // namespace rdmadev::qedr
