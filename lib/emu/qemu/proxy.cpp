#include "lib/emu/qemu/proxy.hpp"

#include <sys/socket.h>

#include <array>

#include "lib/base/endian.hpp"

namespace rdmadev::emu::qemu {
namespace {

enum Command : int32_t {
  memory_map,
  answer,
  config_write,
  config_read,
  bar_write,
  bar_read,
  intx_descriptors,
  device_reset,
};

constexpr size_t max_descriptors = 8;

struct Header {
  int32_t command;
  int32_t padding;
  uint64_t payload_size;
};

struct MemoryMap {
  std::array<uint64_t, max_descriptors> addresses;
  std::array<uint64_t, max_descriptors> lengths;
  std::array<uint64_t, max_descriptors> file_offsets;
};

struct ConfigAccess {
  uint32_t offset;
  uint32_t value;
  uint32_t size;
};

struct BarAccess {
  uint64_t address;
  uint64_t value;
  uint32_t size;
  uint8_t is_memory;
};

auto unknown_message(int32_t command, uint64_t size) {
  return fail(EPROTO,
              "QEMU sent message {} with {} bytes, which its 7.2 proxy protocol does not have; "
              "use QEMU 7.2",
              command, size);
}

template <class Payload>
Result<Payload> parse(int32_t command, std::span<const std::byte> payload) {
  if (payload.size() != sizeof(Payload)) {
    return unknown_message(command, payload.size());
  }
  return load<Payload>(payload.data());
}

}  // namespace

Result<bool> Proxy::serve() {
  if (!RDMADEV_TRY(receive())) {
    return false;
  }
  std::span<const std::byte> rest = input_;
  while (rest.size() >= sizeof(Header)) {
    const auto header = load<Header>(rest.data());
    if (header.payload_size > sizeof(MemoryMap)) {
      return unknown_message(header.command, header.payload_size);
    }
    if (rest.size() < sizeof header + header.payload_size) {
      break;
    }
    RDMADEV_TRY(handle(header.command, rest.subspan(sizeof header, header.payload_size)));
    rest = rest.subspan(sizeof header + header.payload_size);
  }
  input_.erase(input_.begin(), input_.end() - std::ssize(rest));
  return true;
}

Result<bool> Proxy::receive() {
  std::array<std::byte, 1024> data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(max_descriptors * sizeof(int))> control;
  iovec buffer{data.data(), data.size()};
  msghdr message{.msg_iov = &buffer,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const ssize_t count = recvmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (count <= 0) {
    return count < 0 && errno == EAGAIN;
  }
  input_.insert(input_.end(), data.begin(), data.begin() + count);
  if (cmsghdr* rights = CMSG_FIRSTHDR(&message)) {
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      descriptors_.emplace_back(load<int>(CMSG_DATA(rights) + at));
    }
  }
  return true;
}

Result<> Proxy::handle(int32_t command, std::span<const std::byte> payload) {
  switch (command) {
    case memory_map:
      return map_memory(payload);
    case config_write:
      return parse<ConfigAccess>(command, payload).map([&](ConfigAccess access) {
        slot_->config_write(access.offset, access.value, access.size);
        reply(0);
      });
    case config_read:
      return parse<ConfigAccess>(command, payload).map([&](ConfigAccess access) {
        reply(slot_->config_read(access.offset, access.size));
      });
    case bar_write:
      return parse<BarAccess>(command, payload).map([&](BarAccess access) {
        const bool posted = slot_->is_posted(access.address);
        if (posted) {
          reply(0);  // the guest may run on meanwhile
        }
        slot_->memory_write(access.address, access.value, access.size);
        if (!posted) {
          reply(0);
        }
      });
    case bar_read:
      return parse<BarAccess>(command, payload).map([&](BarAccess access) {
        reply(slot_->memory_read(access.address, access.size));
      });
    case intx_descriptors:  // they work only under KVM, and the function has no INTx pin
      RDMADEV_TRY(take_descriptor());
      RDMADEV_TRY(take_descriptor());
      return {};
    case device_reset:
      slot_->reset();
      reply(0);
      return {};
    default:
      return unknown_message(command, payload.size());
  }
}

Result<> Proxy::map_memory(std::span<const std::byte> payload) {
  const auto map = RDMADEV_TRY(parse<MemoryMap>(memory_map, payload));
  GuestMemory memory;
  for (size_t i = 0; i < max_descriptors && map.lengths[i] != 0; ++i) {
    const FileDescriptor file = RDMADEV_TRY(take_descriptor());
    RDMADEV_TRY(memory.add(map.addresses[i], map.lengths[i], file, map.file_offsets[i]));
  }
  slot_->set_memory(std::move(memory));
  return {};
}

Result<FileDescriptor> Proxy::take_descriptor() {
  if (descriptors_.empty()) {
    return fail(EPROTO, "a message from QEMU came without its file descriptors");
  }
  FileDescriptor first = std::move(descriptors_.front());
  descriptors_.pop_front();
  return first;
}

// QEMU waits for each reply, so there is room for it. If QEMU is gone, the next receive says so.
void Proxy::reply(uint64_t value) {
  const struct {
    Header header;
    uint64_t value;
  } message{{answer, 0, sizeof value}, value};
  send(socket_.get(), &message, sizeof message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace rdmadev::emu::qemu
