// The driver on an emulated card, opened up so that a test can break the card's rules through it.
#pragma once

#include <gmock/gmock.h>

#include <fstream>

#include "pmd/mlx4/driver/memory_keys.hpp"
#include "pmd/mlx4/driver/queue_pair.hpp"
#include "test/support/loopback.hpp"
#include "test/support/result.hpp"

namespace rdmadev::mlx4 {

using test::check;
using test::must;
using testing::HasSubstr;

class Rig : public testing::Test {
 protected:
  void SetUp() override { open(""); }
  void TearDown() override {
    rdmadev_close(device);
    std::remove(log_path_.c_str());
  }

  // The QP has room for WQEs of two blocks.
  void open(const std::string& keys) {
    if (device != nullptr) {
      rdmadev_close(device);
    }
    check(rdmadev_open(("emu_mlx4,log=" + log_path_ + keys).c_str(), &device));
    loop.emplace(device, RDMADEV_QP_CREATE_MEMORY_OPS | RDMADEV_QP_CREATE_MASKED_ATOMICS);
  }

  QueuePair& qp() { return static_cast<QueuePair&>(*loop->qp); }
  Adapter& adapter() { return qp().adapter; }

  std::string last_logged() const {
    std::ifstream log{log_path_};
    std::string last;
    for (std::string line; std::getline(log, line);) {
      last = line;
    }
    return last;
  }

  // Why the card refused it, or "".
  std::string refusal(Command command) {
    return adapter().firmware.execute(std::move(command)) ? "" : last_logged();
  }

  // Empty if the card has gone idle without a completion.
  std::optional<uint32_t> next_status() {
    rdmadev_wc completion{};
    for (unsigned step = 0; step < 100; ++step) {
      if (rdmadev_poll(loop->cq, &completion, 1) == 1) {
        return completion.status;
      }
    }
    return std::nullopt;
  }

  rdmadev_device* device = nullptr;
  std::optional<test::Loopback> loop;

 private:
  std::string log_path_ = testing::TempDir() + "rdmadev_mlx4_" + std::to_string(getpid());
};

}  // namespace rdmadev::mlx4
