// A card's reads and writes of host memory, by IOVA.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include "lib/base/bits.hpp"
#include "lib/base/endian.hpp"
#include "lib/emu/bus_counts.hpp"
#include "lib/emu/engines.hpp"
#include "lib/emu/pci_model.hpp"

namespace rdmadev::emu {

enum class DmaDirection : uint8_t { read, write };

class Dma {
 public:
  explicit Dma(PciHost& host, Engines engines = {})
      : host_(host), engines_(engines), caches_(engines.count == 1 ? 1 : Engines::most) {}

  // Memory from span() stays valid for as long as this stays the same.
  uint64_t epoch() const { return host_.dma_epoch(); }

  // Where to count PCIe transactions; null counts nothing. The card reports them itself, since only
  // it knows which accesses make up one.
  void count_in(BusCounts* counts) { counts_ = counts; }
  bool is_counted() const { return counts_ != nullptr; }
  void count(Transaction kind, uint64_t bytes) const {
    if (is_counted()) [[unlikely]] {
      counts_->add(kind, bytes);
    }
  }

  // The first part of the range, as far as it is consecutive here. Empty if the host refuses.
  std::span<std::byte> span(Iova iova, uint64_t length, DmaDirection direction) {
    const DmaWindow& window = window_at(iova);
    const uint64_t offset = offset_in(window, iova);
    if (offset >= window.length || (direction == DmaDirection::write && !window.writable))
        [[unlikely]] {
      return {};
    }
    return {window.memory + offset, std::min(length, window.length - offset)};
  }

  // These two stop at the first byte that the host refuses.
  [[nodiscard]] bool read(Iova from, std::span<std::byte> to) {
    return each_part(from, to.size(), DmaDirection::read, [&](auto part, size_t done) {
      std::memcpy(to.data() + done, part.data(), part.size());
    });
  }

  [[nodiscard]] bool write(Iova to, std::span<const std::byte> from) {
    return each_part(to, from.size(), DmaDirection::write, [&](auto part, size_t done) {
      std::memcpy(part.data(), from.data() + done, part.size());
    });
  }

  template <class T>
  std::optional<T> load(Iova from) {
    T value;
    if (const auto part = span(from, sizeof value, DmaDirection::read); part.size() == sizeof value)
        [[likely]] {
      std::memcpy(&value, part.data(), sizeof value);
    } else if (!read(from, std::as_writable_bytes(std::span{&value, 1}))) {
      return std::nullopt;
    }
    return value;
  }

  template <class T>
  [[nodiscard]] bool store(Iova to, const T& value) {
    if (const auto part = span(to, sizeof value, DmaDirection::write); part.size() == sizeof value)
        [[likely]] {
      std::memcpy(part.data(), &value, sizeof value);
      return true;
    }
    return write(to, std::as_bytes(std::span{&value, 1}));
  }

  // An acquire load of an aligned word that the host may change at any time. Inline, because GCC
  // returns an optional through stores that cannot be forwarded.
  template <std::unsigned_integral Word>
  [[gnu::always_inline]] std::optional<Word> observe(Iova from) {
    const auto part = span(from, sizeof(Word), DmaDirection::read);
    if (part.size() != sizeof(Word)) [[unlikely]] {
      return std::nullopt;
    }
    return __atomic_load_n(reinterpret_cast<const Word*>(part.data()), __ATOMIC_ACQUIRE);
  }

  // Reads a big-endian counter in that way.
  [[gnu::always_inline]] std::optional<uint32_t> observe_record(Iova from) {
    const auto word = observe<uint32_t>(from);
    return word ? std::optional{Be32::from_raw(*word).value()} : std::nullopt;
  }

  // A release store of a word that the host polls.
  template <std::unsigned_integral Word>
  [[nodiscard]] bool publish(Iova to, Word value) {
    const auto part = span(to, sizeof value, DmaDirection::write);
    if (part.size() != sizeof value || to_underlying(to) % sizeof value != 0) {
      return store(to, value);
    }
    __atomic_store_n(reinterpret_cast<Word*>(part.data()), value, __ATOMIC_RELEASE);
    return true;
  }

 private:
  struct alignas(64) Cache {
    uint64_t epoch = 0;
    std::array<DmaWindow, 256> windows{};
  };

  static uint64_t offset_in(const DmaWindow& window, Iova iova) {
    return to_underlying(iova) - to_underlying(window.start);
  }

  const DmaWindow& window_at(Iova iova) {
    Cache& cache = caches_[engines_.current()];
    if (cache.epoch != host_.dma_epoch()) [[unlikely]] {
      cache.windows.fill({});
      cache.epoch = host_.dma_epoch();
    }
    DmaWindow& window = cache.windows[(to_underlying(iova) >> 12) % cache.windows.size()];
    if (offset_in(window, iova) >= window.length) [[unlikely]] {
      window = host_.translate(iova);
    }
    return window;
  }

  template <class Copy>
  bool each_part(Iova start, size_t length, DmaDirection direction, const Copy& copy) {
    for (size_t done = 0; done < length;) {
      const auto part = span(Iova{to_underlying(start) + done}, length - done, direction);
      if (part.empty()) {
        return false;
      }
      copy(part, done);
      done += part.size();
    }
    return true;
  }

  PciHost& host_;
  BusCounts* counts_ = nullptr;
  Engines engines_;
  std::vector<Cache> caches_;
};

// A counter in host memory that the driver advances.
class DoorbellRecord {
 public:
  DoorbellRecord(Dma& dma, uint64_t address) : dma_(&dma), address_{address} {}

  [[gnu::always_inline]] std::optional<uint32_t> read() const {
    dma_->count(Transaction::dma_read, sizeof(Be32));
    return peek();
  }
  // For a command, whose own traffic is not counted.
  [[gnu::always_inline]] std::optional<uint32_t> peek() const {
    return dma_->observe_record(address_);
  }

 private:
  Dma* dma_;
  Iova address_;
};

}  // namespace rdmadev::emu
