// The rings of the light-L2 and the Ethernet queues, each with buffers of its own. They differ in
// their descriptors' fields, which their users fill and read.
#pragma once

#include "pmd/qedr/driver/doorbell.hpp"
#include "pmd/qedr/driver/queue_memory.hpp"
#include "pmd/qedr/driver/status_blocks.hpp"

namespace rdmadev::qedr {

// Buffers fill in the order in which they were posted.
class PacketReceiveRing {
 public:
  struct Shape {
    uint32_t descriptor_size;
    uint32_t buffer_size;  // a power of two, so that none crosses a page
    uint32_t buffers;      // likewise
    uint32_t producers;    // where the firmware reads them
  };

  Result<> allocate(Device& device, const Shape& shape, StatusIndex completed);

  Iova first_descriptors() const { return descriptors_.iova(); }
  const QueueMemory& completions() const { return completions_; }

  // Null if none waits.
  const std::byte* take_completion();
  // The oldest buffer that has not been taken. It is valid until give_back().
  const std::byte* take_buffer() { return buffers_.data() + offset_of(taken_++); }
  // Posts every buffer that the firmware lacks. The first call follows the queue's start.
  void give_back();

 private:
  static constexpr uint32_t completion_size = 32;
  static constexpr uint32_t link_size = 16;  // at the end of each page of descriptors

  uint64_t offset_of(uint16_t buffer) const {
    return uint64_t{buffer % shape_.buffers} * shape_.buffer_size;
  }

  PciFunction* function_ = nullptr;
  Shape shape_{};
  StatusIndex completed_;
  DmaBuffer descriptors_;
  QueueMemory completions_;
  DmaBuffer buffers_;
  uint16_t descriptors_passed_ = 0;  // links too
  uint16_t posted_ = 0;
  uint16_t taken_ = 0;
  uint16_t consumed_ = 0;
};

// Each descriptor in flight has a buffer.
class PacketSendRing {
 public:
  static constexpr uint32_t descriptor_size = 16;

  PacketSendRing(DoorbellBar& doorbells, uint32_t connection)
      : doorbell_(doorbells, connection * DoorbellBar::connection_stride) {}

  Result<> allocate(DmaMemory& memory, uint32_t buffer_size, uint32_t buffers,
                    StatusIndex completed);
  const QueueMemory& descriptors() const { return descriptors_; }

  uint32_t room() const {
    return buffer_count_ -
           std::min<uint32_t>(static_cast<uint16_t>(posted_ - completed_.read()), buffer_count_);
  }
  uint32_t in_flight() const { return buffer_count_ - room(); }
  std::byte* next_buffer() const { return buffers_.data() + next_offset(); }

  // For so many bytes of next_buffer(). The other fields are zero.
  template <class Descriptor>
  View<Descriptor> add(size_t bytes) {
    static_assert(Descriptor::size_bytes == descriptor_size);
    const Iova address = buffers_.iova(next_offset());
    std::byte* const descriptor =
        descriptors_.data() + size_t{posted_++} * descriptor_size % descriptors_.size();
    std::memset(descriptor, 0, descriptor_size);
    return View<Descriptor>{descriptor}
        .set(Descriptor::addr, address)
        .set(Descriptor::nbytes, bytes);
  }
  // Stopping a queue drops what it has not sent. With no link, this gives up after a second.
  void drain(Device& device) const;
  void ring() { doorbell_.ring(producer_word(hw::DbAggCmd::set, posted_)); }

 private:
  uint64_t next_offset() const { return uint64_t{posted_ % buffer_count_} * buffer_size_; }

  Doorbell doorbell_;
  StatusIndex completed_;
  QueueMemory descriptors_;
  DmaBuffer buffers_;
  uint32_t buffer_size_ = 0;
  uint32_t buffer_count_ = 0;
  uint16_t posted_ = 0;
};

}  // namespace rdmadev::qedr
