// Under Linux the kernel answers ARP, however busy a process is. A member has no kernel, so when it
// is stopped or gets no CPU, the asker's own link answers in its name.
#include "lib/emu/fabric/member_link.hpp"
#include "lib/wire/arp.hpp"

namespace rdmadev::emu::fabric {

using wire::Arp;
using wire::EthernetHeader;

// This sees each broadcast. A request is answered only if the member has not even looked at an
// earlier one for it, so a member that runs speaks for itself.
void MemberLink::answer_arp_for_stalled_member(Frame frame) {
  for (unsigned place = 0; has_unread_arp_.any() && place < most_members; ++place) {
    if (has_unread_arp_[place] && !folder_.member(place).broadcasters.contains(stay_.place)) {
      has_unread_arp_.reset(place);
    }
  }
  if (frame.size() < sizeof(EthernetHeader) + sizeof(wire::VlanTag)) {
    return;
  }
  auto header = load<EthernetHeader>(frame.data());
  const bool is_tagged = header.type == wire::ether_type_vlan;
  const size_t offset = sizeof header + (is_tagged ? sizeof(wire::VlanTag) : 0);
  if (frame.size() < offset + sizeof(Arp) ||
      load<Be16>(&frame[offset - sizeof(Be16)]) != wire::ether_type_arp) {
    return;
  }
  const auto request = load<Arp>(&frame[offset]);
  if (request.kinds != Arp::ipv4_on_ethernet || request.operation != Arp::request ||
      request.sender == request.target) {
    return;
  }
  for (unsigned place = 0; place < most_members; ++place) {
    const Member& member = folder_.member(place);
    if (place == stay_.place || !shared_.joins(stay_.place, place) ||
        std::ranges::count(member.addresses.gids, wire::gid_of(request.target)) == 0) {
      continue;
    }
    const bool is_repeated = has_unread_arp_[place];
    has_unread_arp_.set(place);
    // With several MACs, only the member knows which one goes with the address.
    const bool has_one_mac = member.addresses.macs[1] == 0;
    if (!is_repeated || !has_one_mac || !folder_.is_occupied(place)) {
      continue;
    }
    if (std::byte* const reply = from_switch_.claim()) {
      const wire::Mac mac = mac_numbered(member.addresses.macs.front());
      std::ranges::copy(frame, reply);
      store(reply, EthernetHeader{header.source, mac, header.type});
      store(reply + offset, Arp{request.kinds, Arp::reply, mac, request.target, request.sender_mac,
                                request.sender});
      from_switch_.commit(frame.size());
      from_switch_.publish();
      has_others_ = true;
    }
  }
}

}  // namespace rdmadev::emu::fabric
