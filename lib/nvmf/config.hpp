// What a target serves, and the file that says so.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace nvmf {

using Uuid = std::array<uint8_t, 16>;

struct NamespaceConfig {
  uint32_t nsid = 1;
  std::filesystem::path file;  // or else RAM
  uint64_t ram_bytes = 0;
  uint32_t block_size = 0;  // 0 takes a block device's own, or 512
  bool read_only = false;
  std::optional<Uuid> uuid;
};

// Targets that serve one subsystem must give their controllers different IDs.
struct ControllerIds {
  static constexpr uint16_t highest = 0xffef;

  uint16_t first = 1;
  uint16_t last = highest;
};

struct SubsystemConfig {
  std::string nqn;
  std::vector<std::string> allowed_hosts;
  std::vector<NamespaceConfig> namespaces;
  bool allow_any_host = false;
  ControllerIds controller_ids;
};

bool is_nqn(std::string_view text);

// Each throws if the text is not what it reads.
std::string parse_nqn(std::string_view text);
uint64_t parse_size(std::string_view text);  // 4096, 4k, 1.5 GiB: units are powers of 1,024
uint32_t parse_block_size(std::string_view text);
ControllerIds parse_controller_ids(std::string_view text);  // 1-999
Uuid parse_uuid(std::string_view text);
std::vector<SubsystemConfig> read_config(const std::filesystem::path& file);

}  // namespace nvmf
