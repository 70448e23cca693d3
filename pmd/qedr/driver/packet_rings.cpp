#include "pmd/qedr/driver/packet_rings.hpp"

#include "pmd/common/poll_until.hpp"
#include "pmd/qedr/hw/light_l2.hpp"

namespace rdmadev::qedr {

// The rings are twice as long as what is posted, so that neither is ever full.
Result<> PacketReceiveRing::allocate(Device& device, const Shape& shape, StatusIndex completed) {
  constexpr std::string_view purpose = "a ring of packets";
  DmaMemory& memory = device.memory();
  function_ = &device.function();
  shape_ = shape;
  completed_ = completed;
  const uint64_t buffers = shape.buffers;
  descriptors_ = RDMADEV_TRY(memory.allocate(2 * buffers * shape.descriptor_size, purpose));
  completions_ = RDMADEV_TRY(QueueMemory::allocate(memory, 2 * buffers * completion_size, purpose));
  buffers_ = RDMADEV_TRY(memory.allocate(buffers * shape.buffer_size, purpose));
  for (uint64_t end = ring_page.bytes(); end <= descriptors_.size(); end += ring_page.bytes()) {
    store(descriptors_.data() + end - link_size, descriptors_.iova(end % descriptors_.size()));
  }
  completed.clear();
  function_->write32(hw::register_bar, Registers::global(shape.producers), 0);
  return {};
}

const std::byte* PacketReceiveRing::take_completion() {
  if (completed_.read() == consumed_) {
    return nullptr;
  }
  rte_io_rmb();
  return completions_.data() + size_t{consumed_++} * completion_size % completions_.size();
}

void PacketReceiveRing::give_back() {
  const auto wanted = static_cast<uint16_t>(taken_ + shape_.buffers);
  if (posted_ == wanted) {
    return;
  }
  for (; posted_ != wanted; ++posted_) {
    const auto place = [&] { return size_t{descriptors_passed_} * shape_.descriptor_size; };
    if (place() % ring_page.bytes() == ring_page.bytes() - link_size) {
      descriptors_passed_ += link_size / shape_.descriptor_size;
    }
    const View<hw::Ll2RxBd> descriptor{descriptors_.data() + place() % descriptors_.size()};
    // An Ethernet descriptor is the first half of this.
    descriptor.set(hw::Ll2RxBd::addr, buffers_.iova(offset_of(posted_)));
    if (shape_.descriptor_size == hw::Ll2RxBd::size_bytes) {
      descriptor.set(hw::Ll2RxBd::buff_length, shape_.buffer_size);
    }
    ++descriptors_passed_;
  }
  rte_io_rmb();
  rte_io_wmb();
  const hw::RxProducers producers{descriptors_passed_,
                                  static_cast<uint16_t>(consumed_ + shape_.buffers)};
  function_->write32(hw::register_bar, Registers::global(shape_.producers),
                     std::bit_cast<uint32_t>(producers));
}

Result<> PacketSendRing::allocate(DmaMemory& memory, uint32_t buffer_size, uint32_t buffers,
                                  StatusIndex completed) {
  constexpr std::string_view purpose = "a ring of packets";
  buffer_size_ = buffer_size;
  buffer_count_ = buffers;
  completed_ = completed;
  descriptors_ =
      RDMADEV_TRY(QueueMemory::allocate(memory, uint64_t{2} * buffers * descriptor_size, purpose));
  buffers_ = RDMADEV_TRY(memory.allocate(uint64_t{buffers} * buffer_size, purpose));
  completed.clear();
  return {};
}

void PacketSendRing::drain(Device& device) const {
  (void)poll_until(device, std::chrono::seconds{1}, {}, [this] { return room() == buffer_count_; });
}

}  // namespace rdmadev::qedr
