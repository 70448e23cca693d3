// Whether this machine and this user are ready for a card. It only reads.
#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string>

namespace info {

using Json = nlohmann::ordered_json;

struct Findings {
  std::string text;
  Json json;  // the same findings; docs/operating.md lists the keys
  unsigned problems = 0;
};

// Each begins with the address of any PCI function. Of its keys, only noiommu= counts.
Findings check_machine(std::span<const std::string> specs);

}  // namespace info
