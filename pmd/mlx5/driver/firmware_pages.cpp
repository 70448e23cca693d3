#include "pmd/mlx5/driver/firmware_pages.hpp"

#include "pmd/mlx5/hw/hca.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::ManagePagesIn;
using hw::ManagePagesOut;

constexpr size_t max_chunk_pages = hugepage_size / hw::firmware_page_size;
constexpr size_t min_chunk_pages = 32;
// 16 GiB: a device that asks for more at once is broken.
constexpr int32_t max_request = 1 << 22;

Command manage_pages(hw::ManagePagesOpMod op_mod, PageUser function, size_t count) {
  const size_t list = count * sizeof(uint64_t);
  const bool take = op_mod == hw::ManagePagesOpMod::take;
  Command command = Command::make<ManagePagesIn, ManagePagesOut>(hw::Opcode::manage_pages,
                                                                 take ? 0 : list, take ? list : 0);
  command.in<ManagePagesIn>()
      .set(ManagePagesIn::op_mod, op_mod)
      .set(ManagePagesIn::embedded_cpu_function, function.embedded_cpu)
      .set(ManagePagesIn::function_id, function.function_id)
      .set(ManagePagesIn::input_num_entries, count);
  return command;
}

}  // namespace

void FirmwarePages::request(PageUser function, int32_t count) {
  if (count != 0) {
    requests_.push_back({function, std::max(count, -max_request)});
  }
}

Result<> FirmwarePages::poll() {
  if (requests_.empty()) {
    return {};
  }
  if (!command_) {
    return begin(requests_.front());
  }
  if (!command_->outcome()) {
    return {};
  }
  Result<> result = end();
  command_.reset();
  requests_.pop_front();
  return result;
}

Result<> FirmwarePages::stock(size_t count) {
  if (count > max_request) {
    return fail(ENOMEM, "the firmware asks for {} pages at once: reopen the device", count);
  }
  while (spare_.size() < count) {
    const size_t pages = std::clamp(count - spare_.size(), min_chunk_pages, max_chunk_pages);
    chunks_.push_back(
        RDMADEV_TRY(memory_.allocate(pages * hw::firmware_page_size, "the firmware's pages")));
    spare_.reserve(std::bit_ceil(is_lent_.size() + pages));
    for_each_page(chunks_.back().runs(), page_4k, [&](Iova page) {
      is_lent_[page] = false;
      spare_.push_back(page);
    });
  }
  return {};
}

// The pages that it offers stay at the end of the spare ones until the firmware has taken them.
Result<Command> FirmwarePages::answer(Request request) {
  if (request.count < 0) {
    return manage_pages(hw::ManagePagesOpMod::take, request.function,
                        std::min<size_t>(-request.count, lent_));
  }
  RDMADEV_TRY(stock(request.count));
  Command command = manage_pages(hw::ManagePagesOpMod::give, request.function, request.count);
  size_t index = 0;
  for (const Iova page : std::span{spare_}.last(request.count)) {
    command.in<ManagePagesIn>().set(ManagePagesIn::pas[index++], page);
  }
  return command;
}

Result<> FirmwarePages::begin(Request request) {
  Result<Command> prepared = catch_bad_alloc([&] { return answer(request); });
  // Answer even on failure, as Linux's page_notify_fail() does, or the waiting command never ends.
  command_ = prepared ? std::move(*prepared)
                      : manage_pages(hw::ManagePagesOpMod::cannot_give, request.function, 0);
  commands_.submit(*command_);
  return prepared ? Result<>{} : tl::unexpected(prepared.error());
}

Result<> FirmwarePages::end() {
  RDMADEV_TRY(Result<>{*command_->outcome()});
  const auto asked = command_->in<ManagePagesIn>();
  const uint32_t count = asked.get(ManagePagesIn::input_num_entries);
  if (asked.get<hw::ManagePagesOpMod>(ManagePagesIn::op_mod) == hw::ManagePagesOpMod::give) {
    for (uint32_t index = 0; index < count; ++index) {
      is_lent_.at(spare_.back()) = true;
      spare_.pop_back();
    }
    lent_ += count;
    return {};
  }
  const auto reply = command_->out<ManagePagesOut>();
  const uint32_t returned = std::min(reply.get(ManagePagesOut::output_num_entries), count);
  for (uint32_t index = 0; index < returned; ++index) {
    const Iova page{reply.get(ManagePagesOut::pas[index])};
    if (const auto known = is_lent_.find(page);
        known != is_lent_.end() && std::exchange(known->second, false)) {
      --lent_;
      spare_.push_back(page);
    }
  }
  return {};
}

}  // namespace rdmadev::mlx5
