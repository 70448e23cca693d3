// The file that a card's owner attaches to a bug report.
#pragma once

#include <chrono>
#include <cstdio>
#include <span>
#include <string>

#include "apps/common/device.hpp"

namespace info {

// The versions of rdmadev, DPDK and Linux.
std::string describe_system();

// A card's link takes seconds to come back from the reset. If it stays down, this says so on `out`.
void await_link_of_card(std::FILE* out, const app::Device& device, std::chrono::seconds patience);

// Fails if a report of that name would replace a file that one of the devices has yet to read.
void check_report_path(const std::string& path, std::span<const std::string> specs);

// These need the EAL. They return whether every device opened, passed its self-test and closed.
bool report_device(std::FILE* out, const std::string& spec);
bool write_report(const std::string& path, const std::string& preflight,
                  std::span<const std::string> specs);

}  // namespace info
