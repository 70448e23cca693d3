// A fixture for tests that read what an emulated card has logged and counted.
#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "test/support/loopback.hpp"

namespace rdmadev::test {

class LoggedCard : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(device != nullptr ? rdmadev_close(device) : 0, 0) << rdmadev_error();
    std::remove(log_path.c_str());
  }

  // The lines that begin with this word, and have been written since the last call.
  std::vector<std::string> new_lines(std::string_view first_word = "") {
    std::ifstream log{log_path};
    log.seekg(bytes_read_);
    std::vector<std::string> lines;
    for (std::string line; std::getline(log, line);) {
      bytes_read_ += std::ssize(line) + 1;
      if (line.starts_with(first_word)) {
        lines.push_back(line);
      }
    }
    return lines;
  }

  // One of the card's totals, such as "dma_reads". It logs them when a command follows bus traffic.
  uint64_t total(const std::string& name, rdmadev_qp* any_qp) {
    rdmadev_qp_attr attr{.size = sizeof attr};
    check(rdmadev_query_qp(any_qp, &attr));
    for (const std::string& line : new_lines("bus ")) {
      totals_ = line;
    }
    return totals_.empty() ? 0 : std::stoull(totals_.substr(totals_.find(name) + name.size() + 1));
  }

  static rdmadev_wc_status run(rdmadev_qp* qp, rdmadev_cq* cq, const rdmadev_send_wr& request) {
    check(rdmadev_post_send(qp, &request, 1) - 1);
    rdmadev_wc completion{};
    for (unsigned polls = 0; rdmadev_poll(cq, &completion, 1) == 0; ++polls) {
      if (polls == 1'000'000) {
        throw std::runtime_error("the request did not complete");
      }
    }
    return static_cast<rdmadev_wc_status>(completion.status);
  }

  const std::string log_path = fmt::format("{}rdmadev_bus_{}", testing::TempDir(), getpid());
  rdmadev_device* device = nullptr;

 private:
  std::streamoff bytes_read_ = 0;
  std::string totals_;
};

}  // namespace rdmadev::test
