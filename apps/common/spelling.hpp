// Names the right flag for a mistyped one.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

namespace app {

// Levenshtein's: the fewest letters to insert, delete or replace.
inline size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at) {
      const size_t replaced = diagonal + (letter == to[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({replaced, row[at] + 1, row[at - 1] + 1}));
    }
  }
  return row.back();
}

// `names` are the long flags, without their dashes. One that contains what was typed comes first.
inline std::string name_unknown_flag(std::string_view word, const std::vector<std::string>& names) {
  constexpr size_t longest = 64;
  word = word.substr(0, std::min(word.find('='), longest));
  const std::string_view typed = word.substr(std::min(word.find_first_not_of('-'), word.size()));
  if (typed.size() < 2) {
    return fmt::format("unknown option {}", word);
  }
  const std::string& nearest = *std::ranges::min_element(names, {}, [&](const std::string& name) {
    return std::pair{name.find(typed) == std::string::npos, edit_distance(typed, name)};
  });
  return fmt::format("unknown option {}; the nearest is --{}", word, nearest);
}

}  // namespace app
