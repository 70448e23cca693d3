// Whether this machine and this user are ready for a card. It only reads.
#pragma once

#include <span>
#include <string>

namespace info {

struct Findings {
  std::string text;
  unsigned problems = 0;
};

// Each begins with the address of any PCI function. Of its keys, only noiommu= counts.
Findings check_machine(std::span<const std::string> specs);

}  // namespace info
