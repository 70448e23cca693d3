// The firmware's counters, under its own names.
#pragma once

#include <map>

#include "pmd/qedr/driver/board.hpp"
#include "pmd/qedr/hw/statistics.hpp"

namespace rdmadev::qedr {

class Statistics {
 public:
  Statistics(Registers& registers, const Board& board) : registers_(registers), board_(board) {}

  // They outlive a driver, unless it was the chip's last.
  void start() {
    read();
    for (auto& [name, count] : counts_) {
      count.at_start = count.now;
    }
  }

  CounterList read() {
    CounterList list;
    add<hw::RdmaSentStats>(hw::rdma_sent_stats(board_.counter_sets.first), list);
    add<hw::RdmaRcvStats>(hw::rdma_rcv_stats(board_.counter_sets.first), list);
    add<hw::RoceEventsStats>(hw::roce_events_stats(board_.pf), list);
    add<hw::RoceErrorStats>(hw::roce_error_stats(board_.pf), list);
    add<hw::RoceCqeStats>(hw::roce_cqe_stats(board_.pf), list);
    return list;
  }

 private:
  struct Count {
    uint64_t now = 0;
    uint64_t at_start = 0;
  };

  template <class Layout>
  void add(uint32_t address, CounterList& list) {
    Layout::each_field([&](const char* name, auto field) {
      Count& count = counts_[name];
      update(count.now, address, field);
      list.push_back({name, count.now - count.at_start});
    });
  }

  template <class Layout>
  void update(uint64_t& count, uint32_t address, Field<Layout> field) {
    extend_count(count, registers_.read(address, field));
  }

  // The low half may carry between the two reads.
  template <class Layout>
  void update(uint64_t& count, uint32_t address, Field64<Layout> field) {
    const uint32_t low = address + field.bit / 8;
    const uint64_t high = registers_.read(low + sizeof(uint32_t));
    const uint32_t rest = registers_.read(low);
    const uint64_t high_after = registers_.read(low + sizeof(uint32_t));
    count = high_after << 32 | (high == high_after ? rest : 0);
  }

  Registers& registers_;
  const Board& board_;
  std::map<std::string_view, Count> counts_;
};

}  // namespace rdmadev::qedr
