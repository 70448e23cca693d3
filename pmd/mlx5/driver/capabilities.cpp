#include "pmd/mlx5/driver/capabilities.hpp"

#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5 {
namespace {

using Cap = hw::CmdHcaCap;
using hw::CapabilityMode;
using hw::CapabilityType;

// Queues count in 16 bits, which must tell a full queue from an empty one.
constexpr uint32_t log_max_queue_size = 15;
// The device fetches at most this much of a READ's WQE.
constexpr uint32_t max_read_wqe = 512;

template <class Layout>
Result<> set_one(Firmware& firmware, CapabilityType type, const Record<Layout>& values) {
  Command command = Command::make<hw::SetHcaCapIn>(hw::Opcode::set_hca_cap);
  command.set_op_mod(capability_op_mod(type, CapabilityMode::maximum));
  std::ranges::copy(values.view().bytes(),
                    command.in<hw::SetHcaCapIn>().at(hw::SetHcaCapIn::capability).begin());
  return firmware.execute(std::move(command));
}

Result<> negotiate_atomics(Firmware& firmware) {
  using Atomic = hw::AtomicCaps;
  const auto offered = RDMADEV_TRY(
      query_capabilities<Atomic>(firmware, CapabilityType::atomic, CapabilityMode::current));
  if (offered.view().get(Atomic::supported_atomic_req_8B_endianness_mode_1) == 0) {
    return {};
  }
  Record<Atomic> wanted;
  wanted.view().set(Atomic::atomic_req_8B_endianness_mode, hw::AtomicReqMode::host_endianness);
  return set_one(firmware, CapabilityType::atomic, wanted);
}

// Lets each QP have its own UDP source port, which spreads flows over a network's paths.
Result<> negotiate_roce(Firmware& firmware) {
  using Roce = hw::RoceCap;
  const auto maximum = RDMADEV_TRY(
      query_capabilities<Roce>(firmware, CapabilityType::roce, CapabilityMode::maximum));
  auto current = RDMADEV_TRY(
      query_capabilities<Roce>(firmware, CapabilityType::roce, CapabilityMode::current));
  if (maximum.view().get(Roce::sw_r_roce_src_udp_port) <=
      current.view().get(Roce::sw_r_roce_src_udp_port)) {
    return {};
  }
  current.view().set(Roce::sw_r_roce_src_udp_port, true);
  return set_one(firmware, CapabilityType::roce, current);
}

// Only firmware that has a real-time clock knows the default format.
hw::TimestampFormat any_timestamps(uint32_t capability) {
  return capability == to_underlying(hw::TimestampCapability::free_running)
             ? hw::TimestampFormat::free_running
             : hw::TimestampFormat::device_default;
}

uint32_t power_of_two(uint32_t log, uint32_t largest_log = 31) {
  return 1U << std::min(log, largest_log);
}

}  // namespace

Result<> Capabilities::negotiate(Firmware& firmware) {
  constexpr uint32_t log_qps_wanted = 18;
  const auto maximum = RDMADEV_TRY(
      query_capabilities<Cap>(firmware, CapabilityType::general, CapabilityMode::maximum));
  auto current = RDMADEV_TRY(
      query_capabilities<Cap>(firmware, CapabilityType::general, CapabilityMode::current));
  const View<Cap> wanted = current.view();
  // Mailboxes carry no checksum, and UARs lie 4 KiB apart whatever the host's page size.
  wanted.set(Cap::cmdif_checksum, 0)
      .set(Cap::log_uar_page_sz, 0)
      .set(Cap::pkey_table_size, 0)
      .set(Cap::log_max_qp, std::min(log_qps_wanted, maximum.view().get(Cap::log_max_qp)));
  if (wanted.get(Cap::roce_rw_supported) != 0) {
    wanted.set(Cap::roce, maximum.view().get(Cap::roce));
  }
  RDMADEV_TRY(set_one(firmware, CapabilityType::general, current));

  if (wanted.get(Cap::atomic) != 0) {
    RDMADEV_TRY(negotiate_atomics(firmware));
  }
  return wanted.get(Cap::roce) != 0 ? negotiate_roce(firmware) : Result<>{};
}

Result<Capabilities> Capabilities::query(Firmware& firmware, uint32_t issi) {
  constexpr CapabilityMode current = CapabilityMode::current;
  Capabilities caps;
  caps.issi_ = issi;
  caps.general_ = RDMADEV_TRY(query_capabilities<Cap>(firmware, CapabilityType::general, current));
  if (caps[Cap::atomic] != 0) {
    caps.atomic_ =
        RDMADEV_TRY(query_capabilities<hw::AtomicCaps>(firmware, CapabilityType::atomic, current));
  }
  if (caps[Cap::roce] != 0) {
    caps.roce_ =
        RDMADEV_TRY(query_capabilities<hw::RoceCap>(firmware, CapabilityType::roce, current));
  }
  return caps;
}

bool Capabilities::is_ethernet() const {
  return general_.view().get<hw::PortType>(Cap::port_type) == hw::PortType::eth;
}

// As Linux's mlx5_get_qp_default_ts().
hw::TimestampFormat Capabilities::qp_timestamps() const {
  return (*this)[Cap::roce] != 0 ? any_timestamps((*this)[hw::RoceCap::qp_ts_format])
                                 : sq_timestamps();
}

hw::TimestampFormat Capabilities::sq_timestamps() const {
  return any_timestamps((*this)[Cap::sq_ts_format]);
}

hw::TimestampFormat Capabilities::rq_timestamps() const {
  return any_timestamps((*this)[Cap::rq_ts_format]);
}

uint32_t Capabilities::max_send_wqe() const {
  return std::min((*this)[Cap::max_wqe_sz_sq], hw::wqe_max_units * hw::wqe_unit_size);
}

uint32_t Capabilities::access_fixed_at_creation() const {
  const Capabilities& caps = *this;
  const bool keeps_ordering =
      caps[Cap::relaxed_ordering_write] > caps[Cap::relaxed_ordering_write_umr] ||
      caps[Cap::relaxed_ordering_read] > caps[Cap::relaxed_ordering_read_umr];
  return (caps[Cap::umr_modify_atomic_disabled] != 0 ? RDMADEV_ACCESS_REMOTE_ATOMIC : 0) |
         (keeps_ordering ? RDMADEV_ACCESS_RELAXED_ORDERING : 0);
}

uint64_t Capabilities::features() const {
  const Capabilities& caps = *this;
  constexpr uint32_t both_atomics = hw::atomic_ops_cmp_swap | hw::atomic_ops_fetch_add;
  const bool atomics = (caps[hw::AtomicCaps::atomic_operations] & both_atomics) == both_atomics &&
                       (caps[hw::AtomicCaps::atomic_size_qp] & hw::atomic_size_qp_8bytes) != 0 &&
                       caps[hw::AtomicCaps::atomic_req_8B_endianness_mode] != 0;
  const bool windows = caps[Cap::imaicl] != 0;
  const auto offer = [](bool condition, uint64_t feature) { return condition ? feature : 0; };
  return RDMADEV_CAP_SRQ | offer(caps[Cap::uc] != 0, RDMADEV_CAP_UC) |
         offer(caps[Cap::ud] != 0, RDMADEV_CAP_UD) | offer(caps[Cap::xrc] != 0, RDMADEV_CAP_XRC) |
         offer(atomics, RDMADEV_CAP_ATOMIC) |
         offer(caps[Cap::tag_matching] != 0 && issi_ != 0, RDMADEV_CAP_TAG_MATCHING) |
         offer(caps[Cap::umr_modify_entity_size_disabled] == 0, RDMADEV_CAP_FAST_REG) |
         offer(windows, RDMADEV_CAP_MW_TYPE_1 | RDMADEV_CAP_MW_TYPE_2) |
         offer(caps[Cap::cq_resize] != 0, RDMADEV_CAP_RESIZE_CQ);
}

void Capabilities::describe(rdmadev_info& info) const {
  const Capabilities& caps = *this;
  // The 16-byte units of a WQE that are left for data after its header segments.
  const auto data_units = [](uint32_t wqe_bytes, uint32_t header_units) {
    return std::max(wqe_bytes / hw::wqe_unit_size, header_units) - header_units;
  };
  const uint32_t receive_wqe = caps[Cap::max_wqe_sz_rq];
  const uint32_t inline_units = data_units(max_send_wqe(), hw::wqe_units_per_block);

  info.capabilities = features();
  // One element must be able to hold a whole message, and it cannot hold 2 GiB.
  info.max_msg_sz = power_of_two(caps[Cap::log_max_msg], 30);
  info.max_qp = power_of_two(caps[Cap::log_max_qp]);
  info.max_qp_wr = power_of_two(caps[Cap::log_max_qp_sz], log_max_queue_size);
  info.max_sge = std::min({data_units(max_read_wqe, 2), inline_units, data_units(receive_wqe, 0)});
  info.max_inline_data =
      inline_units == 0 ? 0 : inline_units * hw::wqe_unit_size - sizeof(hw::InlineSegment);
  info.max_qp_rd_atom = power_of_two(caps[Cap::log_max_ra_res_qp], 7);
  info.max_qp_init_rd_atom = power_of_two(caps[Cap::log_max_ra_req_qp], 7);
  info.max_pd = power_of_two(caps[Cap::log_max_pd]);
  info.max_srq = power_of_two(caps[Cap::log_max_srq]);
  info.ack_delay = caps[Cap::local_ca_ack_delay];
  info.max_cq = power_of_two(caps[Cap::log_max_cq]);
  info.max_cqe = power_of_two(caps[Cap::log_max_cq_sz], 23) - 1;
  info.max_mr = power_of_two(caps[Cap::log_max_mkey]);
  info.max_mr_size = UINT64_MAX;  // a key's length has 64 bits
  info.page_size_cap = ~uint64_t{power_of_two(caps[Cap::log_pg_sz]) - 1};
  info.max_mw = (info.capabilities & RDMADEV_CAP_MW_TYPE_1) != 0 ? info.max_mr : 0;
  // An address handle is only memory of the driver's.
  info.max_ah = (info.capabilities & RDMADEV_CAP_UD) != 0 ? UINT32_MAX : 0;
  info.max_res_rd_atom = info.max_qp_rd_atom * info.max_qp;
  info.max_srq_wr = power_of_two(caps[Cap::log_max_srq_sz], log_max_queue_size) - 1;
  info.max_srq_sge = data_units(receive_wqe, 1);
  if ((info.capabilities & RDMADEV_CAP_FAST_REG) != 0) {
    info.max_fast_reg_pages = power_of_two(caps[Cap::log_max_klm_list_size], 16);
    // Linux goes by the same bit for IBK_SG_GAPS_REG. A UMR counts its list's entries in 16 bits.
    if (caps[Cap::imaicl] != 0) {
      info.capabilities |= RDMADEV_CAP_INDIRECT_MR;
      info.max_mr_ranges = power_of_two(caps[Cap::log_max_klm_list_size], 15);
    }
  }
  if ((info.capabilities & RDMADEV_CAP_TAG_MATCHING) != 0) {
    info.max_tags = power_of_two(caps[Cap::log_tag_matching_list_sz], 16) - 1;
    info.max_tag_ops = info.max_qp_wr;
  }
}

}  // namespace rdmadev::mlx5
