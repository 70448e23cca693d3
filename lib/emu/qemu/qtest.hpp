// Reaches a guest's physical address space through QEMU's qtest protocol. The thread that answers
// may itself be waiting for a device, so nothing here waits for an answer.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>

#include "lib/base/file_descriptor.hpp"
#include "lib/base/result.hpp"

namespace rdmadev::emu::qemu {

class Qtest {
 public:
  using Reader = std::function<void(uint64_t value)>;

  explicit Qtest(FileDescriptor socket) : socket_(std::move(socket)) {}

  int descriptor() const { return socket_.get(); }
  // Every command has been answered.
  bool idle() const { return waiting_.empty(); }

  void write32(uint64_t address, uint32_t value);
  void read32(uint64_t address, Reader reader);
  void read64(uint64_t address, Reader reader);

  // Sends as many of the commands above as fit.
  void flush();
  // Passes on the answers that have arrived. False once QEMU has hung up.
  Result<bool> receive();

 private:
  void queue(const std::string& command, Reader reader);

  FileDescriptor socket_;
  std::string output_;
  std::string input_;
  std::deque<Reader> waiting_;
};

}  // namespace rdmadev::emu::qemu
