// The Unix sockets on which two ends of a memif meet. No call blocks.
#pragma once

#include <sys/un.h>

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "lib/base/close_on_fork.hpp"
#include "lib/base/result.hpp"
#include "lib/emu/link/memif/protocol.hpp"

namespace rdmadev::emu::memif {

struct SocketName {
  static constexpr size_t max_length = sizeof(sockaddr_un::sun_path) - 2;

  std::string text;
  bool is_abstract;

  // Whether `descriptor` is a socket that listens on this name.
  bool is_served_by(int descriptor) const;
  auto operator<=>(const SocketName&) const = default;
};

class ControlSocket {
 public:
  struct Received {
    Message message;
    FileDescriptor attachment;
  };

  explicit ControlSocket(CloseOnFork socket) : socket_(std::move(socket)) {}
  static Result<ControlSocket> connect(const SocketName& name);

  // A failure shows in receive(), as a hang-up.
  void send(const Message& message, int attachment = -1) const;
  void send_disconnect(std::string_view reason) const;
  // Empty if nothing has come. Fails with ENOTCONN once the peer has hung up.
  Result<std::optional<Received>> receive() const;

 private:
  CloseOnFork socket_;
};

// The servers of one process may share a socket, if each has an id of its own.
class Listener {
 public:
  struct Client {
    ControlSocket socket;
    std::optional<Init> init;
  };

  static Result<std::shared_ptr<Listener>> join(const SocketName& name, uint32_t id);
  void leave(uint32_t id);

  Listener(SocketName name, CloseOnFork socket)
      : name_(std::move(name)), socket_(std::move(socket)) {}
  ~Listener();

  // Greets new clients, and gives the first whose Init message has asked for this id.
  std::optional<Client> take_client(uint32_t id);

 private:
  void greet_new_clients();
  bool keeps_waiting(Client& client) const;

  SocketName name_;
  CloseOnFork socket_;
  std::mutex mutex_;
  std::set<uint32_t> ids_;
  std::deque<Client> waiting_;
};

}  // namespace rdmadev::emu::memif
