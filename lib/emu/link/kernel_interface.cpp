#include "lib/emu/link/kernel_interface.hpp"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>
#include <filesystem>
#include <utility>

namespace rdmadev::emu {
namespace {

bool is_queue_of_tap(int descriptor, unsigned interface_index) {
  // Another kind of file may give this ioctl's number another meaning.
  std::error_code closed;
  ifreq request{};
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", descriptor), closed) ==
             "/dev/net/tun" &&
         ioctl(descriptor, TUNGETIFF, &request) == 0 &&
         if_nametoindex(request.ifr_name) == interface_index;
}

}  // namespace

std::vector<int> open_descriptors() {
  std::vector<int> descriptors;
  std::error_code no_proc;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd", no_proc}) {
    descriptors.push_back(std::stoi(entry.path().filename()));
  }
  return descriptors;
}

std::vector<int> packet_sockets_on(unsigned interface_index) {
  std::vector<int> descriptors = open_descriptors();
  std::erase_if(descriptors, [&](int descriptor) {
    sockaddr_ll bound{};
    socklen_t size = sizeof bound;
    return getsockname(descriptor, reinterpret_cast<sockaddr*>(&bound), &size) != 0 ||
           bound.sll_family != AF_PACKET || std::cmp_not_equal(bound.sll_ifindex, interface_index);
  });
  return descriptors;
}

void clear_socket_error(int socket) {
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
}

unsigned interface_mtu(const std::string& name) {
  const FileDescriptor control{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(control.get(), SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : 0;
}

bool has_promiscuous_flag(unsigned interface_index) {
  const FileDescriptor control{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  ifreq request{};
  return if_indextoname(interface_index, request.ifr_name) != nullptr &&
         ioctl(control.get(), SIOCGIFFLAGS, &request) == 0 &&
         (request.ifr_flags & IFF_PROMISC) != 0;
}

Result<CloseOnFork> hold_promiscuous(unsigned interface_index) {
  // With protocol 0 it receives nothing.
  CloseOnFork holder{[] { return socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0); }};
  const packet_mreq request{.mr_ifindex = static_cast<int>(interface_index),
                            .mr_type = PACKET_MR_PROMISC};
  if (!holder ||
      setsockopt(holder.get(), SOL_PACKET, PACKET_ADD_MEMBERSHIP, &request, sizeof request) != 0) {
    return fail(errno, "cannot make the port's interface promiscuous: {}", std::strerror(errno));
  }
  return holder;
}

TapGuard::TapGuard(unsigned interface_index) {
  const std::vector<int> descriptors = open_descriptors();
  // Growing could throw, and would then close descriptors that are not ours.
  queues_.reserve(descriptors.size());
  for (const int descriptor : descriptors) {
    if (is_queue_of_tap(descriptor, interface_index)) {
      fcntl(descriptor, F_SETFD, FD_CLOEXEC);
      queues_.emplace_back([=] { return descriptor; });
    }
  }
}

TapGuard::~TapGuard() {
  for (CloseOnFork& queue : queues_) {
    queue.release();
  }
}

}  // namespace rdmadev::emu
