// Sockets for the control connection.
#include "apps/perf/channel.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "apps/common/failure.hpp"

namespace perf {
namespace {

using namespace std::chrono_literals;
using app::fail;

constexpr size_t longest_line = 1 << 20;
constexpr auto listening_time = 10min;

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve(const std::string& host, uint16_t port) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = getaddrinfo(host.empty() ? nullptr : host.c_str(), std::to_string(port).c_str(),
                                &hints, &first);
  if (error != 0) {
    fail("cannot resolve '{}': {}", host, gai_strerror(error));
  }
  return {first, freeaddrinfo};
}

template <class Value>
void set_option(int socket, int level, int name, const Value& value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

bool readable(int socket, std::chrono::milliseconds wait) {
  pollfd request{.fd = socket, .events = POLLIN};
  return poll(&request, 1, static_cast<int>(wait.count())) > 0;
}

std::string local_port(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  char port[NI_MAXSERV] = "";
  getsockname(socket, address, &length);
  getnameinfo(address, length, nullptr, 0, port, sizeof port, NI_NUMERICSERV);
  return port;
}

}  // namespace

void Channel::tune_for_lines() const {
  set_option(socket_.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = 5});  // bounds connect() too
}

Channel Channel::listen(const Options& options) {
  const Addresses addresses = resolve(options.bind, options.port);
  int error = 0;
  // IPv6's wildcard takes IPv4 too.
  for (const int family : {AF_INET6, AF_INET}) {
    for (const addrinfo* address = addresses.get(); address != nullptr;
         address = address->ai_next) {
      if (address->ai_family != family) {
        continue;
      }
      Channel listener(socket(family, SOCK_STREAM, 0));
      set_option(listener.socket_.get(), SOL_SOCKET, SO_REUSEADDR, 1);
      if (bind(listener.socket_.get(), address->ai_addr, address->ai_addrlen) == 0 &&
          ::listen(listener.socket_.get(), 1) == 0) {
        return listener;
      }
      error = errno;
    }
  }
  fail("cannot listen on port {}: {}; see --port and --bind", options.port, std::strerror(error));
}

Channel Channel::accept(const Options& options) {
  const Channel listener = listen(options);
  fmt::print(stderr, "Waiting for the other end on port {}\n", local_port(listener.socket_.get()));
  if (!readable(listener.socket_.get(), listening_time)) {
    fail("nobody connected in {} minutes", listening_time.count());
  }
  Channel channel(::accept(listener.socket_.get(), nullptr, nullptr));
  if (!channel.socket_) {
    fail("cannot accept the other end: {}", std::strerror(errno));
  }
  channel.tune_for_lines();
  return channel;
}

Channel Channel::connect(const Options& options) {
  const Addresses addresses = resolve(options.peer, options.port);
  const auto deadline = Clock::now() + std::chrono::seconds(options.timeout_s);
  int error = 0;
  // A script may start both ends at once.
  for (; Clock::now() < deadline; usleep(50'000)) {
    for (const addrinfo* address = addresses.get(); address != nullptr;
         address = address->ai_next) {
      Channel channel(socket(address->ai_family, SOCK_STREAM, 0));
      channel.tune_for_lines();
      if (::connect(channel.socket_.get(), address->ai_addr, address->ai_addrlen) == 0) {
        return channel;
      }
      error = errno == EINPROGRESS ? ETIMEDOUT : errno;
    }
  }
  fail("cannot connect to {} port {}: {}; start the other end with --listen", options.peer,
       options.port, std::strerror(error));
}

std::pair<Channel, Channel> Channel::pair() {
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0) {
    fail("cannot create a socket pair: {}", std::strerror(errno));
  }
  std::pair<Channel, Channel> ends(Channel{sockets[0]}, Channel{sockets[1]});
  ends.first.tune_for_lines();
  ends.second.tune_for_lines();
  return ends;
}

void Channel::send(const std::string& line) const {
  const std::string text = line + '\n';
  ::send(socket_.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

void Channel::hang_up() const {
  shutdown(socket_.get(), SHUT_WR);
  char discarded[4096];
  for (const auto deadline = Clock::now() + 1s; Clock::now() < deadline;) {
    if (readable(socket_.get(), 10ms) && recv(socket_.get(), discarded, sizeof discarded, 0) <= 0) {
      return;
    }
  }
}

void Channel::keep_alive() {
  if (const auto now = Clock::now(); now > last_kept_alive_ + 200ms) {
    last_kept_alive_ = now;
    ::send(socket_.get(), "\n", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
  }
}

std::optional<std::string> Channel::take_line() {
  received_.erase(0, received_.find_first_not_of('\n'));
  const size_t end = received_.find('\n');
  if (end == std::string::npos) {
    return std::nullopt;
  }
  std::string line = received_.substr(0, end);
  received_.erase(0, end + 1);
  return line;
}

std::optional<std::string> Channel::receive(std::chrono::milliseconds wait) {
  if (auto line = take_line()) {
    return line;
  }
  if (!readable(socket_.get(), wait)) {
    return std::nullopt;
  }
  char buffer[16384];
  const ssize_t length = recv(socket_.get(), buffer, sizeof buffer, 0);
  if (length <= 0) {
    fail("the other end has gone away");
  }
  last_heard_ = Clock::now();
  received_.append(buffer, length);
  if (received_.size() > longest_line) {
    fail("the other end is not rdmadev-perf: it sent over {} bytes in one line", longest_line);
  }
  return take_line();
}

}  // namespace perf
