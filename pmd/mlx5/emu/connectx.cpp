#include "pmd/mlx5/emu/connectx.hpp"

#include "lib/base/log.hpp"
#include "pmd/mlx5/emu/bar.hpp"
#include "pmd/mlx5/emu/command_queue.hpp"
#include "pmd/mlx5/emu/data_path.hpp"
#include "pmd/mlx5/hw/pci_ids.hpp"
#include "pmd/mlx5/hw/uar.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::InitialSeg;
using hw::NicInterface;
using hw::register_offset;
using rdmadev::emu::Port;

constexpr uint32_t ethernet_class = 0x020000;
constexpr uint32_t infiniband_class = 0x020700;

// The gateway through which tools reach a card's inner address spaces. Drivers take its semaphore
// before they reset the card. It offers no space here.
class VendorCapability {
 public:
  static constexpr uint8_t size = 0x18;

  uint32_t read(unsigned offset) {
    if (offset == counter_offset) {
      return ++counter_;
    }
    return offset == semaphore_offset ? semaphore_ : 0;
  }

  void write(unsigned offset, uint32_t value) {
    if (offset == semaphore_offset && (semaphore_ == 0 || value == 0)) {
      semaphore_ = value;
    }
  }

 private:
  static constexpr unsigned counter_offset = 0x8;
  static constexpr unsigned semaphore_offset = 0xc;

  uint32_t counter_ = 0;
  uint32_t semaphore_ = 0;
};

class ConnectX final : public rdmadev::emu::PciModel {
 public:
  ConnectX(PciHost& host, Options options, std::unique_ptr<Port> port, CommandLog log)
      : options_(std::move(options)),
        whim_(options_.awkward, options_.seed),
        port_(std::move(port)),
        dma_(host, port_->engines()),
        firmware_(host, dma_, *port_, options_, whim_, std::move(log)),
        commands_(dma_, firmware_, whim_) {
    restart(NicInterface::full);
  }

  rdmadev::emu::PciDescription description() const override {
    const bool ethernet = port_->link_layer() == rdmadev::emu::LinkLayer::ethernet;
    const auto device_id = static_cast<uint16_t>(options_.model[FunctionTraits::device_id]);
    return {.id = {hw::pci_vendor_mellanox, device_id},
            .subsystem = {hw::pci_vendor_mellanox, 0x0001},
            .class_code = ethernet ? ethernet_class : infiniband_class,
            .bar_sizes = {bar_size},
            .msix_vectors = msix_vectors,
            .msix_table_offset = msix_table_offset,
            .msix_pending_offset = msix_pending_offset,
            .vendor_capability_size = VendorCapability::size,
            .prefetchable_bars = 1};
  }

  uint64_t bar_read(unsigned /*bar*/, uint64_t offset, unsigned size) override {
    uint64_t value = 0;
    if (offset < InitialSeg::size_bytes && size <= std::min(InitialSeg::size_bytes - offset, 8UL)) {
      update_registers();
      std::memcpy(&value, &registers_.view().bytes()[offset], size);
    }
    return value;
  }

  void bar_write(unsigned /*bar*/, uint64_t offset, uint64_t value, unsigned size) override {
    if (offset < first_uar * hw::uar_page_size) [[unlikely]] {
      write_register(offset, value, size);
    } else if (DataPath* data_path = firmware_.data_path()) {
      data_path->ring(offset, value, size);
    }
  }

  size_t burst_size(unsigned /*bar*/, uint64_t offset, uint64_t first_word) override {
    DataPath* data_path = firmware_.data_path();
    return data_path != nullptr && options_.blueflame
               ? data_path->blueflame_size(offset, first_word)
               : 0;
  }

  void bar_write_burst(unsigned /*bar*/, uint64_t offset,
                       std::span<const std::byte> burst) override {
    if (DataPath* data_path = firmware_.data_path()) {
      data_path->take_blueflame(offset, burst);
    }
  }

  uint32_t vendor_capability_read(unsigned offset) override { return gateway_.read(offset); }
  void vendor_capability_write(unsigned offset, uint32_t value) override {
    gateway_.write(offset, value);
  }

  void reset() override {
    gateway_ = {};
    restart(NicInterface::full);
  }

  bool step(Time now) override {
    now_ = now;
    bool worked = false;
    if (initializing_ || !commands_.idle()) [[unlikely]] {
      if (DataPath* data_path = firmware_.data_path()) {
        data_path->catch_up(now);
      }
      worked = initializing_ ? boot(now) : commands_.step(now);
    }
    if (DataPath* data_path = firmware_.data_path()) [[likely]] {
      return data_path->step(now) || worked;
    }
    auto* idle = firmware_.idle_transport();
    return (idle != nullptr && idle->step(now)) || worked;
  }

  unsigned engines() const override { return port_->engines().count; }

  bool step_engine(unsigned engine, Time now) override {
    DataPath* data_path = firmware_.data_path();
    return data_path != nullptr && data_path->step_engine(engine, now);
  }

  std::optional<unsigned> engine_for_write(unsigned /*bar*/, uint64_t offset, uint64_t value,
                                           unsigned size) const override {
    return offset < first_uar * hw::uar_page_size
               ? std::nullopt
               : DataPath::engine_rung(port_->engines(), offset, value, size);
  }

  bool needs_whole_step() const override {
    const DataPath* data_path = firmware_.data_path();
    return data_path == nullptr || initializing_ || !commands_.idle() ||
           data_path->holds_events_back();
  }

  Time next_deadline() const override {
    const Time control = initializing_ ? ready_at_.value_or(Time{}) : commands_.next_deadline();
    if (const DataPath* data_path = firmware_.data_path()) {
      return std::min(control, data_path->next_deadline());
    }
    const auto* idle = firmware_.idle_transport();
    return idle != nullptr ? std::min(control, idle->next_deadline()) : control;
  }

  int wake_descriptor() const override {
    const bool driven = firmware_.data_path() != nullptr || firmware_.idle_transport() != nullptr;
    return driven ? port_->wake_descriptor() : -1;
  }

  Port* network_port() override { return port_.get(); }

 private:
  void restart(NicInterface mode) {
    commands_.stop();
    firmware_.reset();
    registers_ = {};
    for (const auto field :
         {InitialSeg::fw_rev_major, InitialSeg::fw_rev_minor, InitialSeg::fw_rev_subminor,
          InitialSeg::embedded_cpu, InitialSeg::cmd_exec_to, InitialSeg::cmd_q_init_to}) {
      registers_.view().set(field, options_.model.init.view().get(field));
    }
    registers_.view()
        .set(InitialSeg::cmd_interface_rev, hw::command_interface_revision)
        .set(InitialSeg::log_cmdq_size, CommandQueue::log_size)
        .set(InitialSeg::log_cmdq_stride, CommandQueue::log_stride)
        .set(InitialSeg::nic_interface, mode);
    initializing_ = true;
    ready_at_.reset();
  }

  bool boot(Time now) {
    if (!ready_at_) {
      ready_at_ = options_.faults.stall_at_boot()
                      ? never
                      : now + std::chrono::milliseconds{whim_.below(20)};
    }
    initializing_ = now < *ready_at_;
    return !initializing_;
  }

  void update_registers() {
    const auto registers = registers_.view();
    const auto nanoseconds = static_cast<uint64_t>(now_.time_since_epoch().count());
    registers.set(InitialSeg::initializing, initializing_)
        .set(InitialSeg::internal_timer_h, nanoseconds >> 32)
        .set(InitialSeg::internal_timer_l, nanoseconds)
        .set(InitialSeg::real_time_h, nanoseconds / std::nano::den)
        .set(InitialSeg::real_time_l, nanoseconds % std::nano::den);
    if (const auto syndrome = firmware_.health_syndrome()) {
      registers.set(InitialSeg::health_syndrome, *syndrome)
          .at(InitialSeg::health_buffer)
          .set(hw::HealthBuffer::synd, *syndrome)
          .set(hw::HealthBuffer::rfr, firmware_.crashed());
    }
    if (firmware_.interface_is_disabled()) {
      registers.set(InitialSeg::nic_interface, NicInterface::disabled);
    }
    if (!initializing_ && !firmware_.stalled() && !firmware_.crashed()) {
      registers.set(InitialSeg::health_counter, registers.get(InitialSeg::health_counter) + 1);
    }
  }

  void write_register(uint64_t offset, uint64_t stored, unsigned size) {
    const uint32_t value = Be32::from_raw(stored);
    if (size != sizeof value || initializing_) {
      log(LogLevel::warning, "emulated ConnectX: ignored a write at {:#x}: {}", offset,
          initializing_ ? "the firmware is still initialising" : "registers take 32 bits");
    } else if (offset == register_offset(InitialSeg::command_doorbell_vector)) {
      commands_.ring(value);
    } else if (offset == register_offset(InitialSeg::cmdq_phy_addr_63_32)) {
      registers_.view().set(InitialSeg::cmdq_phy_addr_63_32, value);
    } else if (offset == register_offset(InitialSeg::nic_interface)) {
      write_interface(value);
    }
  }

  // The low word of the command queue's address, which makes the high word count.
  void write_interface(uint32_t value) {
    constexpr auto field = InitialSeg::nic_interface;
    const auto mode = static_cast<NicInterface>(value >> field.shift() & field.max());
    if (mode == NicInterface::full) {
      const auto registers = registers_.view();
      const uint64_t low = align_down(value, hw::command_queue_alignment);
      registers.set(field, mode)
          .set(InitialSeg::cmdq_phy_addr_31_12, low / hw::command_queue_alignment);
      commands_.start(Iova{uint64_t{registers.get(InitialSeg::cmdq_phy_addr_63_32)} << 32 | low});
    } else if (mode == NicInterface::sw_reset ||
               (mode == NicInterface::disabled && firmware_.prepared_for_fast_teardown())) {
      restart(NicInterface::disabled);
    } else {
      log(LogLevel::warning, "emulated ConnectX: ignored NIC interface mode {}: {}",
          to_underlying(mode),
          mode == NicInterface::disabled ? "no fast teardown was prepared" : "it is not supported");
    }
  }

  Options options_;
  Whim whim_;
  std::unique_ptr<Port> port_;
  rdmadev::emu::Dma dma_;
  Firmware firmware_;
  CommandQueue commands_;
  bool initializing_ = true;
  std::optional<Time> ready_at_;
  Time now_;
  VendorCapability gateway_;
  Record<InitialSeg> registers_;
};

}  // namespace

Result<std::unique_ptr<rdmadev::emu::PciModel>> make_connectx(DeviceArgs& args, PciHost& host) {
  Options options = RDMADEV_TRY(Options::take_from(args));
  const unsigned engines = RDMADEV_TRY(args.take_number("engines", 1, generic::Engines::most));
  if (engines == 0) {
    return fail(EINVAL, "{}: engines= must be 1 or more", args.name());
  }
  auto port = RDMADEV_TRY(Port::open(args, {engines, log_max_qps}));
  CommandLog log = RDMADEV_TRY(CommandLog::open(args, options.log_path));
  return std::make_unique<ConnectX>(host, std::move(options), std::move(port), std::move(log));
}

}  // namespace rdmadev::mlx5::emu
