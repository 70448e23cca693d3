// Lets a run's programs use the fabric's addresses in socket calls.
#pragma once

#include <filesystem>

#include "apps/run/place.hpp"

namespace run {

// Preloads the library of that folder which puts loopback addresses in the place of the fabric's.
void serve_addresses(const Place& place, const std::filesystem::path& libraries);

}  // namespace run
