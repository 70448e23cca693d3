#include "pmd/qedr/emu/rings.hpp"

namespace rdmadev::qedr::emu {

Result<PagedRing> PagedRing::create(generic::Dma& dma, uint64_t pbl, uint32_t pages,
                                    DmaDirection direction) {
  if (pages == 0) {
    return fail(EINVAL, "a ring has no pages");
  }
  PagedRing ring{dma, pbl, pages * hw::ring_page_size, direction};
  for (uint32_t page = 0; page < pages; ++page) {
    if (!ring.turn_to(page)) {
      return fail(EFAULT, "entry {} of the PBL at {:#x} is not the address of a 4 KiB page", page,
                  pbl);
    }
  }
  return ring;
}

bool PagedRing::turn_to(uint32_t page) {
  const uint64_t start = dma_->load<uint64_t>(Iova{pbl_ + sizeof(uint64_t) * page}).value_or(1);
  const auto memory = start % hw::ring_page_size == 0
                          ? dma_->span(Iova{start}, hw::ring_page_size, direction_)
                          : std::span<std::byte>{};
  if (memory.size() != hw::ring_page_size) {
    return false;
  }
  page_ = page;
  epoch_ = dma_->epoch();
  memory_ = memory.data();
  return true;
}

void EventRing::raise(hw::AsyncEvent event, uint64_t subject) {
  using hw::EventRingEntry;
  Record<EventRingEntry> entry;
  entry.view()
      .set(EventRingEntry::protocol_id, hw::Protocol::roce)
      .set(EventRingEntry::opcode, event)
      .set(EventRingEntry::async, true)
      .set(EventRingEntry::data, subject);
  post(entry);
}

}  // namespace rdmadev::qedr::emu
