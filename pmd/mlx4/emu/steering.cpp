#include "pmd/mlx4/emu/steering.hpp"

namespace rdmadev::mlx4::emu {

using hw::Mgm;

Steering::Steering(const Card& card, const Qps& qps, CommandTable& commands)
    : card_(card), qps_(qps) {
  // The host gives ICM as it finds it.
  for (uint32_t index = 0; index < card.profile.mcg.count; ++index) {
    entry_at(index).map(
        [](std::span<std::byte> entry) { std::memset(entry.data(), 0, Mgm::size_bytes); });
  }
  commands.add(Opcode::mgid_hash, [this](Command& command) -> Result<> {
    command.out_param = hash_of(RDMADEV_TRY(command.input<hw::EthernetMgid>()).view().bytes());
    return {};
  });
  commands.add(Opcode::read_mcg, [this](Command& command) -> Result<> {
    return command.write(RDMADEV_TRY(entry_at(command.modifier)));
  });
  commands.add(Opcode::write_mcg, this, &Steering::write);
  for (const auto& port : card.ports.all()) {
    port->port().on_raw_frame(
        [this, &port = *port](std::span<const std::byte> frame) { deliver(port, frame); });
  }
}

Steering::~Steering() {
  for (const auto& port : card_.ports.all()) {
    port->port().on_raw_frame({});
  }
}

uint32_t Steering::hash_of(std::span<const std::byte> gid) const {
  const size_t hash =
      std::hash<std::string_view>{}({reinterpret_cast<const char*>(gid.data()), gid.size()});
  return hash % (1U << card_.profile.request.view().get(hw::InitHca::log_mc_hash_sz));
}

Result<std::span<std::byte>> Steering::entry_at(uint32_t index) const {
  const IcmTable& table = card_.profile.mcg;
  if (index >= table.count) {
    return refuse(CommandStatus::bad_index, "the steering table has no entry {:#x}", index);
  }
  return std::span{RDMADEV_TRY(card_.icm.entry(table.address(index))), table.entry_size};
}

Result<> Steering::write(const Command& command) {
  reserve::Vector<std::byte> entry(card_.profile.mcg.entry_size);
  RDMADEV_TRY(command.read(entry));
  RDMADEV_TRY(check_limit("members_count", ConstView<Mgm>{entry.data()}.get(Mgm::members_count),
                          (entry.size() - Mgm::size_bytes) / sizeof(Be32)));
  if (command.op_modifier == hw::write_mcg_default) {
    const uint32_t port = RDMADEV_TRY(card_.ports.find(command.modifier >> 16))->number();
    defaults_.at(port - 1).at(command.modifier >> 1 & 1) = std::move(entry);
  } else {
    std::ranges::copy(entry, RDMADEV_TRY(entry_at(command.modifier)).begin());
  }
  return {};
}

std::span<const std::byte> Steering::entry_for(uint32_t port, const wire::Mac& destination) const {
  const auto type = (destination[0] & 1) != 0 ? hw::SteerType::mc : hw::SteerType::uc;
  Record<hw::EthernetMgid> record;
  const auto key =
      record.view().set(hw::EthernetMgid::port, port).set(hw::EthernetMgid::steer, type);
  store(key.at(hw::EthernetMgid::mac).data(), destination);
  uint32_t index = hash_of(key.bytes());
  // The host may have made a loop of the chain.
  for (uint64_t left = card_.profile.mcg.count; left != 0; --left) {
    const auto bytes = entry_at(index);
    if (!bytes) {
      break;
    }
    const ConstView<Mgm> entry{bytes->data()};
    if (std::ranges::equal(entry.at(Mgm::gid), key.bytes()) && entry.get(Mgm::members_count) != 0 &&
        entry.get<hw::McgProtocol>(Mgm::protocol) == hw::McgProtocol::eth) {
      return *bytes;
    }
    index = entry.get(Mgm::next_gid_index);
    if (index == 0) {
      break;
    }
  }
  return defaults_.at(port - 1).at(to_underlying(type));
}

void Steering::deliver(PortControl& port, std::span<const std::byte> frame) const {
  const generic::offloads::FrameHeaders headers{frame};
  const auto bytes = entry_for(port.number(), headers.destination);
  if (bytes.empty()) {
    return;
  }
  const ConstView<Mgm> entry{bytes.data()};
  const size_t members = std::min<size_t>(entry.get(Mgm::members_count),
                                          (bytes.size() - Mgm::size_bytes) / sizeof(Be32));
  for (uint32_t member = 0; member < members; ++member) {
    QueuePair* qp = qps_.find(entry.get(Mgm::qp[member]) & hw::mgm_qpn_mask);
    uint32_t hash = 0;
    if (const auto chosen = qp != nullptr ? qp->spread(headers, hash) : std::nullopt) {
      qp = qps_.find(*chosen);
    }
    if (qp == nullptr || !qp->is_ethernet() || !qp->receive_frame(frame, headers, hash)) {
      port.count_drop();
    }
  }
}

}  // namespace rdmadev::mlx4::emu
