#include "pmd/mlx5/driver/driver.hpp"

#include "pmd/mlx5/driver/completion_queue.hpp"
#include "pmd/mlx5/driver/link_modes.hpp"
#include "pmd/mlx5/driver/management.hpp"
#include "pmd/mlx5/driver/memory_keys.hpp"
#include "pmd/mlx5/driver/raw_queues.hpp"
#include "pmd/mlx5/driver/shared_receive_queue.hpp"
#include "pmd/mlx5/hw/pci_ids.hpp"

namespace rdmadev::mlx5 {
namespace {

class Driver final : public Hca {
 public:
  Driver(Device& device, Settings settings)
      : settings_(std::move(settings)),
        adapter_(device,
                 settings_.timeout_is_given ? std::optional{settings_.timeout} : std::nullopt,
                 [this](const hw::Eqe& event) { forward(event); }) {}

  Result<> start(rdmadev_info& info) override {
    RDMADEV_TRY(adapter_.lifecycle.bring_up(settings_.log_model));
    RDMADEV_TRY(adapter_.port.start(settings_));
    RDMADEV_TRY(adapter_.counters.start(adapter_.port.features()));
    adapter_.caps.describe(info);
    info.node_guid = adapter_.port.node_guid();
    info.max_gids = adapter_.port.max_gids();
    const Registers& registers = adapter_.firmware.registers();
    fmt::format_to_n(info.fw_ver, sizeof info.fw_ver - 1, "{}.{}.{:04}",
                     registers.read(hw::InitialSeg::fw_rev_major),
                     registers.read(hw::InitialSeg::fw_rev_minor),
                     registers.read(hw::InitialSeg::fw_rev_subminor));
    return adapter_.uars.start(info);
  }

  Result<> stop() override {
    for (Object* object : std::initializer_list<Object*>{spare_srq_.get(), spare_xrcd_.get(),
                                                         spare_cq_.get(), spare_pd_.get()}) {
      if (object != nullptr) {
        RDMADEV_TRY(object->destroy());
      }
    }
    RDMADEV_TRY(adapter_.key_cache.close());
    RDMADEV_TRY(adapter_.umr_queue.close());
    RDMADEV_TRY(adapter_.uars.stop());
    RDMADEV_TRY(adapter_.counters.stop());
    RDMADEV_TRY(adapter_.port.stop());
    return adapter_.lifecycle.tear_down();
  }

  Result<> halt() override { return adapter_.lifecycle.halt(); }

  bool needs_attention() override { return adapter_.firmware.needs_attention(); }
  void attend() override { adapter_.firmware.attend(); }

  Result<rdmadev_port_info> query_port() override { return adapter_.port.query(); }
  Result<uint32_t> query_speed() override { return read_speed(adapter_.firmware); }
  Result<> query_ethernet(rdmadev_ethernet_info& info) override {
    RDMADEV_TRY(adapter_.port.describe_ethernet(info));
    return adapter_.counters.describe_pauses(info);
  }
  const DscpMap& dscp_map() const override { return adapter_.port.dscp_map(); }
  Result<rdmadev_gid> query_gid(uint32_t index) override { return adapter_.port.gid(index); }
  Result<> set_gid(uint32_t index, const rdmadev_gid& gid) override {
    return adapter_.port.set_gid(index, gid);
  }
  Result<CounterList> read_counters() override { return adapter_.counters.read_port(); }

  MadPort* mad_port() override { return &management_; }

  Result<std::unique_ptr<rdmadev_pd>> alloc_pd() override {
    return ProtectionDomain::create(adapter_);
  }
  Result<Started<rdmadev_mr>> start_register(Registration registration) override {
    auto started = RDMADEV_TRY(MemoryRegion::start_register(adapter_, std::move(registration)));
    return Started<rdmadev_mr>{std::move(started.object), std::move(started.job)};
  }
  Result<std::unique_ptr<rdmadev_mr>> alloc_mr(rdmadev_pd& pd, uint32_t max_pages) override {
    return MemoryRegion::allocate(adapter_, pd, max_pages);
  }
  Result<std::unique_ptr<rdmadev_mr>> alloc_indirect_mr(rdmadev_pd& pd,
                                                        uint32_t max_ranges) override {
    return MemoryRegion::allocate(adapter_, pd, max_ranges, hw::MkeyAccessMode::klms);
  }
  Result<std::unique_ptr<rdmadev_mw>> alloc_mw(rdmadev_pd& pd, rdmadev_mw_type type) override {
    return MemoryWindow::allocate(adapter_, pd, type);
  }

  Result<std::unique_ptr<rdmadev_cq>> create_cq(uint32_t entries) override {
    return CompletionQueue::create(adapter_, entries);
  }
  Result<std::unique_ptr<rdmadev_xrcd>> alloc_xrcd() override {
    // Create the placeholder XRC SRQ first, so that no user's gets number 0, which in a CQE means
    // that there is no SRQ.
    RDMADEV_TRY(placeholders());
    return XrcDomain::create(adapter_);
  }
  uint64_t srq_buffer_size(const rdmadev_srq_attr& attr) const override {
    return SharedReceiveQueue::buffer_size(attr);
  }
  Result<std::unique_ptr<rdmadev_srq>> create_srq(rdmadev_pd& pd,
                                                  const rdmadev_srq_attr& attr) override {
    // Under ISSI 0, CREATE_SRQ serves XRC too, so it always needs a CQ and an XRC domain.
    const bool lacks_some = adapter_.caps.issi() == 0 && adapter_.caps[hw::CmdHcaCap::xrc] != 0;
    return SharedReceiveQueue::create(adapter_, pd, attr,
                                      lacks_some ? RDMADEV_TRY(placeholders()) : Placeholders{});
  }
  Result<std::unique_ptr<rdmadev_ah>> create_ah(const rdmadev_path& path) override {
    return std::make_unique<AddressHandle>(adapter_.device,
                                           RDMADEV_TRY(adapter_.port.address_vector(path)));
  }
  const rdmadev_qp* find_qp(uint32_t number) const override { return adapter_.qps.find(number); }
  Result<Started<rdmadev_qp>> start_create_qp(rdmadev_pd& pd,
                                              const rdmadev_qp_init_attr& attr) override {
    const bool xrc = attr.qp_type == RDMADEV_QPT_XRC_SEND || attr.qp_type == RDMADEV_QPT_XRC_RECV;
    auto started = RDMADEV_TRY(QueuePair::start_create(
        adapter_, pd, attr, xrc ? RDMADEV_TRY(placeholders()) : Placeholders{}));
    return Started<rdmadev_qp>{std::move(started.object), std::move(started.job)};
  }

  Result<std::unique_ptr<FrameQueue>> open_frames(std::span<const MacAddress> groups) override {
    return open_raw_queues(adapter_, groups);
  }

 private:
  // Placeholder objects for contexts that must name some, created on first use.
  Result<Placeholders> placeholders() {
    if (!spare_pd_) {
      spare_pd_ = RDMADEV_TRY(ProtectionDomain::create(adapter_));
    }
    if (!spare_cq_) {
      spare_cq_ = RDMADEV_TRY(CompletionQueue::create(adapter_, 1));
    }
    if (!spare_xrcd_) {
      spare_xrcd_ = RDMADEV_TRY(XrcDomain::create(adapter_));
    }
    if (!spare_srq_) {
      const rdmadev_srq_attr attr{.srq_type = RDMADEV_SRQT_XRC,
                                  .max_wr = 1,
                                  .cq = spare_cq_.get(),
                                  .xrcd = spare_xrcd_.get()};
      spare_srq_ = RDMADEV_TRY(SharedReceiveQueue::create(adapter_, *spare_pd_, attr));
    }
    return Placeholders{spare_cq_->number(), spare_xrcd_->number(), spare_srq_->number()};
  }

  template <class T>
  void report(rdmadev_event_type type, const NumberTable<T>& table, uint32_t number) {
    if (T* object = table.find(number)) {
      adapter_.device.report(type, *object);
    }
  }

  void forward(const hw::Eqe& event) {
    using enum hw::EventType;
    const uint32_t queue = event.data.qp_srq.qp_srq_n;
    switch (event.type) {
      case comp:
        if (CompletionQueue* cq = adapter_.cqs.find(event.data.comp.cqn)) {
          cq->on_completion_event();
        }
        return;
      case comm_est:
        return report(RDMADEV_EVENT_COMM_EST, adapter_.qps, queue);
      case wq_catas_error:
        return report(RDMADEV_EVENT_QP_FATAL, adapter_.qps, queue);
      case wq_inval_req_error:
        return report(RDMADEV_EVENT_QP_REQ_ERR, adapter_.qps, queue);
      case wq_access_error:
        return report(RDMADEV_EVENT_QP_ACCESS_ERR, adapter_.qps, queue);
      case srq_last_wqe:
        return report(RDMADEV_EVENT_QP_LAST_WQE_REACHED, adapter_.qps, queue);
      case srq_rq_limit:
        return report(RDMADEV_EVENT_SRQ_LIMIT_REACHED, adapter_.srqs, queue);
      case srq_catas_error:
        return report(RDMADEV_EVENT_SRQ_ERR, adapter_.srqs, queue);
      case xrq_error:
        return report(RDMADEV_EVENT_SRQ_ERR, adapter_.srqs, event.data.xrq_err.type_xrqn);
      case cq_error:
        return report(RDMADEV_EVENT_CQ_ERR, adapter_.cqs, event.data.cq_err.cqn);
      case port_change:
        return management_.report(static_cast<hw::PortChangeSubtype>(event.sub_type));
      default:
        return;
    }
  }

  Settings settings_;
  Adapter adapter_;
  ManagementPort management_{adapter_};
  std::unique_ptr<ProtectionDomain> spare_pd_;
  std::unique_ptr<CompletionQueue> spare_cq_;
  std::unique_ptr<XrcDomain> spare_xrcd_;
  std::unique_ptr<SharedReceiveQueue> spare_srq_;
};

}  // namespace

bool drives(PciId id) {
  return id.vendor == hw::pci_vendor_mellanox && hw::find_pci_device(id.device) != nullptr;
}

std::unique_ptr<Hca> make_hca(Device& device, Settings settings) {
  return std::make_unique<Driver>(device, std::move(settings));
}

}  // namespace rdmadev::mlx5
