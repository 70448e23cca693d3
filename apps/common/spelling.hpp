// Names the right flag for a mistyped one.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

namespace app {

// Damerau's: the fewest letters to insert, delete, replace, or swap with the next.
inline size_t edit_distance(std::string_view from, std::string_view to) {
  // The distance from the first i letters of one to the first j of the other.
  std::vector distance(from.size() + 1, std::vector<size_t>(to.size() + 1));
  std::iota(distance[0].begin(), distance[0].end(), 0);
  for (size_t i = 1; i <= from.size(); ++i) {
    distance[i][0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t replaced = distance[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      distance[i][j] = std::min({replaced, distance[i - 1][j] + 1, distance[i][j - 1] + 1});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        distance[i][j] = std::min(distance[i][j], distance[i - 2][j - 2] + 1);
      }
    }
  }
  return distance.back().back();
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
