#include "lib/emu/link/memif/control_socket.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <map>

namespace rdmadev::emu::memif {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr size_t max_waiting_clients = 64;

struct SocketAddress {
  // An abstract name starts with a zero byte, and a path ends with one.
  explicit SocketAddress(const SocketName& name)
      : length(offsetof(sockaddr_un, sun_path) + 1 + name.text.size()) {
    name.text.copy(address.sun_path + (name.is_abstract ? 1 : 0), SocketName::max_length);
  }

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t length;
};

CloseOnFork make_socket() {
  return CloseOnFork{[] { return socket(AF_UNIX, SOCK_SEQPACKET | socket_flags, 0); }};
}

// A server that was killed leaves its socket's file behind.
void remove_if_stale(const SocketName& name) {
  if (struct stat status{};
      !name.is_abstract && lstat(name.text.c_str(), &status) == 0 && S_ISSOCK(status.st_mode)) {
    if (const auto probe = ControlSocket::connect(name);
        !probe && probe.error().code == ECONNREFUSED) {
      unlink(name.text.c_str());
    }
  }
}

Result<CloseOnFork> listen_on(const SocketName& name) {
  remove_if_stale(name);
  SocketAddress address{name};
  CloseOnFork socket = make_socket();
  if (!socket || bind(socket.get(), address.get(), address.length) != 0 ||
      listen(socket.get(), max_waiting_clients) != 0) {
    return fail(errno, "cannot listen on socket={}: {}", name.text, std::strerror(errno));
  }
  return socket;
}

// Room for the one descriptor that a message may carry.
struct alignas(cmsghdr) AttachmentBuffer {
  std::byte bytes[CMSG_SPACE(sizeof(int))]{};
};

}  // namespace

bool SocketName::is_served_by(int descriptor) const {
  int listens = 0;
  socklen_t size = sizeof listens;
  SocketAddress bound{{}};
  bound.length = sizeof bound.address;
  const SocketAddress wanted{*this};
  return getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens != 0 &&
         getsockname(descriptor, bound.get(), &bound.length) == 0 &&
         std::memcmp(&bound.address, &wanted.address, sizeof bound.address) == 0;
}

Result<ControlSocket> ControlSocket::connect(const SocketName& name) {
  SocketAddress address{name};
  CloseOnFork socket = make_socket();
  if (!socket || ::connect(socket.get(), address.get(), address.length) != 0) {
    return fail(errno,
                "cannot reach a server on socket={}: {}; start the end with role=server first",
                name.text, std::strerror(errno));
  }
  return ControlSocket{std::move(socket)};
}

void ControlSocket::send(const Message& message, int attachment) const {
  Message copy = message;
  iovec data{&copy, sizeof copy};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  AttachmentBuffer buffer;
  if (attachment >= 0) {
    header.msg_control = &buffer;
    header.msg_controllen = sizeof buffer;
    cmsghdr* const control = CMSG_FIRSTHDR(&header);
    control->cmsg_len = CMSG_LEN(sizeof attachment);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(control), &attachment, sizeof attachment);
  }
  if (sendmsg(socket_.get(), &header, MSG_NOSIGNAL) < 0) {
    shutdown(socket_.get(), SHUT_RDWR);
  }
}

void ControlSocket::send_disconnect(std::string_view reason) const {
  Disconnect message;
  reason.copy(message.reason, sizeof message.reason - 1);
  send(Message::of(message));
}

Result<std::optional<ControlSocket::Received>> ControlSocket::receive() const {
  Received received;
  iovec data{&received.message, sizeof received.message};
  AttachmentBuffer buffer;
  // Without the padding, so that the kernel closes any further descriptors.
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = &buffer,
                .msg_controllen = CMSG_LEN(sizeof(int))};
  const ssize_t size = recvmsg(socket_.get(), &header, MSG_CMSG_CLOEXEC);
  // Linux reports a reset once, ahead of the peer's last messages, which say why it left.
  if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET)) {
    return std::nullopt;
  }
  if (const cmsghdr* control = size < 0 ? nullptr : CMSG_FIRSTHDR(&header);
      control != nullptr && control->cmsg_type == SCM_RIGHTS) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(control), sizeof descriptor);
    received.attachment = FileDescriptor{descriptor};
  }
  if (size != sizeof received.message) {
    return fail(ENOTCONN, "the peer has left");
  }
  return received;
}

Result<std::shared_ptr<Listener>> Listener::join(const SocketName& name, uint32_t id) {
  static std::mutex mutex;
  static std::map<SocketName, std::weak_ptr<Listener>> listeners;
  const std::lock_guard lock{mutex};

  std::erase_if(listeners, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Listener> listener = listeners[name].lock();
  if (!listener || !listener->socket_) {  // a forked child has lost its parent's socket
    listener = std::make_shared<Listener>(name, RDMADEV_TRY(listen_on(name)));
    listeners[name] = listener;
  }
  const std::lock_guard ids_lock{listener->mutex_};
  if (!listener->ids_.insert(id).second) {
    return fail(EADDRINUSE, "socket={} has a server with id={} already", name.text, id);
  }
  return listener;
}

void Listener::leave(uint32_t id) {
  const std::lock_guard lock{mutex_};
  ids_.erase(id);
}

Listener::~Listener() {
  if (socket_ && !name_.is_abstract) {
    unlink(name_.text.c_str());
  }
}

std::optional<Listener::Client> Listener::take_client(uint32_t id) {
  const std::lock_guard lock{mutex_};
  greet_new_clients();
  for (auto client = waiting_.begin(); client != waiting_.end();) {
    if (!keeps_waiting(*client)) {
      client = waiting_.erase(client);
    } else if (client->init && client->init->id == id) {
      Client taken = std::move(*client);
      waiting_.erase(client);
      return taken;
    } else {
      ++client;
    }
  }
  return std::nullopt;
}

void Listener::greet_new_clients() {
  for (size_t count = 0; count < max_waiting_clients; ++count) {
    CloseOnFork accepted{[&] { return accept4(socket_.get(), nullptr, nullptr, socket_flags); }};
    if (!accepted) {
      return;
    }
    // Clients that never speak must not keep others out.
    if (waiting_.size() == max_waiting_clients) {
      waiting_.pop_front();
    }
    waiting_.push_back({ControlSocket{std::move(accepted)}, std::nullopt});
    waiting_.back().socket.send(Message::of(Hello{}));
  }
}

bool Listener::keeps_waiting(Client& client) const {
  if (!client.init) {
    const auto received = client.socket.receive();
    if (!received || !*received) {
      return received.has_value();
    }
    if ((*received)->message.type != MessageType::init) {
      return false;
    }
    client.init = (*received)->message.as<Init>();
  }
  const uint32_t id = client.init->id;
  if (!ids_.contains(id)) {
    client.socket.send_disconnect(fmt::format("this socket has no server with id={}", id));
  }
  return ids_.contains(id);
}

}  // namespace rdmadev::emu::memif
