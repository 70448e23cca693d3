// The file that a card's owner attaches to a bug report.
#pragma once

#include <cstdio>
#include <span>
#include <string>

namespace info {

// The versions of rdmadev, DPDK and Linux.
std::string describe_system();

// These need the EAL. They return whether every device opened, passed its self-test and closed.
bool report_device(std::FILE* out, const std::string& spec);
bool write_report(const std::string& path, const std::string& preflight,
                  std::span<const std::string> specs);

}  // namespace info
