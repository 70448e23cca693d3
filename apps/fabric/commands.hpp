// What rdmadev-fabric does to a running fabric. A member is given by its place, from 0.
#pragma once

#include <nlohmann/json.hpp>
#include <vector>

#include "apps/common/failure.hpp"
#include "lib/emu/fabric/folder.hpp"

namespace operate {

namespace emu = rdmadev::emu;
using emu::fabric::Folder;
// An array of objects with the same keys, which is printed as a table or as JSON.
using Rows = nlohmann::ordered_json;

using app::value_of;

Rows list_members(const Folder& fabric);
Rows list_traffic(const Folder& fabric);
Rows list_faults(const Folder& fabric);

// For everyone, for one member, or between two. It replaces the rule that they had.
void set_faults(const Folder& fabric, const std::vector<unsigned>& members,
                const emu::Faults& faults);
void clear_all_faults(const Folder& fabric);
void set_link(const Folder& fabric, unsigned member, bool is_up);
// These then reach only each other.
void partition(const Folder& fabric, const std::vector<unsigned>& members);
void heal(const Folder& fabric);

// Until SIGINT or SIGTERM, or until it has that many packets. Returns their number.
uint64_t capture(const Folder& fabric, const std::string& file, uint64_t most_packets);

}  // namespace operate
