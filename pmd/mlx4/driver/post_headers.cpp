// On QP0 and QP1 the card adds only the source LID and the ICRC to what software gives it.
#include "pmd/mlx4/driver/post.hpp"

namespace rdmadev::mlx4 {

// A MAD needs no padding.
void add_headers(QueuePair& qp, const rdmadev_send_wr& request, WqeDraft& draft) {
  const Port& port = qp.adapter.port;
  const bool smi = qp.special_type == special_qp::smi;
  wire::Addressing addressing =
      port.own().addressing(static_cast<const AddressHandle*>(request.wr.ud.ah)->path);
  const wire::Endpoint& destination = addressing.destination;
  hw::ControlSegment& control = draft.control();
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
  draft.add_inline(outer.data(), envelope.size());
  draft.add_inline(&transport, sizeof transport);
  draft.end_inline();
}

}  // namespace rdmadev::mlx4
