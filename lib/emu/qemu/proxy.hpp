// The far end of QEMU's x-pci-proxy-dev. The protocol is private to QEMU; this is that of 7.2.
#pragma once

#include <cstddef>
#include <deque>
#include <span>
#include <vector>

#include "lib/base/file_descriptor.hpp"
#include "lib/emu/qemu/slot.hpp"

namespace rdmadev::emu::qemu {

class Proxy {
 public:
  Proxy(FileDescriptor socket, Slot& slot) : socket_(std::move(socket)), slot_(&slot) {}

  int descriptor() const { return socket_.get(); }

  // Answers what has arrived, without blocking. False once QEMU has hung up.
  Result<bool> serve();

 private:
  Result<bool> receive();
  Result<> handle(int32_t command, std::span<const std::byte> payload);
  Result<> map_memory(std::span<const std::byte> payload);
  Result<FileDescriptor> take_descriptor();
  void reply(uint64_t value);

  FileDescriptor socket_;
  Slot* slot_;
  std::vector<std::byte> input_;
  std::deque<FileDescriptor> descriptors_;
};

}  // namespace rdmadev::emu::qemu
