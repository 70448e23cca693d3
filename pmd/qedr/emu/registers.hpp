// The chip's address space, which keeps whatever is written to it, and what the card does by the
// values there alone: the DMAE's copies, and walks of the ILT.
#pragma once

#include <memory>

#include "lib/base/log.hpp"
#include "lib/base/reserve.hpp"
#include "lib/emu/card/command_log.hpp"
#include "lib/emu/dma.hpp"
#include "pmd/qedr/hw/registers.hpp"

namespace rdmadev::qedr::emu {

namespace generic = rdmadev::emu;
using generic::DmaDirection;

// For what a card would do silently, or answer with a bare code.
template <class... Args>
[[gnu::cold]] void complain(generic::CommandLog& log, fmt::format_string<Args...> format,
                            Args&&... args) {
  const Error reason = fail(EINVAL, format, std::forward<Args>(args)...).value();
  rdmadev::log(LogLevel::warning, "emulated FastLinQ: refused {}", reason.text());
  log.write_if_enabled([&] { return "refused " + reason.message; });
}

class Registers {
 public:
  static constexpr uint32_t space_size = 32 << 20;

  explicit Registers(generic::Dma& dma) : dma_(dma) {}

  void clear() { pages_.clear(); }

  // The value must not cross 4 KiB.
  template <class T = uint32_t>
  T get(uint32_t address) const {
    const auto page = pages_.find(address / page_size);
    return page == pages_.end() ? T{} : load<T>(&page->second[address % page_size]);
  }
  template <class T = uint32_t>
  void set(uint32_t address, std::type_identity_t<T> value) {
    store(at(address), value);
  }
  template <class Layout>
  View<Layout> view(uint32_t address) {
    return View<Layout>{at(address)};
  }

  // As the host sees it.
  uint32_t read(uint32_t address) const;
  static bool is_wide(uint32_t address);

  Result<> run_dmae(uint32_t channel, generic::CommandLog& log);

  // Each gives the host memory that the ILT maps for it.
  Result<Iova> connection_context(uint32_t cid) const;
  Result<Iova> task_context(uint32_t itid) const;
  Result<Iova> srq_context(uint32_t srq) const;

 private:
  static constexpr uint32_t page_size = 4096;
  struct IltClient;

  std::byte* at(uint32_t address);
  Result<Iova> walk_ilt(const IltClient& client, uint32_t index, uint32_t size, uint32_t per_page,
                        uint64_t skipped_bytes = 0) const;

  generic::Dma& dma_;
  reserve::UnorderedMap<uint32_t, std::array<std::byte, page_size>> pages_;
};

}  // namespace rdmadev::qedr::emu
