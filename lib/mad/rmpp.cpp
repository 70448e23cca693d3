#include "lib/mad/rmpp.hpp"

#include <algorithm>

namespace rdmadev::mad {
namespace {

MadBytes control_for(Header mad, RmppType type) {
  MadBytes control{};
  std::memcpy(control.data(), mad.bytes().data(), wire::mad_class::header_size(class_of(mad)));
  clear_rmpp_header(control);
  View<MadHeader>{control.data()}
      .set(MadHeader::rmpp_version, wire::rmpp_version)
      .set(MadHeader::rmpp_type, type)
      .set(MadHeader::rmpp_response_time, wire::rmpp_no_response_time)
      .set(MadHeader::rmpp_active, true);
  return turned_round(control);
}

}  // namespace

void clear_rmpp_header(MadBytes& mad) {
  std::fill(&mad[wire::rmpp_header_offset], &mad[wire::rmpp_header_end], std::byte{});
}

MadBytes turned_round(MadBytes control) {
  const View<MadHeader> header{control.data()};
  header.set(MadHeader::method, header.get(MadHeader::method) ^ wire::mad_method::response);
  return control;
}

MadBytes ack_for(Header mad, uint32_t segment, uint32_t window_last) {
  MadBytes ack = control_for(mad, RmppType::ack);
  View<MadHeader>{ack.data()}
      .set(MadHeader::segment, segment)
      .set(MadHeader::length_or_window, window_last);
  return ack;
}

MadBytes refusal_for(Header mad, RmppStatus status) {
  const bool stop = status == RmppStatus::resources_exhausted;
  MadBytes refusal = control_for(mad, stop ? RmppType::stop : RmppType::abort);
  View<MadHeader>{refusal.data()}.set(MadHeader::rmpp_status, status);
  return refusal;
}

std::optional<RmppStatus> fault_in(Header mad) {
  using enum RmppStatus;
  const auto unless = [](bool right, RmppStatus fault) {
    return right ? std::nullopt : std::optional{fault};
  };
  if (mad.get(MadHeader::rmpp_version) != wire::rmpp_version) {
    return unsupported_version;
  }
  const auto status = mad.get<RmppStatus>(MadHeader::rmpp_status);
  const uint32_t segment = mad.get(MadHeader::segment);
  switch (mad.get<RmppType>(MadHeader::rmpp_type)) {
    case RmppType::data:
      return status != normal
                 ? illegal_status
                 : unless(segment != 0 && (segment == 1) == mad.get<bool>(MadHeader::rmpp_first),
                          inconsistent_first);
    case RmppType::ack:
      return status != normal
                 ? illegal_status
                 : unless(mad.get(MadHeader::length_or_window) >= segment, window_too_small);
    case RmppType::stop:
      return unless(status == resources_exhausted, illegal_status);
    case RmppType::abort:
      return unless(status >= total_time_too_long && status <= unspecified, illegal_status);
  }
  return bad_type;
}

}  // namespace rdmadev::mad
