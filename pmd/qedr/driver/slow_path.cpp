#include "pmd/qedr/driver/slow_path.hpp"

#include "lib/base/log.hpp"
#include "lib/rdmadev/jobs.hpp"

namespace rdmadev::qedr {
namespace {

// Room for the events of every QP's two halves being destroyed.
constexpr uint32_t event_count = 32768;
// A ramrod's page has its input at the start, and its output at the end.
constexpr uint32_t output_room = 64;
constexpr uint32_t output_offset = dma_page_size - output_room;
static_assert(hw::FuncInit::size_bytes <= output_offset);

bool gives_output(const Ramrod& ramrod) {
  return ramrod.protocol == hw::Protocol::roce && ramrod.data.empty();
}

}  // namespace

struct SlowPath::Sequence {
  const Ramrod& current() const { return ramrods[done]; }

  Ramrods ramrods;
  size_t done = 0;
  bool queued = false;
  std::optional<Deadline> ready_by;  // while the next ramrod is not ready to be posted
  std::optional<Error> failure;
};

class SlowPath::SequenceJob final : public Job {
 public:
  SequenceJob(SlowPath& path, Ramrods ramrods)
      : path_(path), sequence_(reserve::make_shared<Sequence>(Sequence{std::move(ramrods)})) {}

  std::optional<Result<>> poll() override {
    Sequence& sequence = *sequence_;
    const Registers& registers = path_.registers_;
    if (sequence.done == sequence.ramrods.size()) {
      return Result<>{};
    }
    if (const auto& failure = sequence.failure ? sequence.failure : registers.device.failure()) {
      return tl::unexpected(*failure);
    }
    if (sequence.queued) {
      return std::nullopt;
    }
    if (const Ramrod& next = sequence.current(); next.ready && !next.ready()) {
      if (!sequence.ready_by) {
        sequence.ready_by.emplace(registers.timeout);
      }
      return sequence.ready_by->has_passed() && !path_.has_event()
                 ? std::optional{registers.give_up(fmt::format("get ready for {}", next.name()))}
                 : std::nullopt;
    }
    path_.waiting_.push_back(sequence_);
    sequence.queued = true;
    sequence.ready_by.reset();
    path_.post_waiting();
    return std::nullopt;
  }

 private:
  SlowPath& path_;
  std::shared_ptr<Sequence> sequence_;
};

SlowPath::SlowPath(Registers& registers, DoorbellBar& doorbells)
    : registers_(registers),
      doorbell_(doorbells, connection::slow_path * DoorbellBar::connection_stride) {}

Result<> SlowPath::allocate(const Board& board, const Contexts& contexts, StatusIndex produced) {
  using hw::CoreContext;
  DmaMemory& memory = registers_.device.memory();
  board_ = &board;
  produced_ = produced;
  ring_ = RDMADEV_TRY(memory.allocate(ring_page.bytes(), "the slow-path queue"));
  data_ = RDMADEV_TRY(memory.allocate(window * dma_page_size, "the slow-path queue"));
  events_ = RDMADEV_TRY(QueueMemory::allocate(memory, event_count * hw::EventRingEntry::size_bytes,
                                              "the event ring"));
  consolidation_ = RDMADEV_TRY(QueueMemory::allocate(memory, ring_page.bytes(), "the firmware"));
  View<CoreContext>{contexts.context_of(connection::slow_path).data()}
      .set(CoreContext::spq_base_addr, ring_.iova())
      .set(CoreContext::dq_cf_active, true)
      .set(CoreContext::dq_cf_en, true)
      .set(CoreContext::consolid_prod_cf_en, true)
      .set(CoreContext::physical_q0, number_of(PhysicalQueue::loopback, board));
  return {};
}

// As Linux's qed_sp_pf_start().
Result<> SlowPath::start_function() {
  using hw::PfStart;
  constexpr uint32_t classified_by_mac = 2;
  constexpr uint32_t logs_as_under_linux = 0xf;
  Record<PfStart> start;
  const auto view = start.view()
                        .set(PfStart::event_ring_pbl_addr, events_.page_list())
                        .set(PfStart::event_ring_num_pages, events_.pages())
                        .set(PfStart::event_ring_sb_id, produced_.block)
                        .set(PfStart::event_ring_sb_index, produced_.index)
                        .set(PfStart::consolid_q_pbl_base_addr, consolidation_.page_list())
                        .set(PfStart::consolid_q_num_pages, consolidation_.pages())
                        .set(PfStart::personality, hw::Personality::rdma_and_eth)
                        .set(PfStart::log_type_mask, logs_as_under_linux)
                        .set(PfStart::mf_mode, classified_by_mac)
                        .set(PfStart::pri_map_valid, true);
  store(view.at(PfStart::major_ver_arr).data(), hw::eth_hsi_ver_major);
  store(view.at(PfStart::minor_ver_arr).data(), hw::eth_hsi_ver_minor);
  store(view.at(PfStart::inner_to_outer_pri_map).data(),
        std::array<uint8_t, 8>{0, 1, 2, 3, 4, 5, 6, 7});
  publish_consumed();
  return execute({hw::CommonRamrod::pf_start, connection::slow_path, start});
}

std::unique_ptr<Job> SlowPath::start(Ramrods ramrods) {
  auto job = std::make_unique<SequenceJob>(*this, std::move(ramrods));
  (void)job->poll();
  return job;
}

std::unique_ptr<Job> SlowPath::start_release(Ramrods ramrods) {
  return followed_by(start(std::move(ramrods)), [this](Result<> result) {
    return unless_stopped(registers_.device, std::move(result)).map(finished_job);
  });
}

Result<> SlowPath::execute(Ramrods ramrods) {
  SequenceJob job{*this, std::move(ramrods)};
  return registers_.device.run(job);
}

// Ramrods complete in any order, but the ring's elements are used again in turn.
void SlowPath::post_waiting() {
  for (; !waiting_.empty() && !in_flight_[posted_ % window].sequence; waiting_.pop_front()) {
    post(std::move(waiting_.front()));
  }
}

void SlowPath::post(std::shared_ptr<Sequence> sequence) {
  using hw::SlowPathElement;
  const Ramrod& ramrod = sequence->current();
  const uint16_t echo = posted_++;
  const Iova address = data_.iova(page_of(echo) - data_.data());
  std::memset(page_of(echo), 0, dma_page_size);
  std::ranges::copy(ramrod.data, page_of(echo));
  if (gives_output(ramrod)) {
    View<hw::OutputAddress>{page_of(echo)}.set(hw::OutputAddress::output_params_addr,
                                               address + output_offset);
  }
  View<SlowPathElement>{ring_.data() + echo * SlowPathElement::size_bytes % ring_.size()}
      .set(SlowPathElement::cid, board_->qualified(ramrod.connection))
      .set(SlowPathElement::cmd_id, ramrod.command)
      .set(SlowPathElement::protocol_id, ramrod.protocol)
      .set(SlowPathElement::echo, echo)
      .set(SlowPathElement::data_ptr, address);
  in_flight_[echo % window] = {std::move(sequence), echo, Deadline{registers_.timeout}};
  doorbell_.ring(producer_word(hw::DbAggCmd::max, posted_));
}

void SlowPath::complete(ConstView<hw::EventRingEntry> event) {
  const auto echo = event.get<uint16_t>(hw::EventRingEntry::echo);
  Posted& posted = in_flight_[echo % window];
  if (!posted.sequence || posted.echo != echo) {
    registers_.device.fail(
        {EIO, "the firmware answered a ramrod that was never posted: reopen the device"});
    return;
  }
  const std::shared_ptr<Sequence> sequence = std::move(posted.sequence);
  const Ramrod& ramrod = sequence->current();
  const auto code = event.get<hw::RdmaReturn>(hw::EventRingEntry::fw_return_code);
  const bool rdma = ramrod.protocol == hw::Protocol::roce;
  const std::string_view status = rdma || code == hw::RdmaReturn::ok ? name_of(code) : "error";
  log_if_enabled(LogLevel::debug, [&] {
    return fmt::format("{}: {} cid={:#x}{} -> {}", registers_.function().name(), ramrod.name(),
                       ramrod.connection,
                       ramrod.decode != nullptr ? ramrod.decode(ramrod.data.data()) : "", status);
  });
  if (code != hw::RdmaReturn::ok) {
    sequence->failure =
        catch_bad_alloc([&]() -> Result<> {
          return fail(rdma && code == hw::RdmaReturn::nig_drain_req ? drain_first : EIO,
                      "{} failed: status {} ({:#x})", ramrod.name(), status, to_underlying(code));
        }).error();
    return;
  }
  if (ramrod.on_success) {
    ramrod.on_success(load<Ramrod::Output>(page_of(echo) + output_offset));
  }
  ++sequence->done;
  sequence->queued = false;
}

void SlowPath::publish_consumed() {
  rte_io_rmb();
  registers_.function().write16(hw::register_bar, Registers::global(hw::eq_consumer(board_->pf)),
                                consumed_);
}

void SlowPath::attend() {
  using hw::EventRingEntry;
  constexpr unsigned events_per_step = 64;
  Device& device = registers_.device;
  // An answer that came in time counts, however late this thread looks.
  const Time now = Clock::now();
  unsigned taken = 0;
  for (; taken < events_per_step && !device.has_failed() && has_event(); ++taken) {
    rte_io_rmb();
    const Record<EventRingEntry> entry{ConstView<EventRingEntry>{
        events_.data() + consumed_++ % event_count * EventRingEntry::size_bytes}};
    const auto event = entry.view();
    if (!event.get<bool>(EventRingEntry::async)) {
      complete(event);
    } else if (event.get<hw::Protocol>(EventRingEntry::protocol_id) == hw::Protocol::roce) {
      listener(event.get<hw::AsyncEvent>(EventRingEntry::opcode), event.get(EventRingEntry::data));
    } else {
      log(LogLevel::warning, "{}: the firmware reports{}", device.function().name(),
          describe(event));
    }
  }
  if (device.has_failed()) {
    return;
  }
  if (taken != 0) {
    publish_consumed();
    post_waiting();
  }
  for (Posted& posted : in_flight_) {
    if (posted.sequence && posted.deadline.has_passed(now) && taken < events_per_step) {
      (void)registers_.give_up(fmt::format("answer {}", posted.sequence->current().name()));
    }
  }
}

}  // namespace rdmadev::qedr
