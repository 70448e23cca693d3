// The file that a card's owner attaches to a bug report.
#pragma once

#include <span>
#include <string>

namespace info {

// It needs the EAL. Returns whether every device opened, passed its self-test and closed.
bool write_report(const std::string& path, const std::string& preflight,
                  std::span<const std::string> specs);

}  // namespace info
