// For DPDK ports that sit on one of Linux's network interfaces. However the process ends, the
// interface must be left as it was found, and free for the next process.
#pragma once

#include <string>
#include <vector>

#include "lib/base/close_on_fork.hpp"
#include "lib/base/result.hpp"

namespace rdmadev::emu {

// All that this process has. DPDK's drivers do not tell which are theirs.
std::vector<int> open_descriptors();

// Those of this process's packet sockets that receive from the interface.
std::vector<int> packet_sockets_on(unsigned interface_index);

// Forgets that the socket's interface has been down. Until then, poll() on it does not wait.
void clear_socket_error(int socket);

// 0 if there is no such interface.
unsigned interface_mtu(const std::string& name);

// Whether an administrator has set that flag.
bool has_promiscuous_flag(unsigned interface_index);

// The interface is promiscuous for as long as the result is open. The kernel counts such requests,
// and withdraws them when their process dies, which it does not do for the interface's flag.
Result<CloseOnFork> hold_promiscuous(unsigned interface_index);

// Keeps the descriptors of a tap interface from forked children and from programs that they start.
// Otherwise the kernel would go on sending a share of the frames to queues that nobody reads.
// It must be destroyed before those descriptors are closed.
class TapGuard {
 public:
  explicit TapGuard(unsigned interface_index);
  TapGuard(const TapGuard&) = delete;
  ~TapGuard();

 private:
  std::vector<CloseOnFork> queues_;
};

}  // namespace rdmadev::emu
