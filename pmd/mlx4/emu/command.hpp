// A command as its handler sees it, and how a handler says no.
#pragma once

#include <functional>
#include <unordered_map>

#include "lib/base/log.hpp"
#include "lib/emu/card/command_log.hpp"
#include "lib/emu/dma.hpp"
#include "pmd/mlx4/hw/opcode.hpp"

namespace rdmadev::mlx4::emu {

namespace generic = rdmadev::emu;
using hw::CommandStatus;
using hw::Opcode;

// Within the firmware, an Error's code is a CommandStatus.
template <class... Args>
[[nodiscard]] tl::unexpected<Error> refuse(CommandStatus status, fmt::format_string<Args...> reason,
                                           Args&&... args) {
  return fail(to_underlying(status), reason, std::forward<Args>(args)...);
}

Result<> check_limit(std::string_view field, uint64_t value, uint64_t limit);

// For a broken rule that no status or completion can report.
template <class... Args>
[[gnu::cold]] void warn(fmt::format_string<Args...> format, Args&&... args) {
  log(LogLevel::warning, "emulated ConnectX-3: {}",
      fmt::format(format, std::forward<Args>(args)...));
}

struct Command {
  Opcode opcode;
  uint8_t op_modifier;
  uint32_t modifier;
  uint64_t in_param;
  uint64_t out_param;  // a mailbox, or for the handler to set
  generic::Dma& dma;
  bool logged;
  std::string input_text;
  std::string output_text;

  Result<> read(std::span<std::byte> to, size_t offset = 0) const;
  Result<> write(std::span<const std::byte> from) const;

  // Entry n of the input mailbox.
  template <class Layout>
  Result<Record<Layout>> input(size_t n = 0) {
    Record<Layout> record;
    RDMADEV_TRY(read(record.view().bytes(), n * Layout::size_bytes));
    if (logged) {
      input_text += describe(record.view());
    }
    return record;
  }

  template <class Layout>
  Result<> output(const Record<Layout>& record) {
    if (logged) {
      output_text += describe(record.view());
    }
    return write(record.view().bytes());
  }
};

class CommandTable {
 public:
  using Handler = std::function<Result<>(Command&)>;

  void add(Opcode opcode, Handler handler) { handlers_[opcode] = std::move(handler); }
  template <class Owner, class Method>
  void add(Opcode opcode, Owner* owner, Method method) {
    add(opcode, [=](Command& command) { return (owner->*method)(command); });
  }

  const Handler* find(Opcode opcode) const {
    const auto found = handlers_.find(opcode);
    return found == handlers_.end() ? nullptr : &found->second;
  }

 private:
  std::unordered_map<Opcode, Handler> handlers_;
};

}  // namespace rdmadev::mlx4::emu
