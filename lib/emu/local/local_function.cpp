#include "lib/emu/local/local_function.hpp"

#include <rte_lcore.h>
#include <sys/mman.h>

#include <mutex>
#include <ranges>

#include "lib/base/log.hpp"
#include "lib/base/thread_state.hpp"
#include "lib/emu/local/engine_runner.hpp"
#include "lib/emu/local/local_dma.hpp"
#include "lib/emu/local/stepped_card.hpp"
#include "lib/emu/local/unpinned_card.hpp"
#include "lib/emu/local/wakeup.hpp"
#include "lib/emu/port.hpp"

namespace rdmadev::emu {
namespace {

// Like pinning, this faults the pages in and refuses those that the process cannot use.
Result<> fault_in(std::span<std::byte> pages, DmaAccess access) {
  const bool writable = access == DmaAccess::read_write;
  if (madvise(pages.data(), pages.size(), writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) ==
      0) {
    return {};
  }
  // ENOMEM also stands for a hole in the range, which msync() finds.
  if (errno == ENOMEM && msync(pages.data(), pages.size(), MS_ASYNC) == 0) {
    return fail(ENOMEM, "the machine has no memory left for {} KiB", pages.size() / 1024);
  }
  return fail(EFAULT, "the {} bytes at {} are not all {} memory of this process", pages.size(),
              static_cast<void*>(pages.data()), writable ? "writable" : "readable");
}

bool is_blocked(pthread_t thread) {
  clockid_t clock = 0;
  // Linux makes that clock's ID from the thread's.
  return thread != 0 && pthread_getcpuclockid(thread, &clock) == 0 &&
         state_of_thread(~(clock >> 3)) == ThreadState::sleeping;
}

// The caller may be inside malloc(), and hold the very lock that the stepping thread waits for.
std::unique_lock<StepLock> lock_unless_holder_is_blocked(StepLock& step_lock) {
  constexpr std::chrono::milliseconds turn{2};
  constexpr unsigned most_turns = 500;
  constexpr unsigned most_blocked_turns = 3;
  std::unique_lock lock{step_lock, std::defer_lock};
  unsigned blocked_turns = 0;
  for (unsigned turns = 0;
       turns < most_turns && blocked_turns < most_blocked_turns && !lock.try_lock_for(turn);
       ++turns) {
    blocked_turns = is_blocked(step_lock.holder()) ? blocked_turns + 1 : 0;
  }
  return lock;
}

class LocalFunction final : public PciFunction,
                            public SteppedCard,
                            public UnpinnedCard,
                            PciHost,
                            DmaSpace {
 public:
  LocalFunction(std::string name, IovaLayout layout, uint64_t host_page)
      : name_(std::move(name)), dma_(layout, host_page) {}

  Result<> plug_in(const ModelFactory& make_model) {
    if (!wakeup_) {
      return fail(EMFILE, "{}: the process has no descriptor left", name_);
    }
    model_ = RDMADEV_TRY(make_model(*this));
    description_ = model_->description();
    if (model_->engines() > 1) {
      runner_.emplace(*model_);
      engines_overlap_ = true;
    }
    return {};
  }

  const std::string& name() const override { return name_; }
  PciId id() const override { return description_.id; }
  int numa_node() const override { return numa_node_; }
  uint64_t bar_size(unsigned bar) const override { return description_.bar_sizes.at(bar); }
  volatile std::byte* bar_mapping(unsigned /*bar*/) const override { return nullptr; }
  DmaSpace& dma() override { return *this; }

  uint32_t read32(unsigned bar, uint64_t offset) override {
    const auto lock = pause_card();
    return has_vanished_ ? UINT32_MAX : model_->bar_read(bar, offset, sizeof(uint32_t));
  }

  void write16(unsigned bar, uint64_t offset, uint16_t value) override { post(bar, offset, value); }
  void write32(unsigned bar, uint64_t offset, uint32_t value) override { post(bar, offset, value); }
  void write64(unsigned bar, uint64_t offset, uint64_t value) override { post(bar, offset, value); }

  Result<> reset() override {
    const auto lock = pause_card();
    bus_master_ = false;
    drop_translations();
    model_->reset();
    has_vanished_ = false;
    return {};
  }

  Result<> set_bus_master(bool enabled) override {
    const auto lock = pause_card();
    bus_master_ = enabled;
    drop_translations();
    return {};
  }

  bool step() override {
    return run_step(
        [&] { return runner_ ? step_whole_if_needed() || runner_->step_own() : step_whole(); });
  }

  unsigned engines() const override { return model_->engines(); }
  bool step_engine(unsigned engine) override {
    return runner_ ? run_step([&] { return step_whole_if_needed() || runner_->step(engine); })
                   : step();
  }

  bool await_work(Duration timeout) override {
    if (const bool woken = wakeup_.take_wake(); woken || timeout == Duration::zero()) {
      return woken;
    }
    // A thread that has taken over may be in a step, and have lost its CPU to this one. Waiting for
    // the lock would stall both, so this sleeps until that thread hands back.
    sleeps_until_ = never;
    if (substitute_ != nullptr && mutex_.holder() != 0) {
      wakeup_.sleep(Clock::now() + timeout, -1);
      return false;
    }
    auto lock = pause_card();
    const Time until = std::min(model_->next_deadline(), Clock::now() + timeout);
    sleeps_until_ = until;
    const int descriptor = model_->wake_descriptor();
    lock.unlock();
    wakeup_.sleep(until, descriptor);
    return false;
  }

  void note_work() override {
    if (substitute_.load(std::memory_order_relaxed) == __builtin_thread_pointer()) {
      substitute_had_work_ = true;
    } else {
      wakeup_.wake();
    }
  }

  void take_over() override {
    substitute_.store(__builtin_thread_pointer(), std::memory_order_relaxed);
    if (const auto lock = try_to_pause_card()) {
      set_link_wakeups(false);
    }
  }

  uint64_t requests_received() override {
    if (const auto lock = try_to_pause_card(); lock && model_->network_port() != nullptr) {
      requests_received_ = model_->network_port()->counters().requests_received;
    }
    return requests_received_;
  }

  bool had_work() override { return std::exchange(substitute_had_work_, false); }

  bool hand_back() override {
    substitute_ = nullptr;
    const auto lock = try_to_pause_card();
    return lock && set_link_wakeups(true) && posted_.empty() &&
           model_->next_deadline() >= sleeps_until_.load() && sleeps_until_.load() != never;
  }

  void wake_sleeper() override { wakeup_.wake(); }

  void set_polled(bool is_polled) override { is_polled_ = is_polled; }

  void sleep_while_polled(Duration longest) override {
    if (!wakeup_.take_wake()) {
      wakeup_.sleep(Clock::now() + longest, -1);
    }
  }

  std::vector<std::pair<const char*, uint64_t>> own_counters() override {
    const auto lock = pause_card();
    const Port* const port = model_->network_port();
    if (port == nullptr) {
      return {};
    }
    const PortCounters& counts = port->counters();
    return {{"emu_ecn_marked", counts.ecn_marked},
            {"emu_cnps_sent", counts.cnps_sent},
            {"emu_cnps_handled", counts.cnps_handled},
            {"emu_malformed", counts.malformed},
            {"emu_bad_icrc", counts.bad_icrc},
            {"emu_no_qp", counts.no_qp},
            {"emu_not_for_port", counts.not_for_port},
            {"emu_not_from_peer", counts.not_from_peer},
            {"emu_bad_pkey", counts.bad_pkey},
            {"emu_bad_qkey", counts.bad_qkey},
            {"emu_packets_sent", counts.rdma_sent.packets},
            {"emu_retries", counts.retries},
            {"emu_failed_requests", counts.errors}};
  }

  Result<> adjust(DeviceArgs& settings) override {
    const auto lock = pause_card();
    Port* const port = model_->network_port();
    return port != nullptr ? port->adjust(settings) : PciFunction::adjust(settings);
  }

  void start_watching() override {
    const auto lock = pause_card();
    dma_.start_watching();
  }

  bool watches_any_of(PageRange range) override { return dma_.watched_pages().overlaps(range); }

  Pause pause() override {
    Pause locks;
    for (unsigned index = 0; index < step_locks(); ++index) {
      if (!step_lock(index).is_held_by_this_thread()) {
        locks[index] = lock_unless_holder_is_blocked(step_lock(index));
      }
    }
    return locks;
  }

  void note_change(PageRange range, PageState state) override {
    dma_.watched_pages().change(range, state);
    drop_translations();
  }

  bool is_stepped_by_this_thread() override {
    return std::ranges::any_of(std::views::iota(0U, step_locks()), [this](unsigned index) {
      return step_lock(index).is_held_by_this_thread();
    });
  }

 private:
  friend std::unique_lock<LocalFunction>;

  // The whole card's, and then each engine's.
  unsigned step_locks() const { return 1 + (runner_ ? model_->engines() : 0); }
  StepLock& step_lock(unsigned index) {
    return index == 0 ? mutex_ : runner_->step_lock(index - 1);
  }

  // These two stop and start the whole card.
  void lock() {
    mutex_.lock();
    stop_engines();
  }
  void unlock() {
    if (runner_) {
      engines_overlap_ = true;
      runner_->start();
    }
    mutex_.unlock();
  }

  void stop_engines() {
    if (runner_) {
      runner_->stop();
      engines_overlap_ = false;
      runner_->deliver_writes();
    }
  }

  void pause_other_engines() override {
    runner_->pause_others();
    engines_overlap_ = false;
  }
  void resume_other_engines() override {
    engines_overlap_ = true;
    runner_->resume_others();
  }

  bool step_whole() {
    if (!mutex_.try_lock()) {
      return false;
    }
    const std::unique_lock held{*this, std::adopt_lock};
    stop_engines();
    const bool written = posted_.deliver_to(*model_);
    return model_->step(clock_.now()) || written;
  }

  bool step_whole_if_needed() {
    return (!posted_.empty() || runner_->needs_whole_step()) && step_whole();
  }

  // A step that runs out of memory, the reserve included, may have lost work. The card then looks
  // unplugged until it is reset, which its driver reports as a fatal error.
  template <class Step>
  bool run_step(const Step& body) try {
    if (has_vanished_.load(std::memory_order_relaxed) || !body()) {
      return false;
    }
    note_card_work();
    return true;
  } catch (const std::bad_alloc&) {
    has_vanished_ = true;
    log(LogLevel::error, "{}: the emulated card stops, since the process is out of memory", name_);
    return false;
  }

  std::unique_lock<LocalFunction> pause_card() {
    std::unique_lock lock{*this};
    posted_.deliver_to(*model_);
    return lock;
  }

  // Several engines cannot be stopped without waiting for them.
  std::unique_lock<StepLock> try_to_pause_card() {
    return runner_ ? std::unique_lock<StepLock>{} : std::unique_lock{mutex_, std::try_to_lock};
  }

  template <class T>
  void post(unsigned bar, uint64_t offset, T value) {
    PostedWrites* const doorbells =
        runner_ ? runner_->writes_for(bar, offset, value, sizeof value) : nullptr;
    while (!(doorbells != nullptr ? *doorbells : posted_)
                .push({value, static_cast<uint32_t>(offset), static_cast<uint16_t>(bar),
                       sizeof value})) {
      const Uncancellable scope;  // the card may write its log
      pause_card();
    }
    note_card_work();
  }

  void note_card_work() {
    if (!is_polled_.load(std::memory_order_relaxed)) {
      note_work();
    }
  }

  bool set_link_wakeups(bool on) {
    Port* const port = model_->network_port();
    return port == nullptr || port->set_wakeups(on);
  }

  bool is_hardware() const override { return false; }

  // Only the driver's own memory comes this way.
  Result<std::vector<DmaRun>> map_whole(std::span<std::byte> pages, DmaAccess access) override {
    const auto lock = pause_card();
    return dma_.map_whole(pages, access);
  }

  Result<std::vector<DmaRun>> map(std::span<std::byte> pages, DmaAccess access) override {
    RDMADEV_TRY(fault_in(pages, access));
    const auto lock = pause_card();
    return dma_.map(pages, access);
  }

  void unmap(std::span<const DmaRun> runs) override {
    const auto lock = pause_card();
    dma_.unmap(runs);
    drop_translations();
  }

  DmaWindow translate(Iova iova) override {
    return bus_master_ ? dma_.translate(iova) : DmaWindow{};
  }

  // A poll-mode driver takes no interrupts.
  void interrupt(unsigned /*vector*/) override {}

  std::string name_;
  int numa_node_ = static_cast<int>(rte_socket_id());
  PostedWrites posted_;
  Wakeup wakeup_;
  std::atomic<Time> sleeps_until_ = never;   // never, while the sleeper does not watch the link
  std::atomic<void*> substitute_ = nullptr;  // the thread that has taken over
  bool substitute_had_work_ = false;
  uint64_t requests_received_ = 0;  // as the substitute last saw it
  std::atomic<bool> is_polled_ = false;
  std::atomic<bool> has_vanished_ = false;
  StepLock mutex_;  // guards the rest
  QuickClock clock_;
  LocalDma dma_;
  bool bus_master_ = false;
  PciDescription description_{};
  std::unique_ptr<PciModel> model_;
  std::optional<EngineRunner> runner_;  // with several engines
};

}  // namespace

Result<std::unique_ptr<PciFunction>> make_local_function(DeviceArgs& args,
                                                         const ModelFactory& make_model) {
  const bool scattered =
      RDMADEV_TRY(args.take_choice("iova", {"contiguous", "scattered"})) == "scattered";
  const uint64_t host_page =
      RDMADEV_TRY(args.take_number("host_page", rdmadev::host_page().bytes(), 1U << 30));
  if (host_page < dma_page_size || !std::has_single_bit(host_page)) {
    return fail(EINVAL, "host_page={} is not a power of two from {}", host_page, dma_page_size);
  }
  auto function = std::make_unique<LocalFunction>(
      args.name(), scattered ? IovaLayout::scattered : IovaLayout::contiguous, host_page);
  RDMADEV_TRY(function->plug_in(make_model));
  return function;
}

}  // namespace rdmadev::emu
