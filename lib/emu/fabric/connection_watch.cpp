#include "lib/emu/fabric/connection_watch.hpp"

#include "lib/wire/parse.hpp"

namespace rdmadev::emu::fabric {
namespace {

using wire::CmAttribute;
using wire::CmIds;
using wire::MadHeader;

wire::Parsed parse_frame(Frame frame, bool is_infiniband, wire::Packet& packet) {
  return is_infiniband ? wire::parse_infiniband(frame, packet)
                       : wire::parse_ethernet(frame, packet);
}

CmAttribute attribute_of(const std::byte* mad) {
  return ConstView<MadHeader>{mad}.get<CmAttribute>(MadHeader::attribute);
}

}  // namespace

const std::byte* ConnectionWatch::mad_in(Frame frame) const {
  wire::Packet packet;
  const bool is_mad = parse_frame(frame, is_infiniband_, packet) == wire::Parsed::packet &&
                      packet.destination_qp() == 1 && packet.payload.size() == wire::mad_size &&
                      packet.icrc_is_right();
  return is_mad ? packet.payload.data() : nullptr;
}

void ConnectionWatch::note_sent(Frame frame) {
  const std::byte* const mad = mad_in(frame);
  if (mad == nullptr) {
    return;
  }
  const std::byte* const message = mad + wire::cm_message_offset;
  const uint32_t own_id = ConstView<CmIds>{message}.get(CmIds::local_comm_id);
  std::ignore = catch_bad_alloc([&]() -> Result<> {
    if (attribute_of(mad) == CmAttribute::req) {
      connections_[own_id].own_qp = ConstView<wire::CmReq>{message}.get(wire::CmReq::local_qpn);
    } else if (attribute_of(mad) == CmAttribute::rep) {
      connections_[own_id] = {ConstView<wire::CmRep>{message}.get(wire::CmRep::local_qpn),
                              ConstView<CmIds>{message}.get(CmIds::remote_comm_id)};
    }
    return {};
  });
  note_answer(frame);
}

void ConnectionWatch::note_answer(Frame frame) {
  const std::byte* const mad = mad_in(frame);
  if (mad != nullptr &&
      (attribute_of(mad) == CmAttribute::drep || attribute_of(mad) == CmAttribute::rej)) {
    connections_.erase(ConstView<CmIds>{mad + wire::cm_message_offset}.get(CmIds::local_comm_id));
  }
}

[[gnu::noinline]] void ConnectionWatch::note_received(Frame frame) {
  const std::byte* const mad = mad_in(frame);
  if (mad == nullptr) {
    return;
  }
  their_frame_size_ = std::min(frame.size(), their_frame_.size());
  std::memcpy(their_frame_.data(), frame.data(), their_frame_size_);
  const CmAttribute attribute = attribute_of(mad);
  const ConstView<CmIds> ids{mad + wire::cm_message_offset};
  const auto found = connections_.find(ids.get(CmIds::remote_comm_id));
  if (found == connections_.end()) {
    return;
  }
  if (attribute == CmAttribute::rep) {
    found->second.their_id = ids.get(CmIds::local_comm_id);
  } else if (attribute == CmAttribute::dreq || attribute == CmAttribute::drep ||
             attribute == CmAttribute::rej) {
    connections_.erase(found);
  }
}

void ConnectionWatch::start_round() {
  std::erase_if(connections_, [](const auto& entry) { return entry.second.their_id == 0; });
  next_id_ = 0;
  ++rounds_;
}

Frame ConnectionWatch::next_disconnect_request() {
  const auto found =
      next_id_ > UINT32_MAX ? connections_.end() : connections_.lower_bound(next_id_);
  const std::span frame = std::span{their_frame_}.first(their_frame_size_);
  wire::Packet packet;
  if (found == connections_.end() ||
      parse_frame(frame, is_infiniband_, packet) != wire::Parsed::packet) {
    next_id_ = UINT64_MAX;
    return {};
  }
  const auto& [own_id, connection] = *found;
  next_id_ = uint64_t{own_id} + 1;

  std::byte* const mad = &frame[packet.payload.data() - packet.frame];
  std::memset(mad, 0, wire::mad_size);
  View<MadHeader>{mad}
      .set(MadHeader::base_version, wire::mad_base_version)
      .set(MadHeader::mgmt_class, wire::mad_class::connection)
      .set(MadHeader::class_version, wire::cm_class_version)
      .set(MadHeader::method, wire::mad_method::send)
      .set(MadHeader::transaction, connection.their_id)
      .set(MadHeader::attribute, CmAttribute::dreq);
  std::byte* const message = mad + wire::cm_message_offset;
  View<CmIds>{message}
      .set(CmIds::local_comm_id, connection.their_id)
      .set(CmIds::remote_comm_id, own_id);
  View<wire::CmDreq>{message}.set(wire::CmDreq::remote_qpn, connection.own_qp);
  wire::reseal_icrc(frame, packet);
  return frame;
}

}  // namespace rdmadev::emu::fabric
