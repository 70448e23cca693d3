#include "pmd/qedr/emu/frame_rings.hpp"

namespace rdmadev::qedr::emu {
namespace {

constexpr uint32_t link_size = 16;
constexpr size_t largest_send = 0x10000 + 256;  // before segmentation

}  // namespace

Result<TransmitRing::Outgoing> TransmitRing::fetch() {
  const uint32_t posted = static_cast<uint16_t>(produced_ - fetched_);
  const uint32_t count = kind_.descriptor_count(ring_.get<Descriptor>(place_));
  reserve::Vector<Descriptor> descriptors(std::clamp(count, 1U, posted));
  for (Descriptor& descriptor : descriptors) {
    descriptor = ring_.get<Descriptor>(place_);
    place_ = ring_.after(place_, descriptor_size);
    ++fetched_;
  }
  if (count != descriptors.size()) {
    return fail(EINVAL, "it does not start a frame, or has more descriptors than are posted");
  }
  offloads::Frame bytes;
  for (const Descriptor& descriptor : descriptors) {
    const ConstView<hw::Ll2TxBd> pointer{descriptor.data()};
    const uint32_t length = pointer.get(hw::Ll2TxBd::nbytes);
    bytes.resize(bytes.size() + length);
    if (bytes.size() > largest_send ||
        !card_.dma.read(Iova{pointer.get(hw::Ll2TxBd::addr)}, std::span{bytes}.last(length))) {
      return fail(EFAULT, "it is too long, or cannot be read");
    }
  }
  if (bytes.size() < offloads::ethernet_header_size) {
    return fail(EINVAL, "it has no Ethernet header");
  }
  return kind_.finish(descriptors, std::move(bytes));
}

bool TransmitRing::transmit() {
  if (!has_frames()) {
    return false;
  }
  if (fetched_ == consumed_) {
    if (auto fetched = fetch()) {
      outgoing_ = std::move(*fetched);
    } else {
      complain(card_.log, "a frame: {}", fetched.error().message);
    }
  }
  for (auto& frames = outgoing_.frames; !frames.empty(); frames.erase(frames.begin())) {
    if (!(outgoing_.is_roce ? card_.port.send_packet(frames.front(), outgoing_.loops_back)
                            : card_.port.send_raw(frames.front()))) {
      return false;
    }
  }
  consumed_ = fetched_;
  card_.interrupts.publish(status_, consumed_);
  return true;
}

uint16_t ReceiveRings::past_link(uint16_t count) const {
  const bool at_link =
      count * descriptor_size_ % hw::ring_page_size == hw::ring_page_size - link_size;
  return at_link ? count + link_size / descriptor_size_ : count;
}

bool ReceiveRings::has_room(uint32_t buffers) const {
  const auto producers = card_.registers.get<hw::RxProducers>(producers_address_);
  for (uint16_t count = taken_; buffers != 0; --buffers, count = past_link(count) + 1) {
    if (past_link(count) == past_link(producers.bd_prod)) {
      return false;
    }
  }
  return completed_ != producers.cqe_prod;
}

Record<hw::Ll2RxBd> ReceiveRings::take_buffer() {
  const auto place = [&] { return Iova{page_ + taken_ * descriptor_size_ % hw::ring_page_size}; };
  if (past_link(taken_) != taken_) {
    page_ = card_.dma.load<uint64_t>(place()).value_or(0);
    taken_ = past_link(taken_);
  }
  Record<hw::Ll2RxBd> descriptor;
  if (!card_.dma.read(place(), descriptor.view().bytes().first(descriptor_size_))) {
    complain(card_.log, "a receive descriptor: it cannot be read");
  }
  ++taken_;
  return descriptor;
}

void ReceiveRings::complete(std::span<const std::byte, 32> cqe) {
  if (std::byte* slot = completions_.at(place_)) {
    std::ranges::copy(cqe, slot);
  }
  place_ = completions_.after(place_, cqe.size());
  card_.interrupts.publish(status_, ++completed_);
}

}  // namespace rdmadev::qedr::emu
