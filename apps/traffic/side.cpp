// What all sides share: patterned messages.
#include "apps/traffic/side.hpp"

#include <rte_random.h>

namespace traffic {
namespace {

constexpr size_t bytes_between_steps = 1 << 20;

template <class Byte>
std::span<Byte> piece(std::span<Byte> bytes, size_t offset, const app::Device* device) {
  if (offset != 0 && device != nullptr) {
    rdmadev_progress(device->handle());
  }
  return bytes.subspan(offset, std::min(bytes_between_steps, bytes.size() - offset));
}

}  // namespace

rdmadev_path path_to(const Address& peer, const app::Device& from, uint8_t type_of_service) {
  rdmadev_path path{.dlid = peer.lid};
  std::ranges::copy(peer.gid, path.dgid.raw);
  std::ranges::copy(peer.mac, path.dmac);
  path.traffic_class = type_of_service;
  if (from.port().link_layer == RDMADEV_LINK_LAYER_ETHERNET) {
    path.sl = from.ethernet().dscp_priority[type_of_service >> 2];
  }
  return path;
}

Side::Side(const Setting& setting)
    : device_(setting.device),
      workload_(setting.workload),
      is_client_(setting.role == Role::client),
      seed_(rte_rand()) {}

Address Side::address() {
  Address address = link().address();
  address.pattern_seed = seed_;
  return address;
}

void Side::connect(const Address& peer) {
  peer_seed_ = peer.pattern_seed;
  link().connect(peer);
}

void Side::fill(std::span<std::byte> bytes, Pattern pattern) {
  for (size_t offset = 0; offset < bytes.size(); offset += bytes_between_steps) {
    pattern.from(offset).fill(piece(bytes, offset, device_));
  }
}

std::optional<size_t> Side::first_mismatch(std::span<const std::byte> bytes, Pattern pattern) {
  for (size_t offset = 0; offset < bytes.size(); offset += bytes_between_steps) {
    if (const auto wrong = pattern.from(offset).first_mismatch(piece(bytes, offset, device_))) {
      return offset + *wrong;
    }
  }
  return std::nullopt;
}

void Side::verify(std::span<const std::byte> bytes, uint32_t lane, uint64_t message) {
  if (const auto wrong = first_mismatch(bytes, peer_pattern(lane, message))) {
    fail("verification failed: byte {} of message {} on QP {} is wrong", *wrong, message, lane);
  }
  ++checked_;
}

}  // namespace traffic
