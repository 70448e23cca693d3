// Manuals write the name of a firmware command in capitals, and so do messages.
#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace rdmadev {

inline std::string capitals(std::string_view name) {
  std::string text{name};
  std::ranges::transform(text, text.begin(),
                         [](unsigned char letter) { return std::toupper(letter); });
  return text;
}

}  // namespace rdmadev
