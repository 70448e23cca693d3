// Commands to the firmware, which it calls ramrods, and the ring of events that answers them.
#pragma once

#include "lib/base/capitals.hpp"
#include "pmd/qedr/driver/contexts.hpp"
#include "pmd/qedr/driver/doorbell.hpp"
#include "pmd/qedr/driver/queue_memory.hpp"
#include "pmd/qedr/driver/status_blocks.hpp"
#include "pmd/qedr/hw/ethernet.hpp"
#include "pmd/qedr/hw/light_l2.hpp"
#include "pmd/qedr/hw/rdma.hpp"
#include "pmd/qedr/hw/slow_path.hpp"

namespace rdmadev::qedr {

constexpr hw::Protocol protocol_of(hw::CommonRamrod /*kind*/) { return hw::Protocol::common; }
constexpr hw::Protocol protocol_of(hw::CoreRamrod /*kind*/) { return hw::Protocol::core; }
constexpr hw::Protocol protocol_of(hw::EthRamrod /*kind*/) { return hw::Protocol::eth; }
constexpr hw::Protocol protocol_of(hw::RdmaRamrod /*kind*/) { return hw::Protocol::roce; }

struct Ramrod {
  using Output = std::array<std::byte, 8>;

  template <class Kind>
  Ramrod(Kind kind, uint32_t on_connection)
      : protocol(protocol_of(kind)),
        command(to_underlying(kind)),
        kind_name(name_of(kind)),
        connection(on_connection) {}
  template <class Kind, class Layout>
  Ramrod(Kind kind, uint32_t on_connection, const Record<Layout>& record)
      : Ramrod(kind, on_connection) {
    data.assign(record.view().bytes().begin(), record.view().bytes().end());
    decode = decode_as<Layout>;
  }

  std::string name() const {
    return (protocol == hw::Protocol::core ? "LL2_" : "") + capitals(kind_name);
  }

  hw::Protocol protocol;
  uint8_t command;
  std::string_view kind_name;
  uint32_t connection;
  // Empty for a ramrod that takes nothing, or only a place for its output.
  reserve::Vector<std::byte> data;
  Decoder decode = nullptr;
  // It is not posted before this holds.
  std::function<bool()> ready;
  std::function<void(const Output&)> on_success;
};

using Ramrods = reserve::Vector<Ramrod>;

// A ramrod whose answer is nig_drain_req fails with this.
inline constexpr int drain_first = EAGAIN;

// For a ramrod that takes an object back. A device that has been stopped holds nothing.
inline Result<> unless_stopped(const Device& device, Result<> result) {
  return device.has_failed() ? Result<>{} : std::move(result);
}

class SlowPath {
 public:
  using Listener = std::function<void(hw::AsyncEvent event, uint64_t handle)>;

  SlowPath(Registers& registers, DoorbellBar& doorbells);

  // Before the chip is initialised, which then reads the queue's context.
  Result<> allocate(const Board& board, const Contexts& contexts, StatusIndex produced);
  // The ramrod that comes before all others.
  Result<> start_function();

  // In order, up to the first that fails.
  std::unique_ptr<Job> start(Ramrods ramrods);
  // The same for ramrods that take an object back. On a stopped device they succeed.
  std::unique_ptr<Job> start_release(Ramrods ramrods);
  Result<> execute(Ramrods ramrods);
  Result<> execute(Ramrod ramrod) { return execute(Ramrods{std::move(ramrod)}); }

  // Any thread may call it.
  bool has_event() const { return produced_.read() != consumed_.load(std::memory_order_relaxed); }
  // Takes a bounded number of events, and posts what waits for room.
  void attend();

  Listener listener;

 private:
  struct Sequence;
  class SequenceJob;
  struct Posted {
    std::shared_ptr<Sequence> sequence;
    uint16_t echo = 0;
    Deadline deadline;
  };

  static constexpr uint32_t window = 16;

  void post_waiting();
  void post(std::shared_ptr<Sequence> sequence);
  void complete(ConstView<hw::EventRingEntry> event);
  void publish_consumed();
  std::byte* page_of(uint16_t echo) const { return data_.data() + echo % window * dma_page_size; }

  Registers& registers_;
  Doorbell doorbell_;
  const Board* board_ = nullptr;
  DmaBuffer ring_;
  DmaBuffer data_;  // a page for each ramrod in flight
  QueueMemory events_;
  QueueMemory consolidation_;  // the firmware's own
  StatusIndex produced_;
  std::atomic<uint16_t> consumed_ = 0;
  uint16_t posted_ = 0;
  std::array<Posted, window> in_flight_;
  reserve::Deque<std::shared_ptr<Sequence>> waiting_;
};

}  // namespace rdmadev::qedr
