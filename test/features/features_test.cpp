// docs/features.md says what each PMD reports on its emulated card.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <set>

#include "lib/rdmadev/pmd.hpp"

namespace rdmadev {
namespace {

#define CAPABILITY(name) {"RDMADEV_CAP_" #name, RDMADEV_CAP_##name}
const std::map<std::string, uint64_t> capabilities = {CAPABILITY(UC),
                                                      CAPABILITY(UD),
                                                      CAPABILITY(XRC),
                                                      CAPABILITY(ATOMIC),
                                                      CAPABILITY(MASKED_ATOMIC),
                                                      CAPABILITY(SRQ),
                                                      CAPABILITY(TAG_MATCHING),
                                                      CAPABILITY(FAST_REG),
                                                      CAPABILITY(INDIRECT_MR),
                                                      CAPABILITY(MW_TYPE_1),
                                                      CAPABILITY(MW_TYPE_2),
                                                      CAPABILITY(RESIZE_CQ)};

#define LIMIT(name) {#name, &rdmadev_info::name}
const std::map<std::string, uint32_t rdmadev_info::*> limits = {
    LIMIT(max_msg_sz),         LIMIT(max_qp),         LIMIT(max_qp_wr), LIMIT(max_sge),
    LIMIT(max_inline_data),    LIMIT(max_qp_rd_atom), LIMIT(max_cqe),   LIMIT(max_mr),
    LIMIT(max_fast_reg_pages), LIMIT(max_srq_wr),     LIMIT(max_tags),  LIMIT(max_mr_ranges)};

const std::array keys = {"link=ib", "pfc=3", "roce=v1", "roce=v2"};

// Empty if it does not open.
std::optional<rdmadev_info> report_of(std::string_view family, std::string_view key) {
  rdmadev_device* device = nullptr;
  if (rdmadev_open(fmt::format("emu_{},{}", family, key).c_str(), &device) != 0) {
    return std::nullopt;
  }
  rdmadev_info info{.size = sizeof info};
  EXPECT_EQ(rdmadev_query(device, &info), 0);
  EXPECT_EQ(rdmadev_close(device), 0);
  return info;
}

TEST(Features, TheManualHasEachRowAsTheDevicesReportIt) {
  std::map<std::string, std::string> rows;
  std::string heading = "| |";
  for (const Pmd& pmd : pmd_table()) {
    const rdmadev_info info = report_of(pmd.name, "").value_or(rdmadev_info{});
    heading += fmt::format(" {} |", pmd.name);
    uint64_t unlisted = info.capabilities;
    for (const auto& [name, bit] : capabilities) {
      rows[name] += (info.capabilities & bit) != 0 ? " yes |" : " no |";
      unlisted &= ~bit;
    }
    EXPECT_EQ(unlisted, 0U) << pmd.name;
    for (const auto& [name, member] : limits) {
      rows[name] += fmt::format(" {} |", info.*member);
    }
    for (const char* key : keys) {
      rows[key] += report_of(pmd.name, key) ? " yes |" : " no |";
    }
  }
  std::set<std::string> lines;
  std::ifstream page{"docs/features.md"};
  for (std::string line; std::getline(page, line);) {
    lines.insert(line);
  }
  EXPECT_TRUE(lines.contains(heading)) << heading;
  for (const auto& [name, cells] : rows) {
    const std::string row = fmt::format("| `{}` |{}", name, cells);
    EXPECT_TRUE(lines.contains(row)) << row;
  }
}

}  // namespace
}  // namespace rdmadev
