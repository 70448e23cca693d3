// Fetches a command from its queue entry and mailboxes, and stores its reply.
#pragma once

#include "lib/base/reserve.hpp"
#include "lib/emu/dma.hpp"
#include "pmd/mlx5/hw/capabilities.hpp"
#include "pmd/mlx5/hw/command.hpp"

namespace rdmadev::mlx5::emu {

// One command, from its fetch to its completion.
class CommandChannel {
 public:
  // Room for the page list of 128 GiB in 4 KiB pages.
  static constexpr uint32_t max_length = uint32_t{1} << 28;

  struct Undelivered {
    hw::DeliveryStatus status;
    std::string reason;
  };
  using Delivery = tl::expected<void, Undelivered>;

  CommandChannel(rdmadev::emu::Dma& dma, Iova entry, hw::CommandChecksum checksum)
      : dma_(dma), address_(entry), checksum_(checksum) {}

  // False unless the entry can be read and is the device's.
  bool read_entry();
  Delivery fetch();
  // In place of a fetch that threw std::bad_alloc: answers that the firmware lacks resources.
  void refuse_unfetched();

  std::span<const std::byte> input() const { return input_; }
  std::span<std::byte> output() { return output_; }

  Delivery store_output();
  void return_entry(hw::DeliveryStatus status);

 private:
  Delivery check_entry() const;
  Delivery check_block(ConstView<hw::CmdIfBox> block, uint32_t number) const;
  template <class Visitor>
  Delivery walk(uint64_t address, uint32_t length, hw::DeliveryStatus if_misaligned,
                const Visitor& visit);

  rdmadev::emu::Dma& dma_;
  Iova address_;
  hw::CommandChecksum checksum_;
  Record<hw::CmdQueueEntry> entry_;
  reserve::Vector<std::byte> input_;
  reserve::Vector<std::byte> output_;
};

}  // namespace rdmadev::mlx5::emu
