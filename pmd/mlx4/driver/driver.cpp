#include "pmd/mlx4/driver/driver.hpp"

#include <map>

#include "pmd/mlx4/driver/completion_queue.hpp"
#include "pmd/mlx4/driver/frames.hpp"
#include "pmd/mlx4/driver/management.hpp"
#include "pmd/mlx4/driver/memory_keys.hpp"
#include "pmd/mlx4/driver/shared_receive_queue.hpp"
#include "pmd/mlx4/hw/pci_ids.hpp"

namespace rdmadev::mlx4 {
namespace {

// As Linux's MLX4_CMD_TIME_CLASS_A, B and C.
constexpr Duration command_timeout = std::chrono::minutes{1};

class Driver final : public Hca {
 public:
  Driver(Device& device, Settings settings)
      : settings_(std::move(settings)),
        adapter_(device, settings_.timeout_is_given ? settings_.timeout : command_timeout) {}

  Result<> start(rdmadev_info& info) override {
    RDMADEV_TRY(adapter_.bring_up());
    RDMADEV_TRY(adapter_.port.start(settings_));
    adapter_.describe(info);
    info.node_guid = adapter_.port.node_guid();
    info.max_gids = adapter_.port.own().max_gids;
    return adapter_.uars.start(info);
  }

  Result<> stop() override {
    RDMADEV_TRY(spare_cq_ ? spare_cq_->destroy() : Result<>{});
    RDMADEV_TRY(adapter_.port.stop());
    return adapter_.tear_down();
  }

  // Linux resets the chip itself, but leaves alone a card that has an owner.
  Result<> halt() override {
    adapter_.firmware.give_up();
    return {};
  }

  bool needs_attention() override {
    return !adapter_.device.has_failed() &&
           (adapter_.firmware.needs_attention() || adapter_.events.has_event());
  }

  // Commands come first: an event that was raised before a reply is then seen in the same step.
  void attend() override {
    constexpr unsigned events_per_step = 64;
    if (!adapter_.device.has_failed()) {
      adapter_.firmware.attend();
    }
    for (unsigned step = 0; step < events_per_step && !adapter_.device.has_failed(); ++step) {
      const auto event = adapter_.events.pop();
      if (!event) {
        break;
      }
      forward(event->view());
    }
  }

  Result<rdmadev_port_info> query_port() override { return adapter_.port.query(); }
  Result<uint32_t> query_speed() override { return adapter_.port.speed_mbps(); }
  Result<rdmadev_gid> query_gid(uint32_t index) override {
    return std::bit_cast<rdmadev_gid>(adapter_.port.own().gids[index]);
  }
  Result<> set_gid(uint32_t index, const rdmadev_gid& gid) override {
    return adapter_.port.set_gid(index, gid);
  }
  MadPort* mad_port() override { return &management_; }

  Result<CounterList> read_counters() override {
    const auto report = RDMADEV_TRY(adapter_.firmware.query<hw::DiagCounters>(
        {.opcode = hw::Opcode::diag_rprt, .op_modifier = hw::diag_transport_errors}));
    CounterList counters;
    hw::DiagCounters::each_field([&](const char* name, auto field) {
      counters.push_back({name, extend_count(counts_[name], report.view().get(field))});
    });
    return counters;
  }

  Result<std::unique_ptr<rdmadev_pd>> alloc_pd() override {
    return Domain<rdmadev_pd>::create(adapter_.device, adapter_.pd_numbers);
  }
  Result<std::unique_ptr<rdmadev_xrcd>> alloc_xrcd() override {
    return Domain<rdmadev_xrcd>::create(adapter_.device, adapter_.xrcd_numbers);
  }
  Result<Started<rdmadev_mr>> start_register(Registration registration) override {
    return MemoryRegion::start_register(adapter_, std::move(registration));
  }
  Result<std::unique_ptr<rdmadev_mr>> alloc_mr(rdmadev_pd& pd, uint32_t max_pages) override {
    return MemoryRegion::allocate(adapter_, pd, max_pages);
  }
  Result<std::unique_ptr<rdmadev_mw>> alloc_mw(rdmadev_pd& pd, rdmadev_mw_type type) override {
    return MemoryWindow::allocate(adapter_, pd, type);
  }
  Result<std::unique_ptr<rdmadev_cq>> create_cq(uint32_t entries) override {
    return CompletionQueue::create(adapter_, entries);
  }
  uint64_t srq_buffer_size(const rdmadev_srq_attr& attr) const override {
    return ReceiveList<ReceiveFormat>{attr}.bytes();
  }
  Result<std::unique_ptr<rdmadev_srq>> create_srq(rdmadev_pd& pd,
                                                  const rdmadev_srq_attr& attr) override {
    return SharedReceiveQueue::create(adapter_, pd, attr);
  }
  Result<std::unique_ptr<FrameQueue>> open_frames(std::span<const MacAddress> groups) override {
    return open_frame_queue(adapter_, groups);
  }

  Result<std::unique_ptr<rdmadev_ah>> create_ah(const rdmadev_path& path) override {
    RDMADEV_TRY(adapter_.port.own().check_family(path));
    return std::make_unique<AddressHandle>(adapter_, path);
  }

  const rdmadev_qp* find_qp(uint32_t number) const override { return adapter_.qps.find(number); }
  Result<Started<rdmadev_qp>> start_create_qp(rdmadev_pd& pd,
                                              const rdmadev_qp_init_attr& attr) override {
    if (attr.send_cq == nullptr && !spare_cq_) {
      spare_cq_ = RDMADEV_TRY(CompletionQueue::create(adapter_, 1));
    }
    return Started<rdmadev_qp>{
        RDMADEV_TRY(QueuePair::create(adapter_, pd, attr, spare_cq_ ? spare_cq_->number() : 0)),
        finished_job()};
  }

 private:
  void forward(ConstView<hw::Eqe> event) {
    using enum hw::EventType;
    const uint32_t number = event.get(hw::Eqe::number);
    const auto report = [&](rdmadev_event_type type, const auto& table) {
      if (auto* object = table.find(number)) {
        adapter_.device.report(type, *object);
      }
    };
    switch (event.get<hw::EventType>(hw::Eqe::type)) {
      case comp:
        if (CompletionQueue* cq = adapter_.cqs.find(number)) {
          cq->on_completion_event();
        }
        return;
      case cq_error:
        return report(RDMADEV_EVENT_CQ_ERR, adapter_.cqs);
      case comm_est:
        return report(RDMADEV_EVENT_COMM_EST, adapter_.qps);
      case sq_drained:
        return report(RDMADEV_EVENT_SQ_DRAINED, adapter_.qps);
      case wq_catas_error:
        return report(RDMADEV_EVENT_QP_FATAL, adapter_.qps);
      case wq_inval_req_error:
        return report(RDMADEV_EVENT_QP_REQ_ERR, adapter_.qps);
      case wq_access_error:
        return report(RDMADEV_EVENT_QP_ACCESS_ERR, adapter_.qps);
      case srq_last_wqe:
        return report(RDMADEV_EVENT_QP_LAST_WQE_REACHED, adapter_.qps);
      case srq_limit:
        return report(RDMADEV_EVENT_SRQ_LIMIT_REACHED, adapter_.srqs);
      case srq_catas_error:
        return report(RDMADEV_EVENT_SRQ_ERR, adapter_.srqs);
      case port_change:
        if (event.get(hw::Eqe::port) == adapter_.port.number()) {
          const bool down =
              event.get<hw::PortChangeSubtype>(hw::Eqe::subtype) == hw::PortChangeSubtype::down;
          management_.report(down ? RDMADEV_EVENT_PORT_ERR : RDMADEV_EVENT_PORT_ACTIVE);
        }
        return;
      default:
        return;
    }
  }

  Settings settings_;
  std::map<std::string_view, uint64_t> counts_;  // as last read
  Adapter adapter_;
  ManagementPort management_{adapter_};
  std::unique_ptr<CompletionQueue> spare_cq_;  // for the context of an XRC target
};

}  // namespace

bool drives(PciId id) {
  return id.vendor == hw::pci_vendor_mellanox &&
         std::ranges::count(hw::pci_devices, id.device, &hw::PciDevice::id) != 0;
}

std::unique_ptr<Hca> make_hca(Device& device, Settings settings) {
  return std::make_unique<Driver>(device, std::move(settings));
}

}  // namespace rdmadev::mlx4
