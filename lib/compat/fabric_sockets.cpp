// Makes a fabric's addresses serve for TCP and UDP too, as a RoCE card's do. rdmadev-run preloads
// this library. The kernel gets 127.X.Y.N wherever the program names 192.0.2.N, and the program
// gets that back. It is in every process under rdmadev-run, so it uses nothing but the C library.
#include "lib/compat/fabric_sockets.hpp"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <tuple>

namespace compat::fabric_sockets {
namespace {

// The definition that ours hides. Other libraries' constructors may call before ours has run.
template <auto& Ours>
auto next(const char* name) {
  static std::atomic<void*> found;
  if (found == nullptr) {
    found = dlsym(RTLD_NEXT, name);
  }
  return reinterpret_cast<decltype(&Ours)>(found.load());
}

// The launcher's variable, or 0. It is a copy, since daemons overwrite their environment.
uint32_t reserved_stand_in() {
  static std::atomic<uint32_t> copy;
  if (copy == 0) {
    const char* const text = std::getenv(variable);
    in_addr address{};
    copy = text != nullptr && inet_pton(AF_INET, text, &address) == 1 ? ntohl(address.s_addr) : 0;
  }
  return copy;
}

[[gnu::constructor]] void copy_variable() { reserved_stand_in(); }

bool is_on() { return reserved_stand_in() != 0; }
uint32_t loopback_network() { return reserved_stand_in() & netmask; }

// A process has no number of its own until it opens the device, so this opens it. One that has not
// loaded libibverbs, such as a script that asks on behalf of its program, gets the launcher's.
uint32_t own_number() {
  const int error = errno;
  uint32_t number = 0;
  if (void* const verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
    if (void* const ask = dlsym(verbs, "rdmadev_compat_member_number")) {
      number = reinterpret_cast<decltype(&rdmadev_compat_member_number)>(ask)();
    }
    dlclose(verbs);
  }
  errno = error;
  return number != 0 ? number : reserved_stand_in() & ~netmask;
}

union Address {
  sockaddr any;
  sockaddr_in ipv4;
  sockaddr_in6 ipv6;
  sockaddr_storage storage;
};

Address copy_of(const void* address, socklen_t length) {
  Address copy{.storage = {}};
  if (address != nullptr) {
    std::memcpy(&copy, address, std::min<size_t>(length, sizeof copy));
  }
  return copy;
}

// The IPv4 address in it, which an IPv6 socket has as ::ffff:A.B.C.D, or null.
in_addr_t* ipv4_in(Address& address) {
  if (address.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address.ipv6.sin6_addr)) {
    return &address.ipv6.sin6_addr.s6_addr32[3];
  }
  return address.any.sa_family == AF_INET ? &address.ipv4.sin_addr.s_addr : nullptr;
}

// Says whether the address was in the first network.
bool move_between(Address& address, uint32_t from, uint32_t to) {
  in_addr_t* const ipv4 = ipv4_in(address);
  if (!is_on() || ipv4 == nullptr || (ntohl(*ipv4) & netmask) != from) {
    return false;
  }
  *ipv4 = htonl(to | (ntohl(*ipv4) & ~netmask));
  return true;
}

// An address on its way to the kernel.
class Outgoing {
 public:
  Outgoing(const void* given, socklen_t length)
      : given_(static_cast<const sockaddr*>(given)),
        copy_(copy_of(given, length)),
        is_on_fabric_(length <= sizeof copy_ && move_between(copy_, network, loopback_network())) {}

  bool is_on_fabric() const { return is_on_fabric_; }
  const sockaddr* get() const { return is_on_fabric_ ? &copy_.any : given_; }

 private:
  const sockaddr* given_;
  Address copy_;
  bool is_on_fabric_;
};

// Makes a call in which the kernel writes an address, which it cuts short if there is no room.
template <class Call>
auto with_incoming(void* address, const socklen_t* length, const Call& call) {
  const socklen_t room = address != nullptr && length != nullptr ? *length : 0;
  const auto result = call();
  if (result >= 0 && room != 0) {
    const socklen_t written = std::min({room, *length, socklen_t{sizeof(Address)}});
    if (Address copy = copy_of(address, written); move_between(copy, loopback_network(), network)) {
      std::memcpy(address, &copy, written);
    }
  }
  return result;
}

// Linux would send from 127.0.0.1, and a peer may give that address to the connection manager.
void bind_to_own_address(int socket, sa_family_t family) {
  const int error = errno;
  Address own{.storage = {}};
  socklen_t length = sizeof own;
  if (getsockname(socket, &own.any, &length) == 0 && own.any.sa_family == family &&
      own.ipv4.sin_port == 0) {
    if (family == AF_INET6) {
      own.ipv6.sin6_addr.s6_addr32[2] = htonl(0xffff);
    }
    if (in_addr_t* const ipv4 = ipv4_in(own); ipv4 != nullptr && *ipv4 == INADDR_ANY) {
      *ipv4 = htonl(network | own_number());
      // If this fails, the socket goes on with the kernel's choice.
      std::ignore = bind(socket, &own.any, length);
    }
  }
  errno = error;
}

Outgoing destination_for(int socket, const void* address, socklen_t length) {
  const Outgoing destination{address, length};
  if (destination.is_on_fabric()) {
    bind_to_own_address(socket, destination.get()->sa_family);
  }
  return destination;
}

// Whether this sends datagrams to the fabric from a socket that is bound to no address.
bool needs_source(int socket, const void* address, socklen_t length) {
  if (!Outgoing{address, length}.is_on_fabric()) {
    return false;
  }
  int type = 0;
  socklen_t type_length = sizeof type;
  Address own{.storage = {}};
  socklen_t own_length = sizeof own;
  if (getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &type_length) != 0 || type != SOCK_DGRAM ||
      getsockname(socket, &own.any, &own_length) != 0) {
    return false;
  }
  return own.any.sa_family == AF_INET6
             ? IN6_IS_ADDR_UNSPECIFIED(&own.ipv6.sin6_addr)
             : own.any.sa_family == AF_INET && own.ipv4.sin_addr.s_addr == INADDR_ANY;
}

// Names the source for this datagram alone. A server's socket cannot be bound again, and one that
// is bound to a loopback address reaches no other network.
ssize_t send_from_own_address(int socket, msghdr message, int flags) {
  const Outgoing destination{message.msg_name, message.msg_namelen};
  struct {
    size_t length = CMSG_LEN(sizeof(in_pktinfo));
    int level = IPPROTO_IP;
    int type = IP_PKTINFO;
    in_pktinfo source{.ipi_spec_dst = {htonl(loopback_network() | own_number())}};
  } control;
  static_assert(sizeof control == CMSG_SPACE(sizeof(in_pktinfo)));
  message.msg_name = const_cast<sockaddr*>(destination.get());
  message.msg_control = &control;
  message.msg_controllen = sizeof control;
  return next<sendmsg>("sendmsg")(socket, &message, flags);
}

struct Interface {
  ifaddrs entry;
  Address address, mask, broadcast;
};

// Entries of ours are known by this pointer.
char* own_interface_name() { return const_cast<char*>(interface_name); }

Address ipv4_address(uint32_t address) {
  return {.ipv4 = {.sin_family = AF_INET, .sin_addr = {htonl(address)}}};
}

// Null if the heap is full.
ifaddrs* make_interface() {
  auto* const made = static_cast<Interface*>(std::malloc(sizeof(Interface)));
  if (made == nullptr) {
    return nullptr;
  }
  *made = {.entry = {.ifa_name = own_interface_name(),
                     .ifa_flags = IFF_UP | IFF_RUNNING | IFF_BROADCAST,
                     .ifa_addr = &made->address.any,
                     .ifa_netmask = &made->mask.any,
                     .ifa_ifu = {&made->broadcast.any}},
           .address = ipv4_address(network | own_number()),
           .mask = ipv4_address(netmask),
           .broadcast = ipv4_address(network | ~netmask)};
  return &made->entry;
}

// The pointer to our entry, or else the null pointer that ends the list.
ifaddrs*& link_to_own_interface(ifaddrs*& list) {
  ifaddrs** link = &list;
  while (*link != nullptr && (*link)->ifa_name != own_interface_name()) {
    link = &(*link)->ifa_next;
  }
  return *link;
}

}  // namespace
}  // namespace compat::fabric_sockets

using namespace compat::fabric_sockets;

// The C library declares these, with parameter names that are reserved.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier,readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

int bind(int socket, const sockaddr* address, socklen_t length) noexcept {
  return next<bind>("bind")(socket, Outgoing{address, length}.get(), length);
}

int connect(int socket, const sockaddr* address, socklen_t length) {
  return next<connect>("connect")(socket, destination_for(socket, address, length).get(), length);
}

ssize_t sendto(int socket, const void* data, size_t size, int flags, const sockaddr* address,
               socklen_t length) {
  if (needs_source(socket, address, length)) {
    iovec piece{const_cast<void*>(data), size};
    return send_from_own_address(socket, {const_cast<sockaddr*>(address), length, &piece, 1},
                                 flags);
  }
  return next<sendto>("sendto")(socket, data, size, flags,
                                destination_for(socket, address, length).get(), length);
}

ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  if (message->msg_controllen == 0 &&
      needs_source(socket, message->msg_name, message->msg_namelen)) {
    return send_from_own_address(socket, *message, flags);
  }
  const Outgoing destination = destination_for(socket, message->msg_name, message->msg_namelen);
  msghdr copy = *message;
  copy.msg_name = const_cast<sockaddr*>(destination.get());
  return next<sendmsg>("sendmsg")(socket, &copy, flags);
}

int accept(int socket, sockaddr* address, socklen_t* length) {
  return with_incoming(address, length,
                       [&] { return next<accept>("accept")(socket, address, length); });
}

int accept4(int socket, sockaddr* address, socklen_t* length, int flags) {
  return with_incoming(address, length,
                       [&] { return next<accept4>("accept4")(socket, address, length, flags); });
}

int getsockname(int socket, sockaddr* address, socklen_t* length) noexcept {
  return with_incoming(address, length,
                       [&] { return next<getsockname>("getsockname")(socket, address, length); });
}

int getpeername(int socket, sockaddr* address, socklen_t* length) noexcept {
  return with_incoming(address, length,
                       [&] { return next<getpeername>("getpeername")(socket, address, length); });
}

ssize_t recvfrom(int socket, void* data, size_t size, int flags, sockaddr* address,
                 socklen_t* length) {
  return with_incoming(address, length, [&] {
    return next<recvfrom>("recvfrom")(socket, data, size, flags, address, length);
  });
}

// What _FORTIFY_SOURCE makes of recvfrom().
ssize_t __recvfrom_chk(int socket, void* data, size_t size, size_t room, int flags,
                       sockaddr* address, socklen_t* length) {
  return with_incoming(address, length, [&] {
    return next<__recvfrom_chk>("__recvfrom_chk")(socket, data, size, room, flags, address, length);
  });
}

ssize_t recvmsg(int socket, msghdr* message, int flags) {
  return with_incoming(message->msg_name, &message->msg_namelen,
                       [&] { return next<recvmsg>("recvmsg")(socket, message, flags); });
}

// Ours comes last, so a program that takes the first interface still gets the host's.
int getifaddrs(ifaddrs** list) noexcept {
  const int result = next<getifaddrs>("getifaddrs")(list);
  if (result != 0 || !is_on()) {
    return result;
  }
  ifaddrs* const added = make_interface();
  if (added == nullptr) {
    freeifaddrs(*list);
    errno = ENOMEM;
    return -1;
  }
  link_to_own_interface(*list) = added;
  return 0;
}

void freeifaddrs(ifaddrs* list) noexcept {
  ifaddrs*& link = link_to_own_interface(list);
  if (ifaddrs* const added = link) {
    link = added->ifa_next;
    std::free(added);
  }
  next<freeifaddrs>("freeifaddrs")(list);
}

// For a script that replaces the launcher's ASAN_OPTIONS.
const char* __asan_default_options() { return sanitizer_option; }
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier,readability-identifier-naming)
