#include "pmd/mlx5/driver/umr_queue.hpp"

#include "lib/rdmadev/completion_job.hpp"
#include "pmd/mlx5/driver/completion_queue.hpp"
#include "pmd/mlx5/driver/memory_keys.hpp"
#include "pmd/mlx5/driver/queue_pair.hpp"

namespace rdmadev::mlx5 {
namespace {

// A list of one block travels in the WQE, which saves the card a read.
constexpr size_t max_inline_pages = hw::umr_list_padding / sizeof(Be64);

}  // namespace

UmrQueue::UmrQueue(Adapter& adapter) : adapter_(adapter) {}
UmrQueue::~UmrQueue() = default;

Result<> UmrQueue::open() {
  if (list_.size() == 0) {
    list_ = RDMADEV_TRY(
        adapter_.device.memory().allocate_table(max_pages * sizeof(Be64), "a page list"));
  }
  if (!pd_) {
    pd_ = RDMADEV_TRY(ProtectionDomain::create(adapter_));
  }
  if (!cq_) {
    // The card reads the consumer's counter whenever the CQ seems full.
    constexpr uint32_t entries = 128;
    cq_ = RDMADEV_TRY(CompletionQueue::create(adapter_, entries));
  }
  if (!qp_) {
    qp_ = RDMADEV_TRY(QueuePair::create(adapter_, *pd_,
                                        {.qp_type = umr_qp,
                                         .send_cq = cq_.get(),
                                         .recv_cq = cq_.get(),
                                         .cap = {.max_send_wr = 1},
                                         .flags = RDMADEV_QP_CREATE_MEMORY_OPS}));
  }
  return qp_->connect_to_itself();
}

bool UmrQueue::is_open() const { return qp_ && qp_->state == RDMADEV_QPS_RTS; }

Result<> UmrQueue::close() {
  RDMADEV_TRY(destroy_part(qp_));
  RDMADEV_TRY(destroy_part(cq_));
  return destroy_part(pd_);
}

uint32_t UmrQueue::domain() const { return pd_->number(); }

Result<> UmrQueue::run(const KeyChange& change) {
  RDMADEV_TRY(adapter_.device.check_running());
  const uint32_t list_key =
      change.pages.size() > max_inline_pages ? RDMADEV_TRY(pd_->list_key()) : 0;
  size_t done = 0;
  do {
    post(change, done, list_key);
    CompletionJob job{*cq_};
    if (Result<> ran = adapter_.firmware.wait(job); !ran) {
      adapter_.firmware.fail(ran.error());
      return ran;
    }
    done += max_pages;
  } while (done < change.pages.size());
  return {};
}

// Linux's mlx5r_umr_update_mr_pas() posts the same, but always points at the list.
void UmrQueue::post(const KeyChange& change, size_t first_page, uint32_t list_key) {
  const auto pages =
      change.pages.subspan(first_page, std::min(max_pages, change.pages.size() - first_page));
  const uint32_t list_bytes = align_up(pages.size() * sizeof(Be64), hw::umr_list_padding);
  const uint64_t offset = first_page * sizeof(Be64) / hw::octword_size;
  const bool is_inline = pages.size() <= max_inline_pages;

  SendQueue& queue = qp_->send;
  WqeWriter wqe = queue.next_wqe();
  wqe.add(hw::UmrControlSegment{
      .flags = static_cast<uint8_t>(change.checks | (is_inline ? hw::umr_flag::inline_list : 0) |
                                    (offset != 0 ? hw::umr_flag::translation_offset : 0)),
      .xlt_octowords = static_cast<uint16_t>(list_bytes / hw::octword_size),
      .xlt_offset = static_cast<uint16_t>(offset),
      .mkey_mask = change.fields,
      .xlt_offset_47_16 = static_cast<uint32_t>(offset >> 16)});
  std::ranges::copy(change.context.view().bytes(), wqe.reserve(hw::Mkc::size_bytes));

  std::byte* const list = is_inline ? wqe.reserve(list_bytes) : list_.data();
  std::memset(list, 0, list_bytes);
  for (size_t index = 0; index < pages.size(); ++index) {
    store(list + index * sizeof(Be64), mtt_entry(pages[index]));
  }
  if (!is_inline) {
    wqe.add(hw::DataSegment{list_bytes, list_key, to_underlying(list_.iova())});
  }
  queue.commit(wqe, hw::WqeOpcode::umr, hw::control::cq_update | hw::control::small_fence,
               change.key, 0, RDMADEV_WC_REG_MR);
  queue.ring_doorbell();
}

}  // namespace rdmadev::mlx5
