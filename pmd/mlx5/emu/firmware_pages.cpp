#include "pmd/mlx5/emu/firmware_pages.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;

constexpr size_t pages_per_request = 32;
constexpr size_t pages_per_patrol = 16;
constexpr std::array<uint64_t, 2> stamp_offsets = {0, hw::firmware_page_size - sizeof(uint64_t)};

uint64_t stamp_of(Iova page) { return ~to_underlying(page); }

}  // namespace

void FirmwarePages::add_commands(CommandTable& commands) {
  commands.add<hw::QueryPagesIn, hw::QueryPagesOut>(
      hw::Opcode::query_pages, [this](const auto& call) { return query(call); });
  commands.add(hw::Opcode::manage_pages, this, &FirmwarePages::manage);
}

void FirmwarePages::set_running(bool running) {
  running_ = running;
  denied_ = false;
  request_ = 0;
}

void FirmwarePages::forget() {
  set_running(false);
  pages_.clear();
  known_.clear();
}

size_t FirmwarePages::needed() const {
  if (!running_) {
    return 0;
  }
  const size_t further_contexts = contexts_ - std::min(contexts_, initial_contexts);
  return boot_pages + init_pages + divide_up(further_contexts, contexts_per_page);
}

Outcome<> FirmwarePages::claim_context() {
  ++contexts_;
  const bool fits = needed() <= held();
  const bool can_ask = listening_ && !std::exchange(denied_, false);
  // A card keeps many kinds of memory, so it may ask for pages while it has some to spare.
  if (fits && !(can_ask && whim_.one_in(8))) {
    return {};
  }
  --contexts_;
  if (!listening_) {
    return refuse(CommandStatus::no_resources,
                  "the firmware needs pages, and no EQ subscribes to page requests");
  }
  if (!can_ask) {
    return refuse(CommandStatus::no_resources, "the driver could not give the pages asked for");
  }
  if (request_ <= 0) {
    request_ = static_cast<int32_t>(pages_per_request - whim_.below(pages_per_request));
    announced_ = false;
  }
  starved_ = true;
  return refuse(CommandStatus::no_resources, "the firmware awaits pages");
}

std::optional<int32_t> FirmwarePages::take_request() {
  if (!listening_) {
    return std::nullopt;
  }
  if (request_ == 0 && (spare() > 2 * pages_per_request || (spare() > 0 && whim_.one_in(8)))) {
    const size_t kept = whim_.awkward() ? whim_.below(spare()) : pages_per_request;
    request_ = -static_cast<int32_t>(spare() - kept);
    announced_ = false;
  }
  if (request_ == 0 || std::exchange(announced_, true)) {
    return std::nullopt;
  }
  return request_;
}

Outcome<> FirmwarePages::query(const Call<hw::QueryPagesIn, hw::QueryPagesOut>& call) const {
  RDMADEV_TRY(check_function(call.in));
  call.out.set(hw::QueryPagesOut::embedded_cpu_function, embedded_cpu_);
  const auto short_of = [&](size_t total) { return total - std::min(total, held()); };
  switch (static_cast<hw::QueryPagesOpMod>(call.op_mod)) {
    case hw::QueryPagesOpMod::boot_pages:
      call.out.set(hw::QueryPagesOut::num_pages, short_of(boot_pages));
      return {};
    case hw::QueryPagesOpMod::init_pages:
      call.out.set(hw::QueryPagesOut::num_pages, short_of(boot_pages + init_pages));
      return {};
    case hw::QueryPagesOpMod::regular_pages:
      call.out.set(hw::QueryPagesOut::num_pages, request_);
      return {};
  }
  return refuse(CommandStatus::bad_operation, "there is no kind of pages {}", call.op_mod);
}

Outcome<> FirmwarePages::manage(const ManageCall& call) {
  RDMADEV_TRY(check_function(call.in));
  switch (static_cast<hw::ManagePagesOpMod>(call.op_mod)) {
    case hw::ManagePagesOpMod::cannot_give:
      denied_ = request_ > 0;
      request_ = 0;
      return {};
    case hw::ManagePagesOpMod::give:
      return accept(call);
    case hw::ManagePagesOpMod::take:
      return give_back(call);
  }
  return refuse(CommandStatus::bad_operation, "there is no page operation {}", call.op_mod);
}

Outcome<> FirmwarePages::accept(const ManageCall& call) {
  const uint32_t count = call.in.get(hw::ManagePagesIn::input_num_entries);
  if (call.in_tail.size() / sizeof(Be64) < count) {
    return refuse(CommandStatus::bad_input_length, "{} pages are given, but only {} are listed",
                  count, call.in_tail.size() / sizeof(Be64));
  }
  const size_t before = held();
  for (uint32_t i = 0; i < count; ++i) {
    if (auto adopted = adopt(Iova{call.in.get(hw::ManagePagesIn::pas[i])}); !adopted) {
      while (held() > before) {
        drop_last();
      }
      return adopted;
    }
  }
  request_ = std::min(request_, 0);
  return {};
}

Outcome<> FirmwarePages::adopt(Iova page) {
  const uint64_t address = to_underlying(page);
  if (address % hw::firmware_page_size != 0) {
    return refuse(CommandStatus::bad_parameter, "the page at {:#x} is not aligned", address);
  }
  if (known_.contains(page)) {
    return refuse(CommandStatus::bad_parameter, "the page at {:#x} is given twice", address);
  }
  for (const uint64_t offset : stamp_offsets) {
    if (!dma_.store(page + offset, stamp_of(page))) {
      return refuse(CommandStatus::bad_parameter, "the page at {:#x} is not mapped for writing",
                    address);
    }
  }
  pages_.push_back(page);
  known_.insert(page);
  return {};
}

Outcome<> FirmwarePages::give_back(const ManageCall& call) {
  const uint32_t asked = call.in.get(hw::ManagePagesIn::input_num_entries);
  if (call.out_tail.size() / sizeof(Be64) < asked) {
    return refuse(CommandStatus::bad_output_length,
                  "{} pages are asked for, but the reply has room for {}", asked,
                  call.out_tail.size() / sizeof(Be64));
  }
  size_t count = std::min<size_t>(asked, spare());
  if (count > 0) {
    count -= whim_.below(count);
  }
  for (size_t i = 0; i < count; ++i) {
    std::swap(pages_[held() - 1 - whim_.below(held())], pages_.back());
    call.out.set(hw::ManagePagesOut::pas[i], to_underlying(pages_.back()));
    drop_last();
  }
  call.out.set(hw::ManagePagesOut::output_num_entries, count);
  request_ = std::max(request_, 0);
  return {};
}

void FirmwarePages::drop_last() {
  known_.erase(pages_.back());
  pages_.pop_back();
}

bool FirmwarePages::intact(Iova page) {
  return std::ranges::all_of(stamp_offsets, [&](uint64_t offset) {
    return dma_.load<uint64_t>(page + offset) == stamp_of(page);
  });
}

std::optional<Iova> FirmwarePages::patrol() {
  for (size_t i = 0; i < std::min(pages_per_patrol, held()); ++i) {
    if (const Iova page = pages_[patrolled_++ % held()]; !intact(page)) {
      return page;
    }
  }
  return std::nullopt;
}

std::optional<Iova> FirmwarePages::check_all() {
  const auto lost = std::ranges::find_if(pages_, [&](Iova page) { return !intact(page); });
  return lost == pages_.end() ? std::nullopt : std::optional{*lost};
}

}  // namespace rdmadev::mlx5::emu
