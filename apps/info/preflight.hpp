// Whether this machine and this user are ready for a card. It only reads.
#pragma once

#include <span>
#include <string>

namespace info {

struct Findings {
  std::string text;
  unsigned problems = 0;
};

// The addresses may be those of any PCI functions.
Findings check_machine(std::span<const std::string> addresses);

}  // namespace info
