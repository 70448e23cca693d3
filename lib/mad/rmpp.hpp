// What both ends of an RMPP transfer share.
#pragma once

#include "lib/mad/message.hpp"

namespace rdmadev::mad {

using wire::RmppStatus;
using wire::RmppType;

// A payload length counts all that follows the RMPP header, the class's own header too.
inline constexpr uint32_t full_payload = wire::mad_size - wire::rmpp_header_end;

inline size_t data_per_segment(uint8_t mgmt_class) {
  return wire::mad_size - wire::mad_class::header_size(mgmt_class);
}

inline Ending ending_for(RmppStatus status) {
  return {status == RmppStatus::resources_exhausted ? ENOBUFS : ECONNABORTED, status};
}

void clear_rmpp_header(MadBytes& mad);

// These answer `mad`, and so travel the other way.
MadBytes ack_for(Header mad, uint32_t segment, uint32_t window_last);
// A STOP or an ABORT, as the status needs.
MadBytes refusal_for(Header mad, RmppStatus status);
// Flips an ACK's, STOP's or ABORT's direction, for use by the sender of the data.
MadBytes turned_round(MadBytes control);

// What is wrong with the RMPP header, whatever transfer it is for.
std::optional<RmppStatus> fault_in(Header mad);

}  // namespace rdmadev::mad
