#include "pmd/mlx4/emu/connectx3.hpp"

#include "pmd/mlx4/emu/firmware.hpp"
#include "pmd/mlx4/hw/pci_ids.hpp"
#include "pmd/mlx4/hw/registers.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using hw::Hcr;

constexpr uint32_t ethernet_class = 0x020000;
constexpr uint32_t network_class = 0x028000;
constexpr uint32_t semaphore_taken = 1;
constexpr uint32_t crash_syndrome = 0x1000dead;

class ConnectX3 final : public generic::PciModel {
 public:
  ConnectX3(generic::PciHost& host, Options options, NetworkPorts ports, generic::CommandLog log)
      : host_(host),
        options_(std::move(options)),
        whim_(options_.awkward, options_.seed),
        ports_(std::move(ports)),
        firmware_(host, ports_, options_, std::move(log)) {}

  generic::PciDescription description() const override {
    const bool ethernet = cabled().link_layer() == generic::LinkLayer::ethernet;
    return {.id = {hw::pci_vendor_mellanox, options_.device_id()},
            .subsystem = {hw::pci_vendor_mellanox, 0x0001},
            .class_code = ethernet ? ethernet_class : network_class,
            .bar_sizes = {control_bar_size, 0, doorbell_bar_size},
            .msix_vectors = msix_vectors,
            .msix_table_offset = 0x7c000,
            .msix_pending_offset = 0x7d000,
            .prefetchable_bars = 1U << hw::doorbell_bar};
  }

  uint64_t bar_read(unsigned bar, uint64_t offset, unsigned size) override {
    if (bar != hw::control_bar || size != sizeof(uint32_t) || offset % size != 0) {
      return 0;
    }
    if (offset - hw::hcr_offset < Hcr::size_bytes) {
      return load<uint32_t>(&hcr_.view().bytes()[offset - hw::hcr_offset]);
    }
    if (uint32_t* semaphore = semaphore_at(offset)) {
      return Be32{std::exchange(*semaphore, semaphore_taken)}.raw();
    }
    return offset == error_buffer_offset && firmware_.crashed() ? Be32{crash_syndrome}.raw() : 0;
  }

  void bar_write(unsigned bar, uint64_t offset, uint64_t value, unsigned size) override {
    if (bar == hw::doorbell_bar) [[likely]] {
      if (Hca* hca = firmware_.hca()) {
        hca->ring(offset, value, size);
      }
    } else if (size != sizeof(uint32_t) || offset % size != 0) {
      warn("ignored a write at {:#x}: registers take 32 bits", offset);
    } else if (offset - hw::hcr_offset < Hcr::size_bytes) {
      write_hcr(offset, static_cast<uint32_t>(value));
    } else if (uint32_t* semaphore = semaphore_at(offset)) {
      *semaphore = static_cast<uint32_t>(value);
    } else if (offset == hw::reset_offset && Be32::from_raw(value) == hw::reset_value) {
      if (flash_ == 0) {
        warn("the chip was reset without the flash semaphore");
      }
      restart();
      host_.forget_configuration();
    }
  }

  size_t burst_size(unsigned bar, uint64_t offset, uint64_t first_word) override {
    Hca* hca = firmware_.hca();
    return hca != nullptr && bar == hw::doorbell_bar && options_.blueflame
               ? hca->blueflame_size(offset, first_word)
               : 0;
  }

  void bar_write_burst(unsigned /*bar*/, uint64_t offset,
                       std::span<const std::byte> burst) override {
    if (Hca* hca = firmware_.hca()) {
      hca->take_blueflame(offset, burst);
    }
  }

  void reset() override {
    owner_ = 0;
    restart();
  }

  bool step(Time now) override {
    const bool commanded = pending_ && run_command(now);
    return firmware_.step(now) || commanded;
  }

  Time next_deadline() const override {
    return std::min(pending_ ? due_.value_or(Time{}) : never, firmware_.next_deadline());
  }

  int wake_descriptor() const override { return cabled().wake_descriptor(); }
  generic::Port* network_port() override { return &cabled(); }

 private:
  generic::Port& cabled() const { return *ports_[options_.cabled_port - 1]; }

  uint32_t* semaphore_at(uint64_t offset) {
    if (offset == hw::owner_semaphore_offset) {
      return &owner_;
    }
    return offset == hw::flash_semaphore_offset ? &flash_ : nullptr;
  }

  void restart() {
    firmware_.reset();
    hcr_ = {};
    flash_ = 0;
    pending_ = false;
    due_.reset();
  }

  void write_hcr(uint64_t offset, uint32_t stored) {
    Record<Hcr> written = hcr_;
    const auto hcr = written.view();
    store(&hcr.bytes()[offset - hw::hcr_offset], stored);
    const bool starts = hcr.get<bool>(Hcr::go);
    if (hcr_.view().get<bool>(Hcr::go)) {
      warn("ignored a write to the command register, which is busy");
    } else if (starts && hcr.get(Hcr::toggle) == hcr_.view().get(Hcr::toggle)) {
      warn("ignored a command that repeats the toggle of the one before");
    } else {
      hcr_ = written;
      pending_ = starts;
    }
  }

  bool run_command(Time now) {
    if (!due_) {
      due_ = now + std::chrono::microseconds{whim_.below(200)};
    }
    if (now < *due_) {
      return false;
    }
    pending_ = false;
    due_.reset();
    firmware_.catch_up(now);
    firmware_.execute(hcr_.view());
    return true;
  }

  generic::PciHost& host_;
  Options options_;
  generic::Whim whim_;
  NetworkPorts ports_;
  Firmware firmware_;
  Record<Hcr> hcr_;
  uint32_t owner_ = 0;
  uint32_t flash_ = 0;
  bool pending_ = false;
  std::optional<Time> due_;
};

}  // namespace

Result<Options> Options::take_from(DeviceArgs& args) {
  const auto command_name = [](uint16_t opcode) { return name_of(Opcode{opcode}); };
  Options options{RDMADEV_TRY(FirmwareOptions::take_from(args, command_name, "sw2hw_cq"))};
  options.pro = RDMADEV_TRY(args.take_choice("model", {"pro", "plain"})) == "pro";
  options.early_prefetch =
      RDMADEV_TRY(args.take_choice("prefetch", {"doorbell", "early"})) == "early";
  options.blueflame = RDMADEV_TRY(args.take_number("bf", 1, 1)) != 0;
  const std::string cabled = RDMADEV_TRY(args.take_choice("cabled_port", {"only", "1", "2"}));
  options.port_count = cabled == "only" ? 1 : 2;
  options.cabled_port = cabled == "2" ? 2 : 1;
  if (const std::string vpi = RDMADEV_TRY(args.take_choice("vpi", {"off", "sense", "ib", "eth"}));
      vpi != "off") {
    options.suggested_type = vpi == "eth" ? hw::PortType::eth : hw::PortType::ib;
    options.senses = vpi == "sense";
  }
  return options;
}

Result<std::unique_ptr<generic::PciModel>> make_connectx3(DeviceArgs& args,
                                                          generic::PciHost& host) {
  Options options = RDMADEV_TRY(Options::take_from(args));
  auto ports = RDMADEV_TRY(open_network_ports(args, options));
  auto log = RDMADEV_TRY(generic::CommandLog::open(args, options.log_path));
  return std::make_unique<ConnectX3>(host, std::move(options), std::move(ports), std::move(log));
}

}  // namespace rdmadev::mlx4::emu
