// rdma_getaddrinfo(), which gives the first answer of getaddrinfo().
#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <memory>
#include <utility>

#include "lib/compat/call.hpp"

namespace compat::cm {
namespace {

// With room for what it points to.
struct AddressInfo final : rdma_addrinfo {
  AddressInfo() : rdma_addrinfo{} {}

  void set_source(const sockaddr* address, socklen_t length) {
    ai_src_addr = keep(source, address, ai_src_len = length);
  }
  void set_destination(const sockaddr* address, socklen_t length) {
    ai_dst_addr = keep(destination, address, ai_dst_len = length);
  }

 private:
  static sockaddr* keep(sockaddr_storage& place, const sockaddr* address, socklen_t length) {
    require(length <= sizeof place, EINVAL, "the address is too long");
    return length == 0 ? nullptr : static_cast<sockaddr*>(std::memcpy(&place, address, length));
  }

  sockaddr_storage source{};
  sockaddr_storage destination{};
};

// A GID is written, and here also passed, as an IPv6 address.
addrinfo socket_hints_of(const rdma_addrinfo& hints) {
  const bool has_udp_ports =
      hints.ai_port_space == RDMA_PS_UDP || hints.ai_port_space == RDMA_PS_IPOIB;
  return {.ai_flags = ((hints.ai_flags & RAI_PASSIVE) != 0 ? AI_PASSIVE : 0) |
                      ((hints.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0),
          .ai_family = hints.ai_family == AF_IB ? AF_UNSPEC : hints.ai_family,
          .ai_socktype = hints.ai_qp_type == 0            ? 0
                         : hints.ai_qp_type == IBV_QPT_UD ? +SOCK_DGRAM
                                                          : +SOCK_STREAM,
          .ai_protocol = hints.ai_port_space == RDMA_PS_TCP ? +IPPROTO_TCP
                         : has_udp_ports                    ? +IPPROTO_UDP
                                                            : 0};
}

// Gives getaddrinfo()'s result.
int look_up(AddressInfo& info, const char* node, const char* service, const rdma_addrinfo& hints) {
  const addrinfo socket_hints = socket_hints_of(hints);
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(node, service, &socket_hints, &found)) {
    narrate("rdma_getaddrinfo of {}, service {}: {}", node != nullptr ? node : "no node",
            service != nullptr ? service : "none", gai_strerror(error));
    return error;
  }
  const bool datagram = found->ai_socktype == SOCK_DGRAM;
  info.ai_flags = hints.ai_flags & RAI_PASSIVE;
  info.ai_family = found->ai_family;
  if (info.ai_qp_type == 0) {
    info.ai_qp_type = datagram ? IBV_QPT_UD : IBV_QPT_RC;
  }
  if (info.ai_port_space == 0) {
    info.ai_port_space = datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
  }
  info.ai_flags != 0 ? info.set_source(found->ai_addr, found->ai_addrlen)
                     : info.set_destination(found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return 0;
}

}  // namespace
}  // namespace compat::cm

using namespace compat;
using namespace compat::cm;

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo** res) {
  int lookup_error = 0;
  const int result = zero_or_minus_one([&] {
    require(node != nullptr || service != nullptr || hints != nullptr, EINVAL, "nothing is given");
    const rdma_addrinfo given = hints != nullptr ? *hints : rdma_addrinfo{};
    auto info = std::make_unique<AddressInfo>();
    info->ai_flags = given.ai_flags;
    info->ai_family = given.ai_family;
    info->ai_qp_type = given.ai_qp_type;
    info->ai_port_space = given.ai_port_space;
    info->set_source(given.ai_src_addr, given.ai_src_len);
    if (node == nullptr && service == nullptr) {
      info->set_destination(given.ai_dst_addr, given.ai_dst_len);
    } else {
      lookup_error = look_up(*info, node, service, given);
    }
    if (lookup_error == 0) {
      *res = info.release();
    }
  });
  return result != 0 ? result : lookup_error;
}

void rdma_freeaddrinfo(rdma_addrinfo* res) {
  while (res != nullptr) {
    delete static_cast<AddressInfo*>(std::exchange(res, res->ai_next));
  }
}
