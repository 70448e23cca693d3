#include "pmd/mlx4/driver/lifecycle.hpp"

#include "lib/base/log.hpp"
#include "pmd/mlx4/hw/port.hpp"
#include "pmd/mlx4/hw/registers.hpp"
#include "pmd/mlx4/hw/uar.hpp"

namespace rdmadev::mlx4 {

using hw::CmptType;
using hw::Opcode;

// The order is that of Linux's mlx4_init_fw(), mlx4_init_hca() and mlx4_setup_hca().
Result<> Lifecycle::bring_up() {
  RDMADEV_TRY(start_firmware());
  caps = Capabilities{RDMADEV_TRY(firmware.query<hw::QueryDevCapOut>({Opcode::query_dev_cap}))};
  profile = RDMADEV_TRY(Profile::lay_out(caps));
  // Linux takes the larger of this and rsvd_uar, whose four bits never make it so.
  static_assert(hw::QueryDevCapOut::rsvd_uar.max() < hw::eq_uars);
  uar = hw::eq_uars;
  if (uar_offset() + hw::uar_page_size >
      std::min(device.function().bar_size(hw::doorbell_bar), caps.uar_area_size())) {
    return fail(ENODEV, "its doorbell BAR is too small: raise LOG_BAR_SIZE with mstconfig");
  }
  RDMADEV_TRY(provide_tables());
  RDMADEV_TRY(
      firmware.execute({.opcode = Opcode::init_hca, .input = mailbox_of(profile.request(caps))}));
  initialised_ = true;
  RDMADEV_TRY(open_events());
  return firmware.execute({Opcode::conf_special_qp, special_qps});
}

uint64_t Lifecycle::uar_offset() const { return uint64_t{uar} * hw::uar_page_size; }

// The firmware runs from host memory. See Linux's mlx4_load_fw().
Result<> Lifecycle::start_firmware() {
  version_ = RDMADEV_TRY(firmware.connect());
  const uint64_t pages = version_.view().get(hw::QueryFwOut::fw_pages);
  firmware_area_ = RDMADEV_TRY(device.memory().allocate(pages * hw::icm_page_size, "the firmware"));
  RDMADEV_TRY(lend_memory(firmware, Opcode::map_fa, firmware_area_));
  RDMADEV_TRY(firmware.execute({Opcode::run_fw}));
  Record<hw::ModStatCfgIn> small_pages;
  small_pages.view().set(hw::ModStatCfgIn::pg_sz_m, true);
  // Linux, too, only warns. The capabilities then say whether the card takes such pages.
  if (const Result<> set =
          firmware.execute({.opcode = Opcode::mod_stat_cfg, .input = mailbox_of(small_pages)});
      !set) {
    RDMADEV_TRY(device.check_running());
    log(LogLevel::warning, "going on with the firmware's own page size: {}", set.error().message);
  }
  return {};
}

// The firmware keeps the first entries of each table for itself, and wants them before INIT_HCA.
// See Linux's mlx4_init_icm().
Result<> Lifecycle::provide_tables() {
  using Fields = Capabilities::Fields;
  const uint64_t pages =
      RDMADEV_TRY(firmware.run({.opcode = Opcode::set_icm_size, .parameter = profile.size})).value;
  auxiliary_area_ =
      RDMADEV_TRY(device.memory().allocate(pages * hw::icm_page_size, "the card's page tables"));
  RDMADEV_TRY(lend_memory(firmware, Opcode::map_icm_aux, auxiliary_area_));

  special_qps = align_up(caps.count(Fields::log_rsvd_qp), hw::special_qp_block);
  const uint32_t first_qp = special_qps + hw::special_qp_block;
  const uint32_t first_cq = caps.count(Fields::log_rsvd_cq);
  const uint32_t first_srq = caps.count(Fields::log_rsvd_srq);
  const uint32_t first_key = caps.count(Fields::log_rsvd_mrw);
  RDMADEV_TRY(provide_qps(0, first_qp));
  for (const auto& [table, count] : {std::pair{profile.cqc, first_cq},
                                     {profile.cmpt_for(CmptType::cq), first_cq},
                                     {profile.srqc, first_srq},
                                     {profile.cmpt_for(CmptType::srq), first_srq},
                                     {profile.eqc, profile.eqc.count()},
                                     {profile.cmpt_for(CmptType::eq), profile.eqc.count()},
                                     {profile.dmpt, first_key},
                                     {profile.mtt, caps.count(Fields::log_rsvd_mtt)},
                                     {profile.steering, profile.steering.count()}}) {
    RDMADEV_TRY(icm.provide(table, 0, count));
  }
  translations.open(profile.mtt, caps.count(Fields::log_rsvd_mtt));
  qp_numbers_ = {"QPs", first_qp, profile.qpc.count()};
  cq_numbers_ = {"CQs", first_cq, profile.cqc.count()};
  srq_numbers_ = {"shared receive queues", first_srq, profile.srqc.count()};
  key_indexes_ = {"regions and windows", first_key, profile.dmpt.count()};
  pd_numbers = {"protection domains", caps[Fields::rsvd_pd],
                std::min(caps.count(Fields::log_max_pd), 1U << 17)};
  // The first that is not reserved is what other SRQs name.
  xrcd_numbers = {"XRC domains", caps[Fields::rsvd_xrc] + 1, 1U << 16};
  return {};
}

Result<> Lifecycle::provide_qps(uint32_t first, uint32_t count) {
  for (const IcmTable& table :
       {profile.qpc, profile.altc, profile.auxc, profile.rdmarc, profile.cmpt_for(CmptType::qp)}) {
    RDMADEV_TRY(icm.provide(table, first, count));
  }
  return {};
}

Result<> Lifecycle::open_events() {
  using Fields = Capabilities::Fields;
  // An EQ whose doorbell lies on a reserved UAR is reserved too.
  uint32_t number =
      std::max(caps.count(Fields::log_rsvd_eq), caps[Fields::rsvd_uar] * hw::eqs_per_uar);
  if (caps[Fields::num_sys_eq] != 0) {
    number = RDMADEV_TRY(firmware.query<hw::QueryFuncOut>({Opcode::query_func}))
                 .view()
                 .get(hw::QueryFuncOut::rsvd_eqs);
  }
  if (number >= std::min(profile.eqc.count(), hw::eq_uars * hw::eqs_per_uar)) {
    return fail(ENODEV, "the firmware keeps all event queues for itself: update it");
  }
  return events.open(translations, number, caps.log_eqe_size());
}

Result<Number> Lifecycle::take(NumberPool& pool, const IcmTable& contexts, CmptType type) {
  Number number = RDMADEV_TRY(pool.take());
  RDMADEV_TRY(icm.provide(contexts, *number));
  RDMADEV_TRY(icm.provide(profile.cmpt_for(type), *number));
  return number;
}

Result<Number> Lifecycle::take_qp() {
  Number number = RDMADEV_TRY(qp_numbers_.take());
  RDMADEV_TRY(provide_qps(*number, 1));
  return number;
}

Result<Number> Lifecycle::take_key_index() {
  Number index = RDMADEV_TRY(key_indexes_.take());
  RDMADEV_TRY(icm.provide(profile.dmpt, *index));
  return index;
}

void Lifecycle::describe(rdmadev_info& info) const {
  using hw::QueryFwOut;
  caps.describe(info);
  info.max_qp = qp_numbers_.size();
  info.max_pd = pd_numbers.size();
  info.max_srq = srq_numbers_.size();
  info.max_cq = cq_numbers_.size();
  info.max_mr = key_indexes_.size();
  // A key's length has 64 bits. The driver uses pages of 4 KiB to 2 GiB.
  info.max_mr_size = UINT64_MAX;
  info.page_size_cap = 0xffff'f000;
  info.max_mw = caps.has_windows() ? info.max_mr : 0;
  // An address handle is only memory of the driver's.
  info.max_ah = UINT32_MAX;
  info.max_res_rd_atom = info.max_qp_rd_atom * info.max_qp;
  const auto version = version_.view();
  fmt::format_to_n(info.fw_ver, sizeof info.fw_ver - 1, "{}.{}.{}",
                   version.get(QueryFwOut::fw_rev_major), version.get(QueryFwOut::fw_rev_minor),
                   version.get(QueryFwOut::fw_rev_subminor));
}

// It ends as Linux's mlx4_close_hca() and mlx4_close_fw() do.
Result<> Lifecycle::tear_down() {
  const auto release = [&](bool needed, Opcode opcode) {
    return needed ? firmware.execute({.opcode = opcode, .releases = true}) : Result<>{};
  };
  RDMADEV_TRY(release(initialised_, Opcode::conf_special_qp));
  RDMADEV_TRY(events.close());
  RDMADEV_TRY(release(initialised_, Opcode::close_hca));
  RDMADEV_TRY(icm.unmap_all());
  RDMADEV_TRY(release(auxiliary_area_.size() != 0, Opcode::unmap_icm_aux));
  return release(firmware_area_.size() != 0, Opcode::unmap_fa);
}

}  // namespace rdmadev::mlx4
