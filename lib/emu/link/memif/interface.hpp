// One end of a memif: it makes the connection, sees it end, and makes the next.
#pragma once

#include <atomic>

#include "lib/base/clock.hpp"
#include "lib/emu/link/memif/control_socket.hpp"
#include "lib/emu/link/memif/shared_memory.hpp"

namespace rdmadev::emu::memif {

struct Options {
  std::string name;
  bool is_server;
  SocketName socket;
  uint32_t id;
  Secret secret;
  uint16_t queues;
  // The client's choice holds for both ends.
  uint32_t buffer_size;
  uint8_t log_ring_size;
};

class Interface {
 public:
  explicit Interface(Options options) : options_(std::move(options)) {}
  Interface(const Interface&) = delete;
  ~Interface();

  // A server starts to listen. A client fails unless it finds one.
  Result<> open();
  // Answers what has come on the sockets, and says whether there is a connection. One thread at a
  // time may call it, while others use the memory.
  bool poll();

  const Options& options() const { return options_; }

  // Changes whenever memory() does, and is cheap to ask for.
  uint32_t generation() const { return generation_.load(std::memory_order_relaxed); }
  // Null without a connection. It stays mapped until its last holder lets go, so a peer that leaves
  // takes nothing from under a thread that is polling.
  std::pair<std::shared_ptr<const SharedMemory>, uint32_t> memory_and_generation() const;

 private:
  void admit_clients();
  void reconnect();
  Result<> read_messages();
  Result<> handle_as_server(ControlSocket::Received& received);
  Result<> handle_as_client(const Message& message);
  Result<> offer_memory(const Hello& hello);
  void hang_up(const Error& cause);
  void publish(std::shared_ptr<const SharedMemory> memory);

  const Options options_;
  std::atomic<uint32_t> generation_ = 0;
  std::shared_ptr<Listener> listener_;
  std::optional<ControlSocket> peer_;
  std::shared_ptr<SharedMemory> unfinished_;  // during a handshake
  Time next_attempt_{};
  std::string last_complaint_;
  mutable std::mutex mutex_;  // for changes of memory_
  std::shared_ptr<const SharedMemory> memory_;
};

}  // namespace rdmadev::emu::memif
