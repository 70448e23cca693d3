#include "pmd/qedr/driver/adapter.hpp"

#include "pmd/qedr/driver/completion_queue.hpp"

namespace rdmadev::qedr {
namespace {

constexpr uint32_t notification_count = Adapter::cq_count + 1;
// Of the parser's light-L2 Ethertypes.
constexpr uint32_t roce_v1_ethertype = 1;

}  // namespace

// As Linux's qed_rdma_setup(), with qed_roce_init_hw().
Result<> Adapter::start_rdma() {
  using hw::CnqParams;
  using hw::FuncInit;
  // Task 0 is the key that names device addresses.
  tasks = {"regions", 1, contexts.task_count()};
  RDMADEV_TRY(contexts.provide_task(0));
  notifications_ = RDMADEV_TRY(QueueMemory::allocate(
      device.memory(), notification_count * sizeof(uint64_t), "the notification queue"));
  registers.write(hw::reg::prs_roce_dest_qp_max_pf, 0);
  registers.write(hw::reg::prs_light_l2_ethertype_en,
                  registers.read(hw::reg::prs_light_l2_ethertype_en) | roce_v1_ethertype);

  Record<FuncInit> init;
  init.view()
      .set(FuncInit::cnq_start_offset, board.notification_queues.first)
      .set(FuncInit::num_cnqs, 1)
      .set(FuncInit::first_reg_srq_id, Contexts::first_srq)
      .set(FuncInit::reg_srq_base_addr, Contexts::page_size)
      .at(FuncInit::cnq_params)
      .set(CnqParams::sb_num, status_blocks.notifications().block)
      .set(CnqParams::sb_index, status_blocks.notifications().index)
      .set(CnqParams::pbl_base_addr, notifications_.page_list())
      .set(CnqParams::num_pbl_pages, notifications_.pages())
      .set(CnqParams::queue_zone_num, board.ethernet_queues.first);
  RDMADEV_TRY(slow_path.execute({hw::RdmaRamrod::func_init, 0, init}));
  rdma_started_ = true;
  // The parser knows no packet as RoCE, not even QP1's, until a connection has a page.
  return contexts.provide_connection(0);
}

// As Linux's qed_rdma_stop().
Result<> Adapter::stop_rdma() {
  if (!std::exchange(rdma_started_, false)) {
    return {};
  }
  registers.write(hw::reg::prs_search_roce, 0);
  registers.write(hw::reg::prs_roce_dest_qp_max_pf, 0);
  registers.write(hw::reg::prs_light_l2_ethertype_en,
                  registers.read(hw::reg::prs_light_l2_ethertype_en) & ~roce_v1_ethertype);
  Record<hw::FuncClose> close;
  close.view()
      .set(hw::FuncClose::cnq_start_offset, board.notification_queues.first)
      .set(hw::FuncClose::num_cnqs, 1);
  Ramrod ramrod{hw::RdmaRamrod::func_close, 0, close};
  ramrod.ready = [this] { return retiring.none(); };
  return slow_path.execute(std::move(ramrod));
}

void Adapter::take_notifications() {
  constexpr unsigned notifications_per_step = 64;
  unsigned taken = 0;
  for (; taken < notifications_per_step && has_notification(); ++taken) {
    rte_io_rmb();
    const auto handle =
        load<uint64_t>(notifications_.data() + notified_++ % notification_count * sizeof(uint64_t));
    if (CompletionQueue* const cq = cqs.find(handle)) {
      cq->on_notification();
    }
  }
  if (taken != 0) {
    rte_io_rmb();
    device.function().write16(hw::register_bar,
                              Registers::global(hw::cnq_consumer(board.ethernet_queues.first)),
                              notified_);
  }
}

}  // namespace rdmadev::qedr
