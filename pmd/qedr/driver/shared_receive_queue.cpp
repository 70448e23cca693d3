#include "pmd/qedr/driver/shared_receive_queue.hpp"

#include "lib/rdmadev/jobs.hpp"

namespace rdmadev::qedr {

uint64_t SharedReceiveQueue::buffer_size(const rdmadev_srq_attr& attr) {
  return ElementRing::bytes_for(attr.max_wr, 1 + std::max(attr.max_sge, 1U));
}

template <class Layout>
Record<Layout> SharedReceiveQueue::naming_it() const {
  Record<Layout> record;
  record.view()
      .set(Layout::srq_idx, *number_)
      .set(Layout::opaque_fid, adapter_.board.opaque_function);
  return record;
}

Result<std::unique_ptr<rdmadev_srq>> SharedReceiveQueue::create(Adapter& adapter, rdmadev_pd& pd,
                                                                const rdmadev_srq_attr& attr) {
  using hw::CreateSrq;
  DmaMemory& memory = adapter.device.memory();
  const std::span buffer{static_cast<std::byte*>(attr.buffer),
                         attr.buffer != nullptr ? buffer_size(attr) : 0};
  if (reinterpret_cast<uintptr_t>(buffer.data()) % ring_page.bytes() != 0) {
    return fail(EINVAL, "this card needs a buffer that starts on a 4 KiB page");
  }
  auto queue =
      std::make_unique<SharedReceiveQueue>(adapter, RDMADEV_TRY(adapter.srq_numbers.take()));
  RDMADEV_TRY(adapter.contexts.provide_srq(queue->number()));
  queue->memory_ = RDMADEV_TRY(
      buffer.empty() ? QueueMemory::allocate(memory, buffer_size(attr), "a shared receive queue")
                     : QueueMemory::borrow(memory, buffer));
  queue->list.elements.lay_over(queue->memory_);
  queue->list.producers = RDMADEV_TRY(adapter.lines.take());
  queue->attr = attr;
  queue->list.capacity = attr.max_wr;
  queue->list.max_elements = queue->attr.max_sge = std::max(attr.max_sge, 1U);
  queue->post_recv.set(post_to_shared_queue<SharedReceiveQueue>);

  Record<CreateSrq> create = queue->naming_it<CreateSrq>();
  create.view()
      .set(CreateSrq::pd_id, number_of(pd))
      .set(CreateSrq::pbl_base_addr, queue->memory_.page_list())
      .set(CreateSrq::pages_in_srq_pbl, queue->memory_.pages())
      .set(CreateSrq::page_size, ring_page.bytes())
      .set(CreateSrq::producers_addr, DmaLinePool::iova_of(queue->list.producers));
  RDMADEV_TRY(adapter.slow_path.execute({hw::RdmaRamrod::create_srq, 0, create}));
  adapter.srqs.set(queue->number(), queue.get());
  return queue;
}

Result<std::unique_ptr<Job>> SharedReceiveQueue::start_destroy() {
  const Ramrod ramrod{hw::RdmaRamrod::destroy_srq, 0, naming_it<hw::DestroySrq>()};
  return on_success(adapter_.slow_path.start_release({ramrod}),
                    [this] { adapter_.srqs.set(number(), nullptr); });
}

// The event may come before the answer.
Result<> SharedReceiveQueue::arm(uint32_t limit) {
  Record<hw::ModifySrq> modify = naming_it<hw::ModifySrq>();
  modify.view().set(hw::ModifySrq::wqe_limit, limit);
  const uint32_t before = std::exchange(limit_, limit);
  Result<> armed = adapter_.slow_path.execute({hw::RdmaRamrod::modify_srq, 0, modify});
  limit_ = armed ? limit_ : before;
  return armed;
}

void SharedReceiveQueue::on_limit_reached() {
  limit_ = 0;
  device.report(RDMADEV_EVENT_SRQ_LIMIT_REACHED, *this);
}

Result<rdmadev_srq_info> SharedReceiveQueue::query() {
  device.attend();
  return rdmadev_srq_info{
      .srq_num = number(), .max_wr = attr.max_wr, .max_sge = attr.max_sge, .srq_limit = limit_};
}

}  // namespace rdmadev::qedr
