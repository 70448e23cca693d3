// Most targets run a genuine exchange, and the fuzzer's input says how to damage its messages. So
// they start deep inside each protocol, with no corpus.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>
#include <vector>

namespace fuzz {

class Editor {
 public:
  explicit Editor(std::span<const std::byte> input) : rest_(input) {}

  std::span<const std::byte> rest() const { return rest_; }
  bool is_spent() const { return rest_.empty(); }

  // Zero, once the input is spent.
  template <class T = uint8_t>
  T take() {
    T value{};
    if (rest_.size() >= sizeof value) {
      std::memcpy(&value, rest_.data(), sizeof value);
    }
    rest_ = rest_.subspan(std::min(sizeof value, rest_.size()));
    return value;
  }
  bool chooses() { return take() >= 192; }
  auto& pick(auto&& choices) {
    return choices[(std::size(choices) > 256 ? take<uint16_t>() : take()) % std::size(choices)];
  }
  // As likely to be small as large.
  uint64_t number() {
    const unsigned shift = take() % 64;
    return chooses() ? (uint64_t{1} << shift) - take() % 2 : take<uint64_t>() >> shift;
  }

  template <class Byte>
  void edit(std::span<Byte> message) {
    while (!message.empty() && chooses()) {
      // Headers matter most, so a place near the start is likelier.
      const auto place = take<uint16_t>();
      message[(place >= 0xc000 ? place : place % 256) % message.size()] = take<Byte>();
    }
  }

  // Cuts pieces out of the text, and puts bytes of the input in.
  std::string garbled(std::string text) {
    while (chooses()) {
      const size_t place = take<uint16_t>() % (text.size() + 1);
      text.erase(place, take() % 8);
      for (unsigned count = take() % 8; count != 0; --count) {
        text.insert(place, 1, take<char>());
      }
    }
    return text;
  }

  // What arrives in the message's stead: any number of copies, each of any length.
  template <class Byte>
  std::vector<std::vector<Byte>> deliveries(const std::vector<Byte>& message) {
    std::vector<std::vector<Byte>> copies(chooses() ? take() % 4 : 1, message);
    for (std::vector<Byte>& copy : copies) {
      if (chooses()) {
        copy.resize(take<uint16_t>() % (message.size() + 64));
        copy.shrink_to_fit();  // for the sanitizer
      }
      edit(std::span{copy});
    }
    return copies;
  }

 private:
  std::span<const std::byte> rest_;
};

inline void insist(bool invariant, const char* text) {
  if (!invariant) {
    std::fprintf(stderr, "FAILED: %s\n", text);
    std::abort();
  }
}

void roce_packets(Editor& editor);
void infiniband_packets(Editor& editor);
void bundles(Editor& editor);
void fabric_memory(Editor& editor);
void fabric_mads(Editor& editor);
void memif(Editor& editor);
void neighbours(Editor& editor);
void mads(Editor& editor);
void connections(Editor& editor);
void capsules(Editor& editor);
void firmware_file(Editor& editor);
void device_keys(Editor& editor);
void model_file(Editor& editor);
void target_configuration(Editor& editor);
void running_card(Editor& editor, const char* emulator);
void starting_card(Editor& editor, const char* emulator);

}  // namespace fuzz
