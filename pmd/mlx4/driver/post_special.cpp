// The QPs whose packets software builds. On QP0 and QP1 the card adds only the source LID and the
// ICRC, and on a raw Ethernet QP nothing. See Linux's build_mlx_header().
#include "pmd/mlx4/driver/sender.hpp"

namespace rdmadev::mlx4 {
namespace {

struct Piece {
  const void* addr;
  size_t length;
};

// Adds a datagram's headers, and what the control segment says of them. A MAD needs no padding.
void add_headers(QueuePair& qp, const rdmadev_send_wr& request, DataWriter& data) {
  const Port& port = qp.adapter.port;
  const bool smi = qp.special_type == special_qp::smi;
  wire::Addressing addressing =
      port.own().addressing(static_cast<const AddressHandle*>(request.wr.ud.ah)->path);
  const wire::Endpoint& destination = addressing.destination;
  hw::ControlSegment& control = qp.send.cursor.control();
  uint32_t flags = control.srcrb_flags & hw::control::cq_update;
  if (port.is_ethernet()) {
    // The embedded switch goes by this copy of the destination.
    flags |= uint32_t{load<Be16>(destination.mac.data())} << 16 |
             (destination.mac == port.mac() ? hw::control::force_loopback : 0);
    control.imm = load<Be32>(&destination.mac[2]);
    control.vlan_tag = addressing.service_level << wire::vlan_priority_shift;
  } else {
    const bool permissive = destination.lid == wire::permissive_lid;
    addressing.source.lid =
        permissive ? wire::permissive_lid : request.reserved >> special_qp::path_bits_shift;
    addressing.virtual_lane = smi ? wire::Lrh::management_lane : 0;
    flags |= (smi ? hw::mlx_vl15 : 0) | (permissive ? hw::mlx_slr : 0) |
             uint32_t{addressing.service_level} << hw::mlx_sl_shift;
    static_assert(offsetof(hw::MlxSegment, rlid) == offsetof(hw::ControlSegment, imm));
    control.imm = uint32_t{destination.lid} << 16;
  }
  control.srcrb_flags = flags;

  const size_t pkey_index = request.reserved & UINT16_MAX;
  const struct {
    wire::Bth bth;
    wire::Deth deth;
  } transport{{.opcode = wire::opcode_of(wire::Service::ud, wire::Operation::send_only),
               .pkey = pkey_index < port.pkeys().size() ? port.pkeys()[pkey_index] : uint16_t{0},
               .congestion_qp = request.wr.ud.remote_qpn,
               .ack_psn = qp.next_psn++ & wire::mask24},
              {request.wr.ud.remote_qkey, smi ? 0U : 1U}};
  const wire::Envelope envelope{addressing};
  std::array<std::byte, wire::Envelope::max_size> outer;
  envelope.write(outer.data(),
                 sizeof transport + total_length(elements_of(request)) + wire::icrc_size);
  data.add_inline(
      std::array{Piece{outer.data(), envelope.size()}, Piece{&transport, sizeof transport}},
      mad_wqe_overhead);
}

struct SpecialSender : Sender<RDMADEV_QPT_UD> {
  static bool write(Qp& /*qp*/, auto& /*requests*/) { return false; }

  [[gnu::noinline]] static bool write_rare(Qp& qp, const rdmadev_send_wr& request) {
    const bool is_mad = qp.special_type != raw_ethernet_qp;
    if (!may_post(qp, request, request_kind(qp_type, request.opcode).form) ||
        (is_mad && !may_address(qp, request))) {
      return false;
    }
    const SendView view{request};
    const Recipe& recipe = recipes[kind_of(request.opcode, request.send_flags)];
    SendCursor& cursor = qp.send.cursor;
    open(qp, cursor, recipe, view);
    DataWriter data = qp.send.data_at(cursor, sizeof(hw::ControlSegment));
    if (is_mad) {
      add_headers(qp, request, data);
    } else {
      // Here the bit means that the frame takes no ICRC.
      cursor.control().srcrb_flags = cursor.control().srcrb_flags | hw::control::solicited;
    }
    if (is_inline(request)) {
      data.add_inline(view.elements(), qp.init.cap.max_inline_data);
    } else {
      data.add_elements(view.elements());
    }
    if (const std::array<std::byte, hw::mlx_icrc_size> icrc{}; is_mad) {
      data.add_inline(std::array{Piece{icrc.data(), icrc.size()}}, icrc.size());
    }
    qp.send.close(cursor, recipe.control, data);
    return true;
  }
};

}  // namespace

uint16_t post_special(rdmadev_qp* qp, const rdmadev_send_wr* requests, uint16_t count) {
  return post_send<SpecialSender>(qp, requests, count);
}

}  // namespace rdmadev::mlx4
