#include "pmd/mlx5/emu/ethernet/tir.hpp"

#include <numeric>

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;
using hw::Opcode;
using hw::Tirc;
using Transport = FrameHeaders::Transport;

// Where a CQE's rss_hash_type says which headers were hashed: 1 for IPv4 or TCP, 2 for IPv6 or UDP.
constexpr unsigned hash_type_ip_shift = 2;
constexpr unsigned hash_type_transport_shift = 6;

uint32_t inverted_xor8(std::span<const std::byte> input) {
  const auto folded = std::to_integer<uint32_t>(
      std::accumulate(input.begin(), input.end(), std::byte{}, std::bit_xor{}));
  uint32_t reversed = 0;
  for (unsigned bit = 0; bit < 8; ++bit) {
    reversed = reversed << 1 | (folded >> bit & 1);
  }
  return reversed;
}

Outcome<> check_offloads(ConstView<Tirc> context) {
  if (context.get(Tirc::packet_merge_mask) != 0) {
    return refuse(CommandStatus::bad_parameter, "this card does not merge packets");
  }
  if (name_of(context.get<hw::RxHashFn>(Tirc::rx_hash_fn)).empty()) {
    return refuse(CommandStatus::bad_parameter, "there is no such hash function");
  }
  return {};
}

}  // namespace

Tir::Tir(uint32_t number, ConstView<Tirc> context, Use<TransportDomain> domain,
         Use<RawReceiveQueue> queue, Use<Rqt> table)
    : Object(number),
      hashing_(context),
      self_loopback_(context.get(Tirc::self_lb_block)),
      domain_(std::move(domain)),
      queue_(std::move(queue)),
      table_(std::move(table)) {}

void Tir::receive(ReceivedFrame frame) const {
  const bool multicast = (frame.headers.destination[0] & 1) != 0;
  const uint32_t needed = multicast ? hw::self_loopback_multicast : hw::self_loopback_unicast;
  if (frame.sender == domain_.get() && (self_loopback_ & needed) == 0) {
    return;
  }
  if (queue_) {
    queue_->receive(frame);
  } else {
    hash(frame);
    table_->queues[frame.hash % table_->queues.size()]->receive(frame);
  }
}

void Tir::hash(ReceivedFrame& frame) const {
  const auto context = hashing_.view();
  const auto function = context.get<hw::RxHashFn>(Tirc::rx_hash_fn);
  const uint32_t fields =
      context.at(Tirc::rx_hash_field_selector_outer).get(hw::RxHashFieldSelect::selected_fields);
  const FrameHeaders& headers = frame.headers;
  if (function == hw::RxHashFn::none || headers.ip_version == 0 || fields == 0) {
    return;
  }
  std::array addresses = {headers.source_ip, headers.destination_ip};
  std::array<Be16, 2> ports = {headers.source_port, headers.destination_port};
  if (context.get<bool>(Tirc::rx_hash_symmetric)) {
    std::ranges::sort(addresses, std::ranges::lexicographical_compare);
    ports = {std::min(headers.source_port, headers.destination_port),
             std::max(headers.source_port, headers.destination_port)};
  }

  std::vector<std::byte> input;
  const auto add = [&](uint32_t field, std::span<const std::byte> bytes) {
    if ((fields & field) != 0) {
      input.insert(input.end(), bytes.begin(), bytes.end());
    }
  };
  add(hw::hash_field_sel_src_ip, addresses[0]);
  add(hw::hash_field_sel_dst_ip, addresses[1]);
  frame.hash_type = (headers.ip_version == 4 ? 1 : 2) << hash_type_ip_shift;
  if (headers.transport != Transport::none &&
      (fields & (hw::hash_field_sel_l4_sport | hw::hash_field_sel_l4_dport)) != 0) {
    add(hw::hash_field_sel_l4_sport, std::as_bytes(std::span{ports}.first(1)));
    add(hw::hash_field_sel_l4_dport, std::as_bytes(std::span{ports}.last(1)));
    frame.hash_type |= (headers.transport == Transport::tcp ? 1 : 2) << hash_type_transport_shift;
  }
  frame.hash = function == hw::RxHashFn::toeplitz
                   ? toeplitz(std::move(input), context.at(Tirc::rx_hash_toeplitz_key))
                   : inverted_xor8(input);
}

Tirs::Tirs(Hca& hca, const ObjectTable<TransportDomain>& domains,
           const ObjectTable<RawReceiveQueue>& queues)
    : domains_(domains),
      queues_(queues),
      rqts_(hca.pages(), "RQT", 1, 1U << log_max_objects),
      tirs_(hca.pages(), "TIR", 1, 1U << log_max_objects) {
  CommandTable& commands = hca.commands();
  commands.add(Opcode::create_rqt, this, &Tirs::create_rqt);
  commands.add(Opcode::modify_rqt, this, &Tirs::modify_rqt);
  add_destroy_command(commands, Opcode::destroy_rqt, rqts_, hw::DestroyRqtIn::rqtn);
  commands.add(Opcode::create_tir, this, &Tirs::create_tir);
  commands.add(Opcode::modify_tir, this, &Tirs::modify_tir);
  add_destroy_command(commands, Opcode::destroy_tir, tirs_, hw::DestroyTirIn::tirn);
}

Outcome<std::vector<Use<RawReceiveQueue>>> Tirs::members_of(ConstView<hw::Rqtc> context,
                                                            size_t list_bytes,
                                                            uint32_t max_size) const {
  const uint32_t size = context.get(hw::Rqtc::rqt_actual_size);
  if (!std::has_single_bit(size) || size > max_size || max_size > 1U << log_max_rqt_size) {
    return refuse(CommandStatus::bad_parameter,
                  "an RQT's size is a power of two up to its maximum, itself at most {}",
                  1U << log_max_rqt_size);
  }
  if (list_bytes / hw::RqNum::size_bytes < size) {
    return refuse(CommandStatus::bad_input_length, "the RQT lists fewer than its {} RQs", size);
  }
  std::vector<Use<RawReceiveQueue>> members;
  members.reserve(size);
  for (uint32_t i = 0; i < size; ++i) {
    members.push_back(
        RDMADEV_TRY(queues_.use(context.at(hw::Rqtc::rq_num[i]).get(hw::RqNum::rq_num))));
  }
  return members;
}

Outcome<> Tirs::create_rqt(const Call<hw::CreateRqtIn, hw::CreateRqtOut>& call) {
  const auto context = call.in.at(hw::CreateRqtIn::rqt_context);
  const uint32_t max_size = context.get(hw::Rqtc::rqt_max_size);
  auto members = RDMADEV_TRY(members_of(context, call.in_tail.size(), max_size));
  const Rqt* rqt = RDMADEV_TRY(rqts_.create(max_size, std::move(members)));
  call.out.set(hw::CreateRqtOut::rqtn, rqt->number());
  return {};
}

Outcome<> Tirs::modify_rqt(const Call<hw::ModifyRqtIn>& call) {
  Rqt* rqt = RDMADEV_TRY(rqts_.get(call.in.get(hw::ModifyRqtIn::rqtn)));
  if (call.in.at(hw::ModifyRqtIn::bitmask).get<bool>(hw::RqtBitmask::rqn_list)) {
    rqt->queues = RDMADEV_TRY(
        members_of(call.in.at(hw::ModifyRqtIn::ctx), call.in_tail.size(), rqt->max_size));
  }
  return {};
}

Outcome<> Tirs::create_tir(const Call<hw::CreateTirIn, hw::CreateTirOut>& call) {
  const auto context = call.in.at(hw::CreateTirIn::ctx);
  RDMADEV_TRY(check_offloads(context));
  auto domain = RDMADEV_TRY(domains_.use(context.get(Tirc::transport_domain)));
  Use<RawReceiveQueue> queue;
  Use<Rqt> table;
  if (context.get<hw::TircDispType>(Tirc::disp_type) == hw::TircDispType::direct) {
    queue = RDMADEV_TRY(queues_.use(context.get(Tirc::inline_rqn)));
  } else {
    table = RDMADEV_TRY(rqts_.use(context.get(Tirc::indirect_table)));
  }
  const Tir* tir =
      RDMADEV_TRY(tirs_.create(context, std::move(domain), std::move(queue), std::move(table)));
  call.out.set(hw::CreateTirOut::tirn, tir->number());
  return {};
}

Outcome<> Tirs::modify_tir(const Call<hw::ModifyTirIn>& call) {
  Tir* tir = RDMADEV_TRY(tirs_.get(call.in.get(hw::ModifyTirIn::tirn)));
  const auto context = call.in.at(hw::ModifyTirIn::ctx);
  const auto selected = call.in.at(hw::ModifyTirIn::bitmask);
  RDMADEV_TRY(check_offloads(context));
  if (selected.get<bool>(hw::ModifyTirBitmask::hash)) {
    tir->set_hash(context);
  }
  if (selected.get<bool>(hw::ModifyTirBitmask::self_lb_en)) {
    tir->set_self_loopback(context);
  }
  return {};
}

}  // namespace rdmadev::mlx5::emu
