#include "lib/emu/qemu/qtest.hpp"

#include <sys/socket.h>

#include <array>
#include <cstdlib>

namespace rdmadev::emu::qemu {

void Qtest::write32(uint64_t address, uint32_t value) {
  queue(fmt::format("writel {:#x} {:#x}\n", address, value), [](uint64_t) {});
}

void Qtest::read32(uint64_t address, Reader reader) {
  queue(fmt::format("readl {:#x}\n", address), std::move(reader));
}

void Qtest::read64(uint64_t address, Reader reader) {
  queue(fmt::format("readq {:#x}\n", address), std::move(reader));
}

void Qtest::queue(const std::string& command, Reader reader) {
  output_ += command;
  waiting_.push_back(std::move(reader));
}

void Qtest::flush() {
  if (output_.empty()) {
    return;
  }
  const ssize_t count =
      send(socket_.get(), output_.data(), output_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count > 0) {
    output_.erase(0, count);
  }
}

Result<bool> Qtest::receive() {
  std::array<char, 1024> data;
  const ssize_t count = recv(socket_.get(), data.data(), data.size(), MSG_DONTWAIT);
  if (count <= 0) {
    return count < 0 && errno == EAGAIN;
  }
  input_.append(data.data(), count);
  for (size_t end = input_.find('\n'); end != std::string::npos; end = input_.find('\n')) {
    const std::string line = input_.substr(0, end);
    input_.erase(0, end + 1);
    if (waiting_.empty() || !line.starts_with("OK")) {
      return fail(EPROTO, "QEMU's qtest answered '{}'", line);
    }
    const Reader reader = std::move(waiting_.front());
    waiting_.pop_front();
    reader(std::strtoull(line.c_str() + 2, nullptr, 16));
  }
  return true;
}

}  // namespace rdmadev::emu::qemu
