#include "pmd/mlx5/driver/lifecycle.hpp"

#include <cstdlib>

#include "pmd/mlx5/driver/access_register.hpp"
#include "pmd/mlx5/driver/model_log.hpp"

namespace rdmadev::mlx5 {
namespace {

using Cap = hw::CmdHcaCap;

// Room for 4,096 events and the spare entries.
constexpr uint32_t log_event_queue_size = 13;

uint64_t events_of_interest(const Capabilities& caps) {
  using enum hw::EventType;
  uint64_t mask = caps[Cap::tag_matching] != 0 ? uint64_t{1} << to_underlying(xrq_error) : 0;
  for (const hw::EventType type :
       {page_request, port_change, comm_est, cq_error, wq_catas_error, wq_inval_req_error,
        wq_access_error, srq_catas_error, srq_last_wqe, srq_rq_limit}) {
    mask |= uint64_t{1} << to_underlying(type);
  }
  return mask;
}

}  // namespace

// The order is that of mlx5_function_enable() and mlx5_function_open() in Linux's mlx5/core/main.c.
Result<> Lifecycle::bring_up(bool logs_model) {
  RDMADEV_TRY(firmware_.connect());
  RDMADEV_TRY(firmware_.execute(Command::naming(hw::Opcode::enable_hca,
                                                hw::EnableHcaIn::embedded_cpu_function,
                                                firmware_.is_on_embedded_cpu())));
  enabled_ = true;
  const uint32_t issi = RDMADEV_TRY(choose_issi());

  // The firmware needs a few pages before it can even be configured.
  RDMADEV_TRY(firmware_.give_pages(hw::QueryPagesOpMod::boot_pages));
  if (logs_model) {
    log_model_of_function(firmware_, function_.id(), issi);
  }
  if (firmware_.timeouts().are_stated_by_card()) {
    const auto limits =
        RDMADEV_TRY(read_register(firmware_, hw::RegisterId::dtor, Record<hw::DtorReg>{}));
    firmware_.timeouts().read_from(limits.view());
  }
  RDMADEV_TRY(declare_little_endian());
  RDMADEV_TRY(Capabilities::negotiate(firmware_));

  // How many it needs next depends on the capabilities just set.
  RDMADEV_TRY(firmware_.give_pages(hw::QueryPagesOpMod::init_pages));
  capabilities_ = RDMADEV_TRY(Capabilities::query(firmware_, issi));
  RDMADEV_TRY(initialise());
  // Some capabilities settle only in INIT_HCA.
  capabilities_ = RDMADEV_TRY(Capabilities::query(firmware_, issi));
  if (logs_model) {
    log_model_of_port(firmware_, capabilities_);
  }

  // From here on, the firmware asks for pages through the event queue.
  uar_ = RDMADEV_TRY(allocate_uar());
  return firmware_.open_events(*uar_,
                               std::min(log_event_queue_size, capabilities_[Cap::log_max_eq_sz]),
                               events_of_interest(capabilities_));
}

Result<uint32_t> Lifecycle::choose_issi() {
  const Result<uint32_t> offer =
      firmware_.ask(hw::Opcode::query_issi, hw::QueryIssiOut::supported_issi_dw0);
  if (!offer) {
    // Firmware older than ISSI lacks the command, and has ISSI 0 (Linux's mlx5_core_set_issi()).
    return offer.error().code == EOPNOTSUPP ? Result<uint32_t>{0} : tl::unexpected(offer.error());
  }
  const uint32_t supported = *offer;
  if ((supported & 1U << 1) != 0) {
    RDMADEV_TRY(
        firmware_.execute(Command::naming(hw::Opcode::set_issi, hw::SetIssiIn::current_issi, 1)));
    return 1;
  }
  if (supported > 1 && (supported & 1) == 0) {
    return fail(EOPNOTSUPP, "the firmware has interface steps {:#x}, and the driver needs 0 or 1",
                supported);
  }
  return 0;
}

Result<> Lifecycle::declare_little_endian() {
  return write_register_if_allowed(firmware_, hw::RegisterId::host_endianness,
                                   Record<hw::HostEndiannessReg>{});
}

Result<> Lifecycle::initialise() {
  Command command = Command::make<hw::InitHcaIn>(hw::Opcode::init_hca);
  if (capabilities_[Cap::sw_owner_id] != 0) {
    const auto owner = command.in<hw::InitHcaIn>().at(hw::InitHcaIn::sw_owner_id);
    arc4random_buf(owner.data(), owner.size());
  }
  RDMADEV_TRY(firmware_.execute(std::move(command)));
  initialised_ = true;
  return {};
}

Result<uint32_t> Lifecycle::allocate_uar() {
  const uint32_t uar = RDMADEV_TRY(firmware_.ask(hw::Opcode::alloc_uar, hw::AllocUarOut::uar));
  if ((uint64_t{uar} + 1) * hw::uar_page_size > function_.bar_size(0)) {
    RDMADEV_TRY(free_uar(uar));
    return fail(EIO, "the firmware gave UAR {}, which lies outside BAR 0: reset the card", uar);
  }
  return uar;
}

Result<> Lifecycle::free_uar(uint32_t uar) {
  return firmware_.release(Command::naming(hw::Opcode::dealloc_uar, hw::DeallocUarIn::uar, uar));
}

Result<> Lifecycle::tear_down() {
  RDMADEV_TRY(firmware_.close_events());
  if (uar_) {
    RDMADEV_TRY(free_uar(*uar_));
  }
  return halt();
}

Result<> Lifecycle::halt() {
  firmware_.abandon_events();
  if (initialised_) {
    RDMADEV_TRY(firmware_.release(
        Command::make<hw::TeardownHcaIn, hw::TeardownHcaOut>(hw::Opcode::teardown_hca)));
  }
  if (enabled_) {
    RDMADEV_TRY(firmware_.reclaim_pages());
    RDMADEV_TRY(firmware_.release(Command::naming(hw::Opcode::disable_hca,
                                                  hw::DisableHcaIn::embedded_cpu_function,
                                                  firmware_.is_on_embedded_cpu())));
  }
  return {};
}

}  // namespace rdmadev::mlx5
