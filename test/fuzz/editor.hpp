// Most targets run a genuine exchange, and the fuzzer's input says how to damage its messages. So
// they start deep inside each protocol, with no corpus.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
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

  template <class Byte>
  void edit(std::span<Byte> message) {
    while (!message.empty() && chooses()) {
      // Headers matter most, so a place near the start is likelier.
      const auto place = take<uint16_t>();
      message[(place >= 0xc000 ? place : place % 256) % message.size()] = take<Byte>();
    }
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
void neighbours(Editor& editor);
void mads(Editor& editor);
void connections(Editor& editor);
void capsules(Editor& editor);
void firmware_file(Editor& editor);
void card(Editor& editor, const char* emulator);

}  // namespace fuzz
