// port=net_memifN takes the arguments of DPDK's driver and speaks its protocol, but does not use
// it. That driver unmaps the rings from the EAL's interrupt thread when the peer leaves, under any
// lcore that is polling them, and gives its user no way to prevent that.
#include <fcntl.h>
#include <sys/eventfd.h>

#include "lib/base/mac_key.hpp"
#include "lib/emu/link/ethdev_port.hpp"
#include "lib/emu/link/kernel_interface.hpp"
#include "lib/emu/link/memif/queue.hpp"

namespace rdmadev::emu {
namespace memif {
namespace {

Result<Options> take_options(DeviceArgs& args, uint16_t queues, uint32_t default_buffer_size) {
  Options options{.name = args.name(), .queues = queues};
  const std::string role =
      RDMADEV_TRY(args.take_choice("role", {"client", "server", "slave", "master"}));
  options.is_server = role == "server" || role == "master";
  options.socket.text = RDMADEV_TRY(args.take("socket")).value_or("/run/memif.sock");
  options.socket.is_abstract =
      RDMADEV_TRY(args.take_choice("socket-abstract", {"yes", "no"})) == "yes";
  options.id = RDMADEV_TRY(args.take_number("id", 0, UINT32_MAX));
  RDMADEV_TRY(args.take("secret")).value_or("").copy(options.secret.data(), sizeof(Secret) - 1);
  options.buffer_size = RDMADEV_TRY(args.take_number("bsize", default_buffer_size, UINT16_MAX));
  options.log_ring_size = RDMADEV_TRY(args.take_number("rsize", 10, max_log_ring_size));
  // It changes nothing that the peer or the user can see, so frames are copied either way.
  RDMADEV_TRY(args.take_choice("zero-copy", {"no", "yes"}));

  if (options.socket.text.size() > SocketName::max_length) {
    return fail(ENAMETOOLONG, "{}: socket= takes at most {} characters", args.name(),
                SocketName::max_length);
  }
  // Descriptors have 32 bits for a buffer's offset.
  const uint64_t ring_bytes = uint64_t{options.buffer_size} << options.log_ring_size;
  if (ring_bytes < RTE_ETHER_MTU + frame_overhead || 2 * ring_bytes * queues > INT32_MAX) {
    return fail(EINVAL, "{}: bsize= and rsize= must give room for a frame, and under 2 GiB in all",
                args.name());
  }
  return options;
}

// DPDK's driver listens from the moment that it creates a server port, and never closes that
// socket. This frees the name, and leaves DPDK a descriptor on which nothing ever happens.
void close_dpdk_listener(const SocketName& name) {
  for (const int descriptor : open_descriptors()) {
    // Our own listeners are closed on exec, and DPDK's is not.
    if (name.is_served_by(descriptor) && fcntl(descriptor, F_GETFD) == 0) {
      dup3(FileDescriptor{eventfd(0, EFD_CLOEXEC)}.get(), descriptor, O_CLOEXEC);
    }
  }
}

// Keeps the port that the application has made, if any, from being started.
struct InterfaceInPlaceOfPort : Interface {
  using Interface::Interface;

  std::unique_ptr<EthdevPort> dpdk_port;
};

}  // namespace
}  // namespace memif

Result<EthdevLinks> open_memif_links(const std::string& devargs, uint16_t queues) {
  constexpr uint32_t dpdk_buffer_size = 2048;
  const std::string name = devargs.substr(0, devargs.find(','));
  std::unique_ptr<EthdevPort> dpdk_port;
  if (uint16_t id = 0; rte_eth_dev_get_port_by_name(name.c_str(), &id) == 0) {
    dpdk_port = std::make_unique<EthdevPort>(name, queues);
    RDMADEV_TRY(dpdk_port->take(devargs));
  }
  DeviceArgs args =
      RDMADEV_TRY(DeviceArgs::parse(dpdk_port ? name + "," + dpdk_port->arguments() : devargs));
  const memif::Options options =
      RDMADEV_TRY(memif::take_options(args, queues, dpdk_port ? dpdk_buffer_size : max_frame_size));
  // Frames stay within one buffer, since DPDK's driver overruns its ring with those that do not.
  const uint32_t frame_limit =
      std::max<uint32_t>(options.buffer_size, RTE_ETHER_MTU + frame_overhead);
  EthdevLinks links{.mac = RDMADEV_TRY(take_mac(args)),
                    .mtu = static_cast<uint32_t>(frame_limit - frame_overhead)};
  RDMADEV_TRY(args.check_all_taken());

  if (dpdk_port && options.is_server) {
    memif::close_dpdk_listener(options.socket);
  }
  const auto interface = std::make_shared<memif::InterfaceInPlaceOfPort>(options);
  interface->dpdk_port = std::move(dpdk_port);
  if (const Result<> opened = interface->open(); !opened) {
    return fail(opened.error().code, "port={}: {}", name, opened.error().message);
  }
  for (uint16_t queue = 0; queue < queues; ++queue) {
    links.queues.push_back(memif::make_queue_link(interface, queue));
  }
  return links;
}

}  // namespace rdmadev::emu
