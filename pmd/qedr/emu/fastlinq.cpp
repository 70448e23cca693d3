#include "pmd/qedr/emu/fastlinq.hpp"

#include "pmd/qedr/emu/firmware.hpp"
#include "pmd/qedr/emu/statistics.hpp"
#include "pmd/qedr/hw/pci_ids.hpp"

namespace rdmadev::qedr::emu {
namespace {

constexpr uint32_t register_bar_size = 128 << 10;
constexpr uint32_t doorbell_bar_size = 8 << 20;
constexpr uint32_t mcp_scratch_size = 256 << 10;
constexpr uint32_t msix_bar_size = 64 << 10;

class FastLinq final : public generic::PciModel {
 public:
  FastLinq(generic::PciHost& host, generic::FirmwareOptions options,
           std::unique_ptr<generic::Port> port, generic::CommandLog log)
      : port_(std::move(port)),
        card_(host, std::move(options), *port_, std::move(log)),
        management_(card_, [this] { firmware_.reset(); }) {
    reset();
  }

  generic::PciDescription description() const override {
    return {.id = {hw::pci_vendor_qlogic, hw::pci_device_fastlinq_41000},
            .subsystem = {hw::pci_vendor_qlogic, 0x0001},
            .class_code = 0x020000,
            .bar_sizes = {register_bar_size, 0, doorbell_bar_size, 0, msix_bar_size},
            .msix_vectors = own_status_blocks,
            .msix_bar = 4,
            .msix_pending_offset = 0x1000,
            .express = true,
            .prompt_bars = 1 << hw::register_bar};
  }

  uint64_t bar_read(unsigned bar, uint64_t offset, unsigned size) override {
    if (bar != hw::register_bar || offset % size != 0) {
      return 0;
    }
    if (size == sizeof(uint64_t)) {
      return read_word(offset) | uint64_t{read_word(offset + 4)} << 32;
    }
    return read_word(align_down(offset, 4)) >> offset % 4 * 8 & ~0U >> (32 - 8 * size);
  }

  void bar_write(unsigned bar, uint64_t offset, uint64_t value, unsigned size) override {
    if (bar == hw::doorbell_bar) [[likely]] {
      if (!firmware_ || !firmware_->ring(offset, value, size)) [[unlikely]] {
        ring_unheard(offset, value, size);
      }
    } else if (bar != hw::register_bar || offset % size != 0 || size == 1) {
      complain(card_.log, "a write of {} bytes at {:#x} in BAR {}", size, offset, bar);
    } else if (size == sizeof(uint64_t)) {
      write(offset, static_cast<uint32_t>(value), 4);
      write(offset + 4, value >> 32, 4);
    } else {
      write(offset, value, size);
    }
  }

  void reset() override {
    firmware_.reset();
    windows_ = {};
    port_->reset();
    port_->set_mtu(port_->largest_mtu());
    card_.registers.clear();
    card_.registers.set(hw::reg::pglue_b_pf_bar0_size, log2_floor(register_bar_size) - 15);
    card_.registers.set(hw::reg::pglue_b_pf_bar1_size, log2_floor(doorbell_bar_size) - 15);
    card_.interrupts.reset();
    management_.power_on();
  }

  bool step(Time now) override {
    const bool commanded = management_.step(now);
    return (running() ? firmware_->step(now) : idle_->step(now)) || commanded;
  }

  Time next_deadline() const override {
    return std::min(management_.next_deadline(),
                    running() ? firmware_->next_deadline() : idle_->next_deadline());
  }

  int wake_descriptor() const override { return port_->wake_descriptor(); }
  generic::Port* network_port() override { return port_.get(); }

 private:
  struct Target {
    uint32_t address;
    uint32_t pretence;  // not 0 if the window acts as another function or port
  };

  bool running() const { return firmware_ && !card_.crashed; }

  // Of an offset past the first page, which sets the windows up.
  Target target_of(uint32_t offset) const {
    const uint32_t within = offset % hw::bar::window_size;
    if (offset >= hw::bar::global_windows) {
      const uint32_t window = (offset - hw::bar::global_windows) / hw::bar::window_size;
      const auto page = load<uint32_t>(&windows_[hw::bar::global_window_admin + 4 * window]);
      return {page * hw::bar::window_size % Registers::space_size + within, 0};
    }
    using hw::PttEntry;
    const uint32_t window = (offset - hw::bar::pf_windows) / hw::bar::window_size;
    const ConstView<PttEntry> entry{&windows_[window * PttEntry::size_bytes]};
    return {(entry.get(PttEntry::offset) * 4 + within) % Registers::space_size,
            entry.get(PttEntry::pretend_function) * entry.get(PttEntry::fid) |
                entry.get(PttEntry::pretend_port) * entry.get(PttEntry::port) << 16};
  }

  // This is function 0, so both of its names are 0.
  uint32_t read_word(uint32_t offset) {
    if (offset < windows_.size()) {
      return load<uint32_t>(&windows_[offset]);
    }
    const uint32_t address = target_of(offset).address;
    update_statistics_at(card_, address);
    return card_.registers.read(address);
  }

  void write(uint32_t offset, uint32_t value, unsigned size) {
    if (offset < windows_.size()) {
      std::memcpy(&windows_[offset], &value, size);
      return;
    }
    const auto [address, pretence] = target_of(offset);
    if (address - hw::igu_commands < hw::tstorm_ram - hw::igu_commands) {
      card_.interrupts.command((address - hw::igu_commands) / 8, value);
      return;
    }
    // The log has the DMAE's commands and the mailbox's as what they do.
    const bool commands =
        address - hw::reg::dmae_go_c0 < 4 * hw::dmae_channels ||
        address - hw::reg::dmae_cmd_mem < hw::DmaeCommand::size_bytes * hw::dmae_channels ||
        address - hw::reg::mcp_scratch < mcp_scratch_size;
    if (card_.log.enabled() && !commands) {
      card_.log.write(pretence == 0
                          ? fmt::format("write {:#x} {:x}", address, value)
                          : fmt::format("write {:#x} {:x} as {:#x}", address, value, pretence));
    }
    if (Registers::is_wide(address)) {
      complain(card_.log, "a write at {:#x}: only the DMAE may write there", address);
    } else if (pretence == 0) {
      if (size == sizeof(uint16_t)) {
        card_.registers.set<uint16_t>(address, value);
      } else {
        card_.registers.set(address, value);
      }
      act_on(address, value);
    }
  }

  void act_on(uint32_t address, uint32_t value) {
    Registers& registers = card_.registers;
    if (const uint32_t channel = (address - hw::reg::dmae_go_c0) / 4; channel < hw::dmae_channels) {
      if (const Result<> copied = registers.run_dmae(channel, card_.log); !copied) {
        complain(card_.log, "a command of the DMAE: {}", copied.error().message);
      }
    } else if (address == hw::reg::igu_command_reg_ctrl) {
      card_.interrupts.command(
          registers.view<hw::IguCommandControl>(address).get(hw::IguCommandControl::pxp_bar_addr),
          registers.get(hw::reg::igu_command_reg_32lsb_data));
    } else if (address == hw::reg::xsdm_operation_gen && value == hw::final_cleanup_command(0)) {
      registers.set(hw::final_cleanup_ack(0), 1);
    } else if (address >= hw::ustorm_ram && running()) {
      firmware_->flush_events();
    } else {
      management_.notice_write(address);
    }
  }

  [[gnu::cold]] void ring_unheard(uint64_t offset, uint64_t value, unsigned size) {
    if (!firmware_) {
      if (!next_firmware_) {
        next_firmware_ = std::make_unique<Firmware>(card_, management_);
      }
      if (const Result<> started = next_firmware_->start(offset); !started) {
        complain(card_.log, "a doorbell: {}", started.error().message);
        return;
      }
      firmware_ = std::move(next_firmware_);
      if (firmware_->ring(offset, value, size)) {
        return;
      }
    }
    complain(card_.log,
             "the {}-byte doorbell {:#x} at {:#x}: its queue is absent, or another DPI's", size,
             value, offset);
  }

  std::unique_ptr<generic::Port> port_;
  Card card_;
  std::array<std::byte, hw::bar::window_size> windows_{};
  Management management_;
  std::unique_ptr<Firmware> firmware_;
  // A doorbell starts it, and cannot be refused. So the first is made with the card, while a full
  // heap can still be reported.
  std::unique_ptr<Firmware> next_firmware_ = std::make_unique<Firmware>(card_, management_);
  // With no firmware running, this watches the link and drops what arrives.
  Keys no_keys_{card_};
  std::unique_ptr<generic::Transport> idle_ = generic::make_transport(*port_, no_keys_);
};

}  // namespace

Result<std::unique_ptr<generic::PciModel>> make_fastlinq(DeviceArgs& args, generic::PciHost& host) {
  auto options = RDMADEV_TRY(generic::FirmwareOptions::take_from(args, command_name, "create_cq"));
  auto port = RDMADEV_TRY(generic::Port::open(args));
  if (port->link_layer() != generic::LinkLayer::ethernet) {
    return fail(EINVAL, "link=ib: a FastLinQ has only Ethernet");
  }
  auto log = RDMADEV_TRY(generic::CommandLog::open(args, options.log_path));
  return std::make_unique<FastLinq>(host, std::move(options), std::move(port), std::move(log));
}

}  // namespace rdmadev::qedr::emu
