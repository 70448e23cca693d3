#include "pmd/mlx5/emu/command_channel.hpp"

#include <atomic>
#include <numeric>

namespace rdmadev::mlx5::emu {
namespace {

using hw::CmdIfBox;
using hw::CmdQueueEntry;
using hw::DeliveryStatus;

// Status and syndrome, or opcode and op_mod.
constexpr uint32_t min_length = 8;

template <class... Args>
tl::unexpected<CommandChannel::Undelivered> undelivered(DeliveryStatus status,
                                                        fmt::format_string<Args...> reason,
                                                        Args&&... args) {
  return tl::unexpected(
      CommandChannel::Undelivered{status, fmt::format(reason, std::forward<Args>(args)...)});
}

// 0 for bytes that are signed: a signature makes their exclusive or all ones.
uint8_t imbalance(std::span<const std::byte> bytes) {
  return std::to_integer<uint8_t>(
      std::accumulate(bytes.begin(), bytes.end(), std::byte{0xff}, std::bit_xor{}));
}

template <class Layout>
void sign(View<Layout> view, Field<Layout> signature, size_t from = 0) {
  const size_t end = from == 0 ? Layout::size_bytes : signature.bit / 8 + 1;
  view.set(signature, 0);
  view.set(signature, imbalance(view.bytes().subspan(from, end - from)));
}

// Whether the bytes between two fields are zero.
template <class Layout>
bool clear_between(ConstView<Layout> view, auto before, auto after) {
  const auto bytes = view.bytes();
  return std::all_of(&bytes[(before.bit + before.width) / 8], &bytes[after.bit / 8],
                     [](std::byte byte) { return byte == std::byte{}; });
}

}  // namespace

bool CommandChannel::read_entry() {
  return dma_.read(address_, entry_.view().bytes()) &&
         entry_.view().get<bool>(CmdQueueEntry::ownership);
}

CommandChannel::Delivery CommandChannel::check_entry() const {
  const auto entry = entry_.view();
  if (entry.get(CmdQueueEntry::type) != hw::command_type_pcie) {
    return undelivered(DeliveryStatus::bad_command_type, "the entry's type is {}",
                       entry.get(CmdQueueEntry::type));
  }
  if (!clear_between(entry, CmdQueueEntry::type, CmdQueueEntry::input_length) ||
      !clear_between(entry, CmdQueueEntry::signature, CmdQueueEntry::status)) {
    return undelivered(DeliveryStatus::reserved_field_not_clear, "the entry has reserved bits set");
  }
  if (checksum_ == hw::CommandChecksum::both_ways && imbalance(entry.bytes()) != 0) {
    return undelivered(DeliveryStatus::signature_error,
                       "cmdif_checksum is on, and the entry is not signed");
  }
  for (const auto& [field, status] :
       {std::pair{CmdQueueEntry::input_length, DeliveryStatus::input_length_error},
        {CmdQueueEntry::output_length, DeliveryStatus::output_length_error}}) {
    if (const uint32_t length = entry.get(field); length < min_length || length > max_length) {
      return undelivered(status, "a length of {} is not from {} to {}", length, min_length,
                         max_length);
    }
  }
  return {};
}

CommandChannel::Delivery CommandChannel::check_block(ConstView<CmdIfBox> block,
                                                     uint32_t number) const {
  if (block.get(CmdIfBox::block_number) != number) {
    return undelivered(DeliveryStatus::bad_block_number, "mailbox block {} has the number {}",
                       number, block.get(CmdIfBox::block_number));
  }
  if (block.get(CmdIfBox::token) != entry_.view().get(CmdQueueEntry::token)) {
    return undelivered(DeliveryStatus::token_error, "mailbox block {} has another command's token",
                       number);
  }
  if (!clear_between(block, CmdIfBox::mailbox_data, CmdIfBox::next_pointer) ||
      !clear_between(block, CmdIfBox::block_number, CmdIfBox::token)) {
    return undelivered(DeliveryStatus::reserved_field_not_clear,
                       "mailbox block {} has reserved bits set", number);
  }
  if (checksum_ == hw::CommandChecksum::both_ways && imbalance(block.bytes()) != 0) {
    return undelivered(DeliveryStatus::signature_error,
                       "cmdif_checksum is on, and mailbox block {} is not signed", number);
  }
  return {};
}

// Visits only the blocks that the length needs: a chain may go on, with anything in it.
template <class Visitor>
CommandChannel::Delivery CommandChannel::walk(uint64_t address, uint32_t length,
                                              DeliveryStatus if_misaligned, const Visitor& visit) {
  uint32_t number = 0;
  for (uint32_t done = hw::command_inline_size; done < length; done += hw::mailbox_data_size) {
    if (address % hw::mailbox_alignment != 0) {
      return undelivered(if_misaligned, "mailbox block {} is at {:#x}", number, address);
    }
    Record<CmdIfBox> block;
    if (!dma_.read(Iova{address}, block.view().bytes())) {
      return undelivered(DeliveryStatus::firmware_error,
                         "mailbox block {}, at {:#x}, is not mapped", number, address);
    }
    if (auto checked = check_block(block.view(), number); !checked) {
      return checked;
    }
    if (!visit(Iova{address}, block.view(), done, std::min(length - done, hw::mailbox_data_size))) {
      return undelivered(DeliveryStatus::firmware_error,
                         "mailbox block {}, at {:#x}, is not writable", number, address);
    }
    address = block.view().get(CmdIfBox::next_pointer);
    ++number;
  }
  return {};
}

CommandChannel::Delivery CommandChannel::fetch() {
  const auto entry = entry_.view();
  const uint32_t input_length = entry.get(CmdQueueEntry::input_length);
  const uint32_t output_length = entry.get(CmdQueueEntry::output_length);
  const auto first = entry.at(CmdQueueEntry::command_input_inline_data);
  input_.assign(first.begin(), first.begin() + std::min(input_length, hw::command_inline_size));

  const auto append = [&](Iova, View<CmdIfBox> block, uint32_t, uint32_t length) {
    input_.insert(input_.end(), block.bytes().begin(), block.bytes().begin() + length);
    return true;
  };
  return check_entry()
      .and_then([&] {
        return walk(entry.get(CmdQueueEntry::input_mailbox_pointer), input_length,
                    DeliveryStatus::input_pointer_misaligned, append);
      })
      // A command must not take effect if its reply has nowhere to go.
      .and_then([&] {
        return walk(entry.get(CmdQueueEntry::output_mailbox_pointer), output_length,
                    DeliveryStatus::output_pointer_misaligned, [](auto&&...) { return true; });
      })
      // The entry always has room for its inline part.
      .map([&] { output_.resize(std::max(output_length, hw::command_inline_size)); });
}

void CommandChannel::refuse_unfetched() {
  const auto reply = entry_.view().at(CmdQueueEntry::command_output_inline_data);
  std::ranges::fill(reply, std::byte{});
  View<hw::MboxOut>{reply.data()}.set(hw::MboxOut::status, hw::CommandStatus::no_resources);
}

CommandChannel::Delivery CommandChannel::store_output() {
  const auto entry = entry_.view();
  std::copy_n(output_.begin(), hw::command_inline_size,
              entry.at(CmdQueueEntry::command_output_inline_data).begin());
  return walk(entry.get(CmdQueueEntry::output_mailbox_pointer), output_.size(),
              DeliveryStatus::output_pointer_misaligned,
              [&](Iova address, View<CmdIfBox> block, uint32_t offset, uint32_t length) {
                std::copy_n(&output_[offset], length, block.bytes().begin());
                if (checksum_ != hw::CommandChecksum::none) {
                  sign(block, CmdIfBox::ctrl_signature, hw::mailbox_data_size);
                  sign(block, CmdIfBox::signature);
                }
                return dma_.write(address, block.bytes());
              });
}

void CommandChannel::return_entry(DeliveryStatus status) {
  const auto entry = entry_.view();
  entry.set(CmdQueueEntry::status, status).set(CmdQueueEntry::ownership, 0);
  if (checksum_ != hw::CommandChecksum::none) {
    sign(entry, CmdQueueEntry::signature);
  }
  const auto bytes = entry.bytes();
  const auto target = dma_.span(address_, bytes.size(), rdmadev::emu::DmaDirection::write);
  if (target.size() == bytes.size()) {
    std::copy(bytes.begin(), bytes.end() - 1, target.begin());
    // The last byte holds the ownership bit, which hands over all the rest.
    std::atomic_ref{target.back()}.store(bytes.back(), std::memory_order_release);
  }
}

}  // namespace rdmadev::mlx5::emu
