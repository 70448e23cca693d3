// Names the right word for a mistyped one.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <tuple>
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

// "; the nearest is NAME", or nothing if none is near. A name that is a slip away comes first, and
// then one that contains what was typed.
inline std::string suggest_nearest(std::string_view typed, const std::vector<std::string>& names,
                                   std::string_view prefix = "") {
  constexpr size_t longest = 64;
  typed = typed.substr(0, longest);
  const auto rank = [&](const std::string& name) {
    const size_t distance = edit_distance(typed, name);
    return std::tuple{distance > 1, name.find(typed) == std::string::npos, distance};
  };
  if (typed.size() < 2 || names.empty()) {
    return {};
  }
  const std::string nearest = std::ranges::min(names, {}, rank);
  const auto [is_no_slip, is_no_part, distance] = rank(nearest);
  return is_no_slip && is_no_part && 2 * distance > typed.size()
             ? ""
             : fmt::format("; the nearest is {}{}", prefix, nearest);
}

// `names` are the long flags, without their dashes.
inline std::string name_unknown_flag(std::string_view word, const std::vector<std::string>& names) {
  word = word.substr(0, word.find('='));
  const std::string_view typed = word.substr(std::min(word.find_first_not_of('-'), word.size()));
  return fmt::format("unknown option {:.64}{}", word, suggest_nearest(typed, names, "--"));
}

}  // namespace app
