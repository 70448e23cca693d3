#include "lib/emu/local/local_function.hpp"

#include <rte_cycles.h>
#include <rte_lcore.h>
#include <rte_ring.h>
#include <sys/mman.h>

#include <mutex>

#include "lib/emu/local/local_dma.hpp"
#include "lib/emu/local/step_lock.hpp"
#include "lib/emu/local/wakeup.hpp"
#include "lib/emu/port.hpp"

namespace rdmadev::emu {
namespace {

// As on PCI Express, a write is posted: it waits in a ring, and a read does not pass it.
class PostedWrites {
 public:
  struct Write {
    uint64_t value;
    uint32_t offset;
    uint16_t bar;
    uint16_t size;
  };

  PostedWrites() { rte_ring_init(&ring_, "posted", capacity, RING_F_SC_DEQ); }

  bool push(Write write) { return rte_ring_mp_enqueue_elem(&ring_, &write, sizeof write) == 0; }

  bool deliver_to(PciModel& model) {
    unsigned delivered = 0;
    Write write;
    while (delivered < capacity && rte_ring_sc_dequeue_elem(&ring_, &write, sizeof write) == 0) {
      model.bar_write(write.bar, write.offset, write.value, write.size);
      ++delivered;
    }
    return delivered > 0;
  }

 private:
  static constexpr unsigned capacity = 1024;

  rte_ring ring_;
  [[maybe_unused]] std::array<Write, capacity> slots_;  // a ring's elements follow its header
};

// Reading the real clock costs as much as an idle step. This one lags by a microsecond or two.
class QuickClock {
 public:
  Time now() {
    if (const uint64_t ticks = rte_rdtsc(); ticks - read_at_ > largest_lag) [[unlikely]] {
      read_at_ = ticks;
      now_ = Clock::now();
    }
    return now_;
  }

 private:
  static constexpr uint64_t largest_lag = 4096;  // in ticks

  uint64_t read_at_ = 0;
  Time now_;
};

class LocalFunction final : public PciFunction, PciHost, DmaSpace {
 public:
  LocalFunction(std::string name, IovaLayout layout) : name_(std::move(name)), dma_(layout) {}

  Result<> plug_in(const ModelFactory& make_model) {
    if (!wakeup_) {
      return fail(EMFILE, "{}: the process has no descriptor left", name_);
    }
    model_ = RDMADEV_TRY(make_model(*this));
    description_ = model_->description();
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
    return model_->bar_read(bar, offset, sizeof(uint32_t));
  }

  void write32(unsigned bar, uint64_t offset, uint32_t value) override { post(bar, offset, value); }
  void write64(unsigned bar, uint64_t offset, uint64_t value) override { post(bar, offset, value); }

  Result<> reset() override {
    const auto lock = pause_card();
    bus_master_ = false;
    drop_translations();
    model_->reset();
    return {};
  }

  Result<> set_bus_master(bool enabled) override {
    const auto lock = pause_card();
    bus_master_ = enabled;
    drop_translations();
    return {};
  }

  bool step() override {
    if (!mutex_.try_lock()) {
      return false;
    }
    const std::lock_guard lock{mutex_, std::adopt_lock};
    const bool written = posted_.deliver_to(*model_);
    if (!model_->step(clock_.now()) && !written) {
      return false;
    }
    wakeup_.stir();
    return true;
  }

  bool await_work(Duration timeout) override {
    if (const bool stirred = wakeup_.take_stir(); stirred || timeout == Duration::zero()) {
      return stirred;
    }
    auto lock = pause_card();
    const Time until = std::min(model_->next_deadline(), Clock::now() + timeout);
    const int descriptor = model_->wake_descriptor();
    lock.unlock();
    wakeup_.sleep(until, descriptor);
    return false;
  }

  void note_work() override { wakeup_.stir(); }

  Result<> adjust(DeviceArgs& settings) override {
    const auto lock = pause_card();
    Port* const port = model_->network_port();
    return port != nullptr ? port->adjust(settings) : PciFunction::adjust(settings);
  }

 private:
  std::unique_lock<StepLock> pause_card() {
    std::unique_lock lock{mutex_};
    posted_.deliver_to(*model_);
    return lock;
  }

  template <class T>
  void post(unsigned bar, uint64_t offset, T value) {
    while (!posted_.push(
        {value, static_cast<uint32_t>(offset), static_cast<uint16_t>(bar), sizeof value})) {
      pause_card();
    }
    wakeup_.stir();
  }

  Result<std::vector<DmaRun>> map(std::span<std::byte> pages, DmaAccess access) override {
    // Like pinning, this faults the pages in and refuses those that the process cannot use.
    const bool writable = access == DmaAccess::read_write;
    if (madvise(pages.data(), pages.size(), writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) <
        0) {
      return fail(EFAULT, "the {} bytes at {} are not all {} memory of this process", pages.size(),
                  static_cast<void*>(pages.data()), writable ? "writable" : "readable");
    }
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
  StepLock mutex_;  // guards the rest
  QuickClock clock_;
  LocalDma dma_;
  bool bus_master_ = false;
  PciDescription description_{};
  std::unique_ptr<PciModel> model_;
};

}  // namespace

Result<std::unique_ptr<PciFunction>> make_local_function(DeviceArgs& args,
                                                         const ModelFactory& make_model) {
  const bool scattered =
      RDMADEV_TRY(args.take_choice("iova", {"contiguous", "scattered"})) == "scattered";
  auto function = std::make_unique<LocalFunction>(
      args.name(), scattered ? IovaLayout::scattered : IovaLayout::contiguous);
  RDMADEV_TRY(function->plug_in(make_model));
  return function;
}

}  // namespace rdmadev::emu
