// The one grammar for sizes and counts: in options, device keys, scripts and configuration files.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rdmadev {

// Text that was pasted from a web page has no-break spaces.
inline std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view blanks[] = {" ", "\t", "\r", "\n", "\u00a0"};
  for (size_t before = 0; text.size() != before;) {
    before = text.size();
    for (const std::string_view blank : blanks) {
      text.remove_prefix(text.starts_with(blank) ? blank.size() : 0);
      text.remove_suffix(text.ends_with(blank) ? blank.size() : 0);
    }
  }
  return text;
}

inline std::string lower_case(std::string_view given) {
  std::string text{given};
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

// For a plain number, with no unit, prefix or blank. Empty unless it is all of the text, and fits.
template <class Number>
std::optional<Number> parse_number(std::string_view text, auto... base) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return error == std::errc{} && end == text.end() ? std::optional{value} : std::nullopt;
}

// The power of two that a unit stands for: 10 for "k", "kb", "ki" and "kib", and 0 for "" and "b".
inline std::optional<int> shift_of_unit(std::string_view unit) {
  constexpr std::string_view prefixes = "kmgt";
  int shift = 0;
  if (const size_t power = unit.empty() ? unit.npos : prefixes.find(unit[0]); power != unit.npos) {
    shift = 10 * static_cast<int>(power + 1);
    unit.remove_prefix(unit.substr(1).starts_with('i') ? 2 : 1);
  }
  return unit.empty() || unit == "b" ? std::optional{shift} : std::nullopt;
}

// Reads 4096, 0x1000, 4k, 4KB or "1.5 GiB", in any letter case. Units are powers of 1,024, and a
// leading 0 does not mean octal. A fraction of a unit is rounded down to a whole number.
inline std::optional<uint64_t> parse_quantity(std::string_view given) {
  const std::string text = lower_case(without_blanks(given));
  const bool is_hexadecimal = text.starts_with("0x");
  const bool has_fraction = !is_hexadecimal && text.find('.') != std::string::npos;
  const char* const first = text.data() + (is_hexadecimal ? 2 : 0);
  const char* const last = text.data() + text.size();

  uint64_t whole = 0;
  double fractional = 0;
  const auto [end, error] = has_fraction
                                ? std::from_chars(first, last, fractional, std::chars_format::fixed)
                                : std::from_chars(first, last, whole, is_hexadecimal ? 16 : 10);
  const std::optional<int> shift = shift_of_unit(without_blanks({end, last}));
  if (error != std::errc{} || !shift) {
    return std::nullopt;
  }
  if (!has_fraction) {
    return whole <= UINT64_MAX >> *shift ? std::optional{whole << *shift} : std::nullopt;
  }
  // Above 2^53 a double no longer holds every whole number.
  const double scaled = std::ldexp(fractional, *shift);
  if (std::signbit(scaled) || scaled > 0x1p53 || (*shift == 0 && scaled != std::floor(scaled))) {
    return std::nullopt;
  }
  return static_cast<uint64_t>(scaled);
}

}  // namespace rdmadev
