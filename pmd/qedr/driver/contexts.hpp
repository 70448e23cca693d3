// The chip keeps its contexts in host memory, and finds them through the ILT: a table with a line
// for each page of 64 KiB.
#pragma once

#include "pmd/qedr/driver/queue_manager.hpp"

namespace rdmadev::qedr {

// Connections are numbered by protocol. The counts are Linux's, so that all which follows from them
// is what runs on cards.
namespace connection {
inline constexpr uint32_t roce_count = 17136;  // from 0: a CQ has one, and a QP two
inline constexpr uint32_t slow_path = roce_count;
inline constexpr uint32_t light_l2 = slow_path + 1;
inline constexpr uint32_t ethernet_receive = slow_path + 16;
inline constexpr uint32_t ethernet_send = ethernet_receive + 1;
inline constexpr uint32_t count = ethernet_receive + 384;
}  // namespace connection

class Contexts {
 public:
  static constexpr uint32_t page_size = 64 << 10;
  static constexpr uint32_t srq_count = 8192;
  // The first page of SRQ contexts is for XRC.
  static constexpr uint32_t first_srq = page_size / hw::srq_context_size;

  Contexts(Registers& registers, Dmae& dma) : registers_(registers), dma_(dma) {}

  // Allocates all but the pages of RDMA's objects.
  Result<> lay_out(const Board& board);
  static void describe_engine(RuntimeValues& values);
  Result<> describe_function(const Board& board, RuntimeValues& values) const;

  uint32_t task_count() const { return queue_manager_.tasks; }
  // Of a connection that is not RoCE's.
  std::span<std::byte> context_of(uint32_t connection) const;

  // Each maps the pages up to that of the object. They stay until the device is closed.
  Result<> provide_connection(uint32_t number);
  Result<> provide_task(uint32_t number);
  Result<> provide_srq(uint32_t number);

 private:
  // The lines of one of the chip's users of the ILT.
  struct Client {
    uint32_t end() const { return first + pages.size(); }

    uint32_t first = 0;
    std::vector<DmaBuffer> pages;
    uint32_t provided = 0;
  };

  Result<DmaBuffer> allocate_page() const;
  Result<> provide(Client& client, uint32_t page);
  static void describe(const Client& client, uint32_t first_slot, uint32_t size_slot,
                       RuntimeValues& values);
  static void describe_timers(const Board& board, RuntimeValues& values);

  Registers& registers_;
  Dmae& dma_;
  QueueManager queue_manager_;
  Client connections_;
  Client tasks_;
  Client queues_;
  Client timers_;
  Client srqs_;
};

}  // namespace rdmadev::qedr
