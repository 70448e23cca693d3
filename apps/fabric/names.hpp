// How users name a fabric and its members.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "apps/common/failure.hpp"
#include "lib/common/quantity.hpp"
#include "lib/emu/fabric/member_file.hpp"

namespace fabric_names {

inline constexpr const char* default_fabric = "default";

// For a name that becomes that of a file.
inline std::string plain_name(std::string_view option, std::string name, size_t longest) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  if (name.empty() || name.size() > longest || name[0] == '.' ||
      !std::ranges::all_of(name, is_plain)) {
    app::fail("{} takes 1 to {} letters, digits, '-', '_' and '.', with no '.' first", option,
              longest);
  }
  return name;
}

// It is named by the user's ID outside the user namespace, since every rootless container has a
// user 0.
inline std::filesystem::path folder_of_named_fabrics() {
  uint64_t user = geteuid();
  std::ifstream map{"/proc/self/uid_map"};
  for (uint64_t inside = 0, outside = 0, count = 0; map >> inside >> outside >> count;) {
    if (user - inside < count) {
      user += outside - inside;
      break;
    }
  }
  return fmt::format("/dev/shm/rdmadev-{}", user);
}

inline bool names_a_folder(const std::string& fabric) { return fabric.find('/') != fabric.npos; }

inline std::filesystem::path fabric_folder(const std::string& fabric) {
  constexpr size_t longest_name = 64;
  return names_a_folder(fabric)
             ? std::filesystem::absolute(fabric)
             : folder_of_named_fabrics() / plain_name("--fabric", fabric, longest_name);
}

// From "3" or "192.0.2.3".
inline std::optional<unsigned> place_of_member(std::string_view text) {
  constexpr std::string_view subnet = "192.0.2.";
  text.remove_prefix(text.starts_with(subnet) ? subnet.size() : 0);
  const unsigned number = rdmadev::parse_number<unsigned>(text).value_or(0);
  return number >= 1 && number <= rdmadev::emu::fabric::most_members ? std::optional{number - 1}
                                                                     : std::nullopt;
}

}  // namespace fabric_names
