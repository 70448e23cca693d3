#include "pmd/mlx4/driver/uars.hpp"

#include "lib/rdmadev/blueflame.hpp"
#include "pmd/mlx4/driver/queue_pair.hpp"

namespace rdmadev::mlx4 {
namespace {

void post_test_nop(rdmadev_qp& qp, TestNop kind) {
  SendQueue& queue = static_cast<QueuePair&>(qp).send;
  const hw::ControlSegment control{
      .owner_opcode = to_underlying(hw::WqeOpcode::nop),
      .fence_size = 1,
      .srcrb_flags = kind == TestNop::signalled ? hw::control::cq_update : 0};
  const SendCursor start = queue.cursor;
  *start.slot = {.wr_id = to_underlying(kind)};
  queue.open(start, control, 0);
  queue.close(queue.cursor, control);
  std::array<hw::ControlSegment, hw::wqe_block_size / sizeof control> copy{start.control()};
  copy[0].srcrb_flags = hw::control::cq_update;
  queue.doorbell.ring(reinterpret_cast<const std::byte*>(copy.data()), start.head);
}

}  // namespace

// The driver numbers the UARs, so a page costs no command.
Result<> Uars::start(rdmadev_info& info) {
  Device& device = adapter_.device;
  const Capabilities& caps = adapter_.caps;
  const uint64_t bar_size = device.function().bar_size(hw::doorbell_bar);
  const uint64_t uar_count = std::min(bar_size, caps.uar_area_size()) / hw::uar_page_size;
  for (uint32_t uar = adapter_.uar + 1;
       uar < uar_count && pages_.pages().size() < DoorbellPages::most_pages; ++uar) {
    pages_.add(uar);
  }
  const bool has_blueflame =
      caps[Capabilities::Fields::bf] != 0 && bar_size >= 2 * caps.uar_area_size();
  const BlueFlameArea area{
      .bar = hw::doorbell_bar,
      .start = caps.uar_area_size(),
      .wqe_bytes = has_blueflame ? caps.count(Capabilities::Fields::log_bf_reg_sz) / 2 : 0};
  // Linux has no such test for this family. A card that fails it only loses BlueFlame.
  uses_blueflame_ = true;  // for the test's QP
  uses_blueflame_ = start_blueflame(device, area, info, post_test_nop);
  return device.check_running();
}

uint32_t Uars::uar_of(const DoorbellPages::Lease& page) const {
  return page ? page->uar : adapter_.uar;
}

Doorbell Uars::doorbell_for(const DoorbellPages::Lease& page, uint32_t qpn) const {
  Doorbell doorbell{adapter_.device.function(), uar_of(page), qpn};
  if (uses_blueflame_ && DoorbellPages::owns_blueflame(page)) {
    doorbell.use_blueflame(adapter_.caps.uar_area_size() + uint64_t{page->uar} * hw::uar_page_size,
                           adapter_.caps.count(Capabilities::Fields::log_bf_reg_sz));
  }
  return doorbell;
}

}  // namespace rdmadev::mlx4
