#include "pmd/mlx4/emu/capabilities.hpp"

#include "pmd/mlx4/hw/eq.hpp"
#include "pmd/mlx4/hw/wqe.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using Caps = hw::QueryDevCapOut;
using hw::InitHca;

// A table as QUERY_DEV_CAP gives it.
struct TableLimits {
  std::string_view name;
  uint32_t entry_size;
  unsigned log_reserved;
  unsigned log_max;
};

constexpr TableLimits qp_limits{"QP", 256, 6, 20};
constexpr TableLimits altc_limits{"a QP's alternate path", 64, 6, 20};
constexpr TableLimits auxc_limits{"a QP's auxiliary context", 128, 6, 20};
constexpr TableLimits srq_limits{"SRQ", 128, 6, 20};
constexpr TableLimits cq_limits{"CQ", 128, 7, 20};
constexpr TableLimits eq_limits{"EQ", 128, 4, 7};
constexpr TableLimits mpt_limits{"MPT", 64, 8, 20};
constexpr TableLimits mtt_limits{"MTT", 8, 4, 32};
constexpr uint32_t rdmarc_entry_size = 32;
constexpr uint32_t cmpt_entry_size = 64;
constexpr unsigned log_max_mcgs = 17;

Result<IcmTable> place(const TableLimits& limits, uint64_t base, unsigned log_count) {
  if (log_count > limits.log_max || log_count <= limits.log_reserved) {
    return refuse(CommandStatus::bad_param, "the table for {} needs 2^{} to 2^{} entries, not 2^{}",
                  limits.name, limits.log_reserved + 1, limits.log_max, log_count);
  }
  return IcmTable{limits.name, limits.entry_size, uint64_t{1} << limits.log_reserved, base,
                  uint64_t{1} << log_count};
}

uint64_t base_of(ConstView<hw::IcmTableSpec> spec) {
  return uint64_t{spec.get(hw::IcmTableSpec::base_h)} << 32 | spec.get(hw::IcmTableSpec::base_l)
                                                                  << 8;
}

Result<IcmTable> place(const TableLimits& limits, ConstView<hw::IcmTableSpec> spec) {
  return place(limits, base_of(spec), spec.get(hw::IcmTableSpec::log_count));
}

Result<IcmTable> place_steering(ConstView<InitHca> request) {
  RDMADEV_TRY(check_limit("dmfs", request.get(InitHca::dmfs), 0));
  const uint32_t log_size = request.get(InitHca::log_mc_entry_sz);
  const uint32_t log_count = request.get(InitHca::log_mc_table_sz);
  if (log_size < 6 || log_size > hw::icm_page_shift) {
    return refuse(CommandStatus::bad_param, "a steering entry cannot have 2^{} bytes", log_size);
  }
  RDMADEV_TRY(check_limit("the steering table's log size", log_count, log_max_mcgs));
  RDMADEV_TRY(check_limit("log_mc_hash_sz", request.get(InitHca::log_mc_hash_sz), log_count));
  const uint64_t count = uint64_t{1} << log_count;
  // The firmware may use any entry at any time, so all count as reserved.
  return IcmTable{"steering", uint64_t{1} << log_size, count, request.get(InitHca::mc_base), count};
}

Result<> place_tables(ConstView<InitHca> request, Profile& profile) {
  profile.qpc = RDMADEV_TRY(place(qp_limits, request.at(InitHca::qpc)));
  const unsigned log_qps = log2_floor(profile.qpc.count);
  profile.altc = RDMADEV_TRY(place(altc_limits, request.get(InitHca::altc_base), log_qps));
  profile.auxc = RDMADEV_TRY(place(auxc_limits, request.get(InitHca::auxc_base), log_qps));
  profile.log_reads_per_qp = request.at(InitHca::rdmarc).get(hw::IcmTableSpec::log_count);
  RDMADEV_TRY(check_limit("log_rd_per_qp", profile.log_reads_per_qp, log_max_reads));
  profile.rdmarc = {"a QP's responder resources", rdmarc_entry_size << profile.log_reads_per_qp,
                    profile.qpc.reserved, base_of(request.at(InitHca::rdmarc)), profile.qpc.count};
  profile.srqc = RDMADEV_TRY(place(srq_limits, request.at(InitHca::srqc)));
  profile.cqc = RDMADEV_TRY(place(cq_limits, request.at(InitHca::cqc)));
  const auto eqs = request.at(InitHca::eqc);
  const uint32_t log_eqs = eqs.get(hw::IcmTableSpec::log_count);
  profile.eqc = RDMADEV_TRY(place(
      eq_limits, base_of(eqs),
      log_eqs == hw::log_eqs_by_system ? log2_floor(request.get(InitHca::num_sys_eqs)) : log_eqs));
  profile.dmpt = RDMADEV_TRY(
      place(mpt_limits, request.get(InitHca::dmpt_base), request.get(InitHca::log_mpt_sz)));
  profile.cmpt = {"a cMPT entry", cmpt_entry_size, 0, request.get(InitHca::cmpt_base),
                  hw::num_cmpts};
  // The MTT table is given no size. It ends where the next one begins.
  profile.mtt =
      RDMADEV_TRY(place(mtt_limits, request.get(InitHca::mtt_base), mtt_limits.log_reserved + 1));
  profile.mcg = RDMADEV_TRY(place_steering(request));
  return {};
}

Result<> check_tables(Profile& profile, const Icm& icm, uint64_t icm_size) {
  std::array tables{&profile.qpc,  &profile.altc, &profile.auxc, &profile.rdmarc,
                    &profile.srqc, &profile.cqc,  &profile.eqc,  &profile.dmpt,
                    &profile.cmpt, &profile.mtt,  &profile.mcg};
  std::ranges::sort(tables, {}, &IcmTable::base);
  for (size_t i = 0; i < tables.size(); ++i) {
    IcmTable& table = *tables[i];
    const uint64_t end = i + 1 < tables.size() ? tables[i + 1]->base : icm_size;
    const uint64_t size = std::max(table.count * table.entry_size, hw::icm_page_size);
    if (table.base % size != 0) {
      return refuse(CommandStatus::bad_param, "the table for {} is not aligned to its size",
                    table.name);
    }
    if (table.base > end || size > end - table.base) {
      return refuse(CommandStatus::bad_param,
                    "the table for {} runs into the next, or past ICM's end", table.name);
    }
    if (&table == &profile.mtt) {
      table.count = (end - table.base) / table.entry_size;
    }
    RDMADEV_TRY(icm.hold(profile.reserved_entries, table.base, table.reserved * table.entry_size,
                         fmt::format("the reserved entries of {}", table.name)));
  }
  using enum hw::CmptType;
  for (const auto& [type, table] : {std::pair{qp, &profile.qpc},
                                    {srq, &profile.srqc},
                                    {cq, &profile.cqc},
                                    {eq, &profile.eqc}}) {
    RDMADEV_TRY(icm.hold(profile.reserved_entries, profile.cmpt.address(hw::cmpt_index(type, 0)),
                         table->reserved * cmpt_entry_size, "the reserved cMPT entries"));
  }
  return {};
}

void describe_tables(View<Caps> caps) {
  caps.set(Caps::log_rsvd_qp, qp_limits.log_reserved)
      .set(Caps::log_max_qp, qp_limits.log_max)
      .set(Caps::qpc_entry_sz, qp_limits.entry_size)
      .set(Caps::altc_entry_sz, altc_limits.entry_size)
      .set(Caps::aux_entry_sz, auxc_limits.entry_size)
      .set(Caps::rdmarc_entry_sz, rdmarc_entry_size)
      .set(Caps::log_rsvd_srq, srq_limits.log_reserved)
      .set(Caps::log_max_srq, srq_limits.log_max)
      .set(Caps::srq_entry_sz, srq_limits.entry_size)
      .set(Caps::log_rsvd_cq, cq_limits.log_reserved)
      .set(Caps::log_max_cq, cq_limits.log_max)
      .set(Caps::cqc_entry_sz, cq_limits.entry_size)
      .set(Caps::log_rsvd_eq, eq_limits.log_reserved)
      .set(Caps::rsvd_uar, (1U << eq_limits.log_reserved) / hw::eqs_per_uar)
      .set(Caps::log_max_eq, eq_limits.log_max)
      .set(Caps::eqc_entry_sz, eq_limits.entry_size)
      .set(Caps::log_rsvd_mrw, mpt_limits.log_reserved)
      .set(Caps::log_max_mpt, mpt_limits.log_max)
      .set(Caps::d_mpt_entry_sz, mpt_limits.entry_size)
      .set(Caps::c_mpt_entry_sz, cmpt_entry_size)
      .set(Caps::log_rsvd_mtt, mtt_limits.log_reserved)
      .set(Caps::mtt_entry_sz, mtt_limits.entry_size)
      .set(Caps::log_max_mcg, log_max_mcgs)
      .set(Caps::log_max_qp_mcg, 7)
      .set(Caps::rsvd_pd, reserved_pds)
      .set(Caps::log_max_pd, 17)
      .set(Caps::log_max_xrc, 16)
      .set(Caps::log_uar_sz, log2_floor(uar_area_size >> 20))
      .set(Caps::log_bf_reg_sz, log_blueflame_register_size)
      .set(Caps::log_max_bf_regs_per_page, hw::icm_page_shift - log_blueflame_register_size)
      .set(Caps::max_icm_sz, max_icm_size);
}

}  // namespace

Record<hw::QueryFwOut> describe_firmware() {
  using hw::QueryFwOut;
  Record<QueryFwOut> reply;
  reply.view()
      .set(QueryFwOut::fw_pages, firmware_pages)
      .set(QueryFwOut::fw_rev_major, 2)
      .set(QueryFwOut::fw_rev_minor, 42)
      .set(QueryFwOut::fw_rev_subminor, 5000)
      .set(QueryFwOut::cmd_if_rev, hw::command_interface_revision)
      .set(QueryFwOut::log_max_cmd, 4)
      .set(QueryFwOut::clr_int_base, clear_interrupt_offset)
      .set(QueryFwOut::err_start, error_buffer_offset)
      .set(QueryFwOut::err_size, 16);
  return reply;
}

Record<Caps> describe_capabilities(const Options& options) {
  using namespace hw::dev_cap;
  namespace bmme = hw::bmme;
  constexpr uint64_t flags = rc | uc | ud | xrc | srq | bad_pkey_cntr | bad_qkey_cntr | mem_window |
                             lso | atomic | ud_av_port | iboe | uc_loopback | udp_rss |
                             vep_uc_steer | vep_mc_steer;
  constexpr uint32_t extensions = bmme::win_type_2b | bmme::local_inv | bmme::remote_inv |
                                  bmme::type_2_win | bmme::reserved_lkey | bmme::fast_reg_wr;
  constexpr uint32_t max_send_size = hw::wqe_max_units * hw::wqe_unit_size;
  constexpr uint32_t max_receive_size = 1U << log_max_receive_stride;
  Record<Caps> reply;
  describe_tables(reply.view());
  reply.view()
      .set(Caps::flags, flags | (options.pro ? eqe_64b | cqe_64b : 0) |
                            (options.is_vpi() ? dpdp | sense_support : 0))
      .set(Caps::bmme_flags, extensions | (options.pro ? bmme::roce_v1_v2 | bmme::config_dev : 0))
      .set(Caps::num_sys_eq, options.pro ? 1U << eq_limits.log_max : 0)
      .set(Caps::sw_cq_init, !options.pro)
      .set(Caps::bf, options.blueflame)
      .set(Caps::rsvd_lkey, reserved_lkey)
      .set(Caps::num_ports, options.port_count)
      .set(Caps::log_max_qp_sz, log_max_queue_size)
      .set(Caps::log_max_srq_sz, log_max_queue_size)
      .set(Caps::log_max_cq_sz, log_max_cq_size)
      .set(Caps::log_max_mrw_sz, 64)
      .set(Caps::log_max_msg_sz, log_max_message)
      .set(Caps::log_max_req_qp, log_max_reads)
      .set(Caps::log_max_res_qp, log_max_reads)
      .set(Caps::log_max_rdma, qp_limits.log_max + log_max_reads)
      .set(Caps::ack_delay, 15)
      .set(Caps::log_page_sz, hw::icm_page_shift)
      .set(Caps::max_desc_sz_sq, max_send_size)
      .set(Caps::max_sg_sq, hw::wqe_max_units - 1)
      .set(Caps::max_desc_sz_rq, max_receive_size)
      .set(Caps::max_sg_rq, max_receive_size / hw::wqe_unit_size)
      .set(Caps::rss_top, true)
      .set(Caps::log_max_rss_tbl_sz, log_max_rss_size);
  return reply;
}

Result<> IcmTable::check_index(uint64_t index) const {
  if (index >= count) {
    return refuse(CommandStatus::bad_index, "{} {:#x} is past the table's end", name, index);
  }
  if (index < reserved) {
    return refuse(CommandStatus::bad_resource, "{} {:#x} is reserved", name, index);
  }
  return {};
}

Result<Profile> Profile::from(ConstView<InitHca> request, const Options& options, const Icm& icm,
                              uint64_t icm_size) {
  if (request.get(InitHca::version) != hw::init_hca_version) {
    return refuse(CommandStatus::bad_param, "the version must be {}", hw::init_hca_version);
  }
  RDMADEV_TRY(check_limit("big_endian_host", request.get(InitHca::big_endian_host), 0));
  RDMADEV_TRY(check_limit("cqe_64b", request.get(InitHca::cqe_64b), options.pro));
  RDMADEV_TRY(check_limit("eqe_64b", request.get(InitHca::eqe_64b), options.pro));
  if ((request.at(InitHca::eqc).get(hw::IcmTableSpec::log_count) == hw::log_eqs_by_system) !=
      options.pro) {
    return refuse(CommandStatus::bad_param,
                  "EQs are counted by num_sys_eqs if, and only if, the card gives one");
  }
  const uint32_t uar_shift = hw::icm_page_shift + request.get(InitHca::uar_page_sz);
  RDMADEV_TRY(check_limit("the log size of all UARs", uar_shift + request.get(InitHca::log_uar_sz),
                          log2_floor(uar_area_size)));
  Profile profile{.request = Record<InitHca>{request},
                  .uar_shift = uar_shift,
                  .uar_count = 1U << request.get(InitHca::log_uar_sz),
                  .log_cqe_size = 5 + request.get(InitHca::cqe_64b),
                  .log_eqe_size = 5 + request.get(InitHca::eqe_64b),
                  .windows = request.get<bool>(InitHca::mw_enabled),
                  .checks_av_port = request.get<bool>(InitHca::check_ud_av_port)};
  RDMADEV_TRY(place_tables(request, profile));
  RDMADEV_TRY(check_tables(profile, icm, icm_size));
  return profile;
}

Result<> Profile::check_uar(uint32_t uar) const {
  // Where the system counts the EQs, Linux keeps queues only off the reserved UARs.
  const bool shared_eqs = request.view().get(InitHca::num_sys_eqs) != 0;
  if (uar < (shared_eqs ? eqc.reserved / hw::eqs_per_uar : hw::eq_uars) || uar >= uar_count) {
    return refuse(CommandStatus::bad_param, "UAR {} serves EQs, or is past the last", uar);
  }
  return {};
}

}  // namespace rdmadev::mlx4::emu
