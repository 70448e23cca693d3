#include "pmd/mlx4/driver/capabilities.hpp"

#include "pmd/mlx4/driver/profile.hpp"
#include "pmd/mlx4/driver/send_queue.hpp"
#include "pmd/mlx4/hw/mpt.hpp"

namespace rdmadev::mlx4 {

using Cap = hw::QueryDevCapOut;

uint32_t Capabilities::max_send_wqe() const {
  return align_down(std::min((*this)[Cap::max_desc_sz_sq], hw::wqe_max_units * hw::wqe_unit_size),
                    hw::wqe_unit_size);
}

uint64_t Capabilities::features() const {
  namespace flag = hw::dev_cap;
  namespace bmme = hw::bmme;
  constexpr uint32_t invalidation = bmme::local_inv | bmme::remote_inv;
  uint64_t features = RDMADEV_CAP_RESIZE_CQ;
  for (const auto& [present, feature] : std::initializer_list<std::pair<bool, uint64_t>>{
           {has(flag::uc), RDMADEV_CAP_UC},
           {has(flag::ud), RDMADEV_CAP_UD},
           {has(flag::xrc | flag::srq), RDMADEV_CAP_XRC},
           {has(flag::srq), RDMADEV_CAP_SRQ},
           {has(flag::atomic), RDMADEV_CAP_ATOMIC | RDMADEV_CAP_MASKED_ATOMIC},
           {has(flag::mem_window), RDMADEV_CAP_MW_TYPE_1},
           {has_extension(bmme::type_2_win | invalidation), RDMADEV_CAP_MW_TYPE_2},
           {has_extension(bmme::fast_reg_wr | invalidation), RDMADEV_CAP_FAST_REG}}) {
    features |= present ? feature : 0;
  }
  return features;
}

void Capabilities::describe(rdmadev_info& info) const {
  const Capabilities& caps = *this;
  const uint32_t receive_sge =
      std::bit_floor(std::min(caps[Cap::max_sg_rq], caps[Cap::max_desc_sz_rq] / hw::wqe_unit_size));
  info.capabilities = features();
  // One element must be able to hold a whole message, and it cannot hold 2 GiB.
  info.max_msg_sz = std::min(count(Cap::log_max_msg_sz), 1U << 30);
  info.max_qp_wr =
      max_queue_size(Cap::log_max_qp_sz) - hw::send_headroom(log2_floor(hw::wqe_block_size));
  info.max_sge =
      std::min({(hw::read_wqe_max_size - header_bytes(RDMADEV_QPT_RC)) / hw::wqe_unit_size,
                (max_send_wqe() - header_bytes(RDMADEV_QPT_UD)) / hw::wqe_unit_size,
                caps[Cap::max_sg_sq], receive_sge});
  info.max_inline_data = inline_room(header_bytes(RDMADEV_QPT_UD), max_send_wqe());
  info.max_qp_rd_atom = std::min(count(Cap::log_max_res_qp), 1U << Profile::log_reads_per_qp);
  info.max_qp_init_rd_atom = std::min(count(Cap::log_max_req_qp), 128U);
  info.ack_delay = caps[Cap::ack_delay];
  info.max_cqe = std::min(count(Cap::log_max_cq_sz), 1U << 22) - 1;
  info.max_srq_wr = max_queue_size(Cap::log_max_srq_sz) - 1;
  info.max_srq_sge = receive_sge - 1;
  info.max_fast_reg_pages =
      (info.capabilities & RDMADEV_CAP_FAST_REG) != 0 ? hw::fast_reg_max_pages : 0;
}

}  // namespace rdmadev::mlx4
