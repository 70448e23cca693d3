#include "pmd/mlx5/driver/uars.hpp"

#include "lib/base/host_page.hpp"
#include "lib/rdmadev/blueflame.hpp"
#include "pmd/mlx5/driver/queue_pair.hpp"

namespace rdmadev::mlx5 {
namespace {

// As many as libmlx5 has registers. The first so many QPs need no command for their page.
constexpr uint32_t pages_at_start = 16;

uint32_t register_size(const Capabilities& caps) {
  return 1U << caps[hw::CmdHcaCap::log_bf_reg_size];
}

void post_test_nop(rdmadev_qp& qp, TestNop kind) {
  SendQueue& queue = static_cast<QueuePair&>(qp).send;
  queue.commit(queue.next_wqe(), hw::WqeOpcode::nop,
               kind == TestNop::signalled ? hw::control::cq_update : 0, 0, to_underlying(kind), 0);
  queue.update_doorbell_record();
  std::array<hw::ControlSegment, hw::wqe_units_per_block> copy{
      load<hw::ControlSegment>(queue.last_wqe)};
  copy[0].fm_ce_se = hw::control::cq_update;
  queue.doorbell.ring(reinterpret_cast<const std::byte*>(copy.data()));
}

}  // namespace

Result<> Uars::start(rdmadev_info& info) {
  Device& device = adapter_.device;
  // Where a doorbell is a call and not a store, one page is as good as another.
  can_grow_ = device.function().bar_mapping(0) != nullptr;
  while (can_grow_ && pages_.pages().size() < pages_at_start) {
    add_page();
  }
  const BlueFlameArea area{
      .bar = 0,
      .start = end_of_uncached_part(),
      .wqe_bytes = adapter_.caps[hw::CmdHcaCap::bf] != 0 ? register_size(adapter_.caps) / 2 : 0};
  is_combined_ = true;  // for the test's QP
  is_combined_ = start_blueflame(device, area, info, post_test_nop);
  return device.check_running();
}

// The shared UAR is never write-combined, and a host page has one memory type. The firmware gives
// out the lowest free UAR, so the others follow that one.
uint64_t Uars::end_of_uncached_part() const {
  const uint64_t shared_end = (uint64_t{adapter_.lifecycle.uar()} + 1) * hw::uar_page_size;
  return std::min(host_page().round_up(shared_end), adapter_.device.function().bar_size(0));
}

Result<> Uars::stop() {
  for (const DoorbellPages::Page& page : pages_.pages()) {
    RDMADEV_TRY(adapter_.lifecycle.free_uar(page.uar));
  }
  for (const uint32_t uar : passed_over_) {
    RDMADEV_TRY(adapter_.lifecycle.free_uar(uar));
  }
  return {};
}

// A virtual function may have few UARs. QPs then share those that there are.
void Uars::add_page() {
  const Result<uint32_t> uar = adapter_.lifecycle.allocate_uar();
  if (uar && uint64_t{*uar} * hw::uar_page_size < end_of_uncached_part()) {
    passed_over_.push_back(*uar);
  } else if (uar) {
    pages_.add(*uar);
  }
  can_grow_ = uar && pages_.pages().size() < DoorbellPages::most_pages;
}

Uars::Place Uars::take() {
  if (can_grow_ && !pages_.has_unused_page()) {
    add_page();
  }
  DoorbellPages::Lease page = pages_.take();
  if (!page) {
    return shared();
  }
  // A page's first register is its owner's, and the second is for all others.
  using enum Doorbell::Mode;
  const bool is_owner = DoorbellPages::owns_blueflame(page);
  const Doorbell::Mode mode = !is_combined_ ? plain : is_owner ? blueflame : combined;
  return {page->uar, doorbell_at(page->uar, is_owner ? 0 : 1, mode), std::move(page)};
}

Uars::Place Uars::shared(uint32_t register_index) const {
  const uint32_t uar = adapter_.lifecycle.uar();
  return {uar, doorbell_at(uar, register_index, Doorbell::Mode::plain)};
}

Doorbell Uars::doorbell_at(uint32_t uar, uint32_t register_index, Doorbell::Mode mode) const {
  const uint64_t size = register_size(adapter_.caps);
  return {adapter_.device.function(),
          uint64_t{uar} * hw::uar_page_size + hw::uar_send_doorbell + register_index * size,
          static_cast<uint32_t>(size), mode};
}

}  // namespace rdmadev::mlx5
