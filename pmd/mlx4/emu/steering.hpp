// Which Ethernet QPs get a frame: the hash table of addresses in ICM, and the default entries.
#pragma once

#include "pmd/mlx4/emu/qps.hpp"
#include "pmd/mlx4/hw/steering.hpp"

namespace rdmadev::mlx4::emu {

class Steering {
 public:
  Steering(const Card& card, const Qps& qps, CommandTable& commands);
  ~Steering();

 private:
  uint32_t hash_of(std::span<const std::byte> gid) const;
  Result<std::span<std::byte>> entry_at(uint32_t index) const;
  Result<> write(const Command& command);
  std::span<const std::byte> entry_for(uint32_t port, const wire::Mac& destination) const;
  void deliver(PortControl& port, std::span<const std::byte> frame) const;

  const Card& card_;
  const Qps& qps_;
  std::array<std::array<reserve::Vector<std::byte>, 2>, 2> defaults_;  // by port and SteerType
};

}  // namespace rdmadev::mlx4::emu
