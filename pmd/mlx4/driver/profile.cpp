#include "pmd/mlx4/driver/profile.hpp"

#include "pmd/mlx4/driver/numbers.hpp"
#include "pmd/mlx4/hw/mpt.hpp"
#include "pmd/mlx4/hw/uar.hpp"
#include "pmd/mlx4/hw/wqe.hpp"

namespace rdmadev::mlx4 {

using Cap = hw::QueryDevCapOut;

// Only the entries in use take memory, so the tables can be large. The rules are those of Linux's
// mlx4_make_profile().
Result<Profile> Profile::lay_out(const Capabilities& caps) {
  const auto table = [&](Field<Cap> entry_size, unsigned log_count) {
    return IcmTable{0, caps[entry_size], log_count};
  };
  const unsigned log_qps = std::min(caps[Cap::log_max_qp], log_max_qps);
  const unsigned log_eqs = caps[Cap::num_sys_eq] != 0 ? log2_ceil(caps[Cap::num_sys_eq])
                                                      : std::min(caps[Cap::log_max_eq], 7U);
  Profile profile{
      .qpc = table(Cap::qpc_entry_sz, log_qps),
      .altc = table(Cap::altc_entry_sz, log_qps),
      .auxc = table(Cap::aux_entry_sz, log_qps),
      .rdmarc = {0, caps[Cap::rdmarc_entry_sz] << log_reads_per_qp, log_qps},
      .srqc = table(Cap::srq_entry_sz, std::min(caps[Cap::log_max_srq], 16U)),
      .cqc = table(Cap::cqc_entry_sz, std::min(caps[Cap::log_max_cq], 16U)),
      .eqc = table(Cap::eqc_entry_sz, log_eqs),
      .dmpt = table(Cap::d_mpt_entry_sz, std::min(caps[Cap::log_max_mpt], log_max_keys)),
      .cmpt = table(Cap::c_mpt_entry_sz, log2_floor(hw::num_cmpts)),
      .mtt = table(Cap::mtt_entry_sz, 26),
      .steering = {0, 128, 9}};
  std::array tables{&profile.qpc,  &profile.altc, &profile.auxc,    &profile.rdmarc,
                    &profile.srqc, &profile.cqc,  &profile.eqc,     &profile.dmpt,
                    &profile.cmpt, &profile.mtt,  &profile.steering};
  const auto bytes_of = [](const IcmTable* one) {
    return std::max(std::bit_ceil(one->entry_size << one->log_count), Icm::chunk_size);
  };
  // The largest first, which aligns each to its size.
  std::ranges::sort(tables, std::greater{},
                    [&](IcmTable* one) { return std::pair{bytes_of(one), one}; });
  for (IcmTable* one : tables) {
    one->base = std::exchange(profile.size, profile.size + bytes_of(one));
  }
  if (profile.size > caps[Cap::max_icm_sz] || profile.mtt.entry_size != sizeof(hw::MttEntry) ||
      caps[Cap::log_page_sz] > page_4k.shift) {
    return fail(EOPNOTSUPP, "the firmware cannot take {} MiB of tables in 4 KiB pages: update it",
                profile.size >> 20);
  }
  return profile;
}

Record<hw::InitHca> Profile::request(const Capabilities& caps) const {
  using hw::IcmTableSpec;
  using hw::InitHca;
  constexpr unsigned log_cache_line = 6;
  constexpr unsigned log_uar_unit = 20;
  Record<InitHca> record;
  const auto place = [&](InitHca::Part<IcmTableSpec> field, const IcmTable& table,
                         unsigned log_count) {
    record.view()
        .at(field)
        .set(IcmTableSpec::base_h, table.base >> 32)
        .set(IcmTableSpec::base_l, table.base >> 8)
        .set(IcmTableSpec::log_count, log_count);
  };
  place(InitHca::qpc, qpc, qpc.log_count);
  place(InitHca::srqc, srqc, srqc.log_count);
  place(InitHca::cqc, cqc, cqc.log_count);
  place(InitHca::eqc, eqc, caps[Cap::num_sys_eq] != 0 ? hw::log_eqs_by_system : eqc.log_count);
  place(InitHca::rdmarc, rdmarc, log_reads_per_qp);
  record.view()
      .set(InitHca::version, hw::init_hca_version)
      .set(InitHca::log_cacheline_sz, log_cache_line - log2_floor(hw::wqe_unit_size))
      .set(InitHca::cacheline_sz_valid, true)
      .set(InitHca::check_ud_av_port, true)
      .set(InitHca::cqe_64b, caps.has(hw::dev_cap::cqe_64b))
      .set(InitHca::eqe_64b, caps.has(hw::dev_cap::eqe_64b))
      .set(InitHca::altc_base, altc.base)
      .set(InitHca::auxc_base, auxc.base)
      .set(InitHca::num_sys_eqs, caps[Cap::num_sys_eq])
      .set(InitHca::mc_base, steering.base)
      .set(InitHca::log_mc_entry_sz, log2_floor(steering.entry_size))
      .set(InitHca::log_mc_hash_sz, log_steering_hash())
      .set(InitHca::uc_steering, caps.steers_frames())
      .set(InitHca::log_mc_table_sz, steering.log_count)
      .set(InitHca::dmpt_base, dmpt.base)
      .set(InitHca::mw_enabled, caps.has_windows())
      .set(InitHca::log_mpt_sz, dmpt.log_count)
      .set(InitHca::mtt_base, mtt.base)
      .set(InitHca::cmpt_base, cmpt.base)
      .set(InitHca::log_uar_sz, caps[Cap::log_uar_sz] + log_uar_unit - hw::uar_page_shift);
  return record;
}

}  // namespace rdmadev::mlx4
