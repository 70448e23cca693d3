#include "pmd/mlx4/emu/translation.hpp"

namespace rdmadev::mlx4::emu {
namespace {

// How much of a queue one translation may cover.
constexpr uint64_t queue_window_size = 64 << 10;

}  // namespace

Result<PageList> PageList::hold(const Profile& profile, const Icm& icm, Icm::Lease& lease,
                                uint64_t mtt_offset, uint64_t entries, unsigned page_shift) {
  const IcmTable& table = profile.mtt;
  if (mtt_offset % table.entry_size != 0) {
    return refuse(CommandStatus::bad_param, "the MTT offset {:#x} is misaligned", mtt_offset);
  }
  if (page_shift < hw::icm_page_shift || page_shift > max_page_shift) {
    return refuse(CommandStatus::bad_param, "a page cannot have 2^{} bytes", page_shift);
  }
  const uint64_t first = mtt_offset / table.entry_size;
  RDMADEV_TRY(table.check_index(first));
  RDMADEV_TRY(check_limit("the count of MTT entries", entries, table.count - first));
  RDMADEV_TRY(icm.hold(lease, table.address(first), entries * table.entry_size, table.name));
  return PageList{table.address(first), page_shift};
}

Result<QueueBuffer> QueueBuffer::create(const Profile& profile, Icm& icm, uint64_t mtt_offset,
                                        unsigned page_shift, uint64_t size,
                                        DmaDirection direction) {
  RDMADEV_TRY(check_limit("the log of the page size", page_shift, max_page_shift));
  QueueBuffer buffer;
  buffer.icm_ = &icm;
  buffer.size_ = size;
  buffer.direction_ = direction;
  const uint64_t pages = divide_up(size, uint64_t{1} << page_shift);
  buffer.pages_ =
      RDMADEV_TRY(PageList::hold(profile, icm, buffer.lease_, mtt_offset, pages, page_shift));
  for (uint64_t page = 0; page < pages; ++page) {
    if (buffer.at(page << page_shift) == nullptr) {
      return refuse(CommandStatus::bad_param,
                    "the MTT entry of the queue's page {} lacks the present bit, is not aligned to "
                    "the page size, or leads to no memory",
                    page);
    }
  }
  return buffer;
}

std::byte* QueueBuffer::translate(uint64_t offset) {
  epoch_ = icm_->epoch();
  window_ = {};
  // Starting further back lets a small ring, which wraps often, stay in one window.
  for (const uint64_t reach : {queue_window_size, hw::icm_page_size}) {
    window_start_ = align_down(offset, reach);
    if (offset < size_) {
      window_ =
          pages_.map(*icm_, window_start_, std::min(reach, size_ - window_start_), direction_);
    }
    if (offset - window_start_ < window_.size()) {
      return window_.data() + (offset - window_start_);
    }
  }
  return nullptr;
}

Result<> ProducerRing::claim_from(uint32_t first) {
  for (uint32_t index = first; index != first + size(); ++index) {
    std::byte* const slot = slot_of(index);
    if (slot == nullptr) {
      return refuse(CommandStatus::internal_err, "the queue cannot be written");
    }
    slot[entry_size - 1] = owner_of(index + size());
  }
  return {};
}

}  // namespace rdmadev::mlx4::emu
