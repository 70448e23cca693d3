// Both parts of rping's exchange. The client names a buffer, which the server READs, and then
// another, into which the server WRITEs what it read.
#pragma once

#include <endian.h>

#include <cstring>

#include "test/cm/host.hpp"

namespace rdmadev::test::rping {

inline constexpr uint16_t port = 7174;
inline constexpr unsigned count = 5;
inline constexpr size_t size = 4000;
// An address follows. -V has a client compare what comes back.
inline const std::string options =
    " -V -C " + std::to_string(count) + " -S " + std::to_string(size) + " -a ";

struct Buffer {
  uint64_t address;  // all in network order
  uint32_t key;
  uint32_t length;
};

// Gives the text that it read.
inline std::string echo(End& server) {
  const std::span<char> text = server.scratch(0).first(size);
  for (const uint8_t opcode : {RDMADEV_WR_RDMA_READ, RDMADEV_WR_RDMA_WRITE}) {
    const std::string message = server.receive();
    Buffer remote{};
    message.copy(reinterpret_cast<char*>(&remote), sizeof remote);
    EXPECT_EQ(be32toh(remote.length), size);
    const rdmadev_send_wr request{.opcode = opcode,
                                  .wr = {.rdma = {be64toh(remote.address), be32toh(remote.key)}}};
    EXPECT_EQ(server.run(request, text), RDMADEV_WC_SUCCESS);
    server.send(std::string(sizeof(Buffer), 0));
  }
  return {text.begin(), text.end()};
}

// Gives the text that came back.
inline std::string ask(End& client, const std::string& text) {
  const std::span<char> source = client.scratch(0).first(size);
  const std::span<char> sink = client.scratch(0).last(size);
  std::memcpy(source.data(), text.c_str(), size);
  for (const std::span<char> buffer : {source, sink}) {
    const Buffer own{htobe64(reinterpret_cast<uintptr_t>(buffer.data())),
                     htobe32(rdmadev_mr_rkey(client.mr)), htobe32(size)};
    client.send({reinterpret_cast<const char*>(&own), sizeof own});
    EXPECT_EQ(client.receive().size(), sizeof own);
  }
  return sink.data();
}

}  // namespace rdmadev::test::rping
