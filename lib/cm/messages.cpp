#include "lib/cm/messages.hpp"

#include <algorithm>

#include "lib/base/bits.hpp"
#include "lib/rdmadev/ethernet_settings.hpp"

namespace rdmadev::cm {

using wire::CmAttribute;
using wire::CmIds;
using wire::CmRej;
using wire::CmRep;
using wire::CmReq;
using wire::MadHeader;
using wire::SidrRep;
using wire::SidrReq;

namespace {

constexpr uint32_t log_mtu_unit = 7;
// The REP's Target ACK Delay: an HCA acknowledges a packet within 134 ms.
constexpr uint8_t ack_delay = 15;
constexpr uint8_t usual_hop_limit = 64;

void write_path(View<CmReq> request, const Route& route) {
  const rdmadev_path& path = route.peer.path;
  const bool routed = path.dlid == 0 || path.hop_limit > 1;
  request.set(CmReq::pkey, route.pkey)
      .set(CmReq::mtu, mtu_code(route.mtu))
      .set(CmReq::local_lid, routed ? wire::permissive_lid : route.local_lid)
      .set(CmReq::remote_lid, routed ? wire::permissive_lid : path.dlid)
      .set(CmReq::flow_label, path.flow_label)
      .set(CmReq::rate, route.rate)
      .set(CmReq::traffic_class, path.traffic_class)
      .set(CmReq::hop_limit, routed && path.hop_limit == 0 ? usual_hop_limit : path.hop_limit)
      .set(CmReq::sl, path.sl)
      .set(CmReq::subnet_local, !routed);
  store(request.at(CmReq::local_gid).data(), route.local_gid);
  store(request.at(CmReq::remote_gid).data(), route.remote_gid);
}

// Replies go to the packet's source address, whatever addresses the REQ claims.
void read_path(ConstView<CmReq> request, Route& route) {
  rdmadev_path& path = route.peer.path;
  route.mtu = mtu_bytes(request.get(CmReq::mtu));
  path.flow_label = request.get(CmReq::flow_label);
  path.traffic_class = request.get(CmReq::traffic_class);
  path.sl = request.get(CmReq::sl);
  if (path.dlid == 0) {
    path.sl %= ethernet_priorities;
  } else {
    route.remote_gid = load<wire::Gid>(request.at(CmReq::local_gid).data());
  }
}

}  // namespace

CmAttribute attribute_of(const MadBytes& mad) {
  return ConstView<MadHeader>{mad.data()}.get<CmAttribute>(MadHeader::attribute);
}

uint64_t transaction_of(const MadBytes& mad) {
  return ConstView<MadHeader>{mad.data()}.get(MadHeader::transaction);
}

uint32_t mtu_code(uint32_t bytes) { return log2_floor(bytes) - log_mtu_unit; }
uint32_t mtu_bytes(uint32_t code) {
  return code >= 1 && code <= 5 ? 1U << (log_mtu_unit + code) : 0;
}

Addressing Addressing::of(const Connection& connection) {
  return {connection.transaction, connection.local.comm_id, connection.remote.comm_id};
}

Addressing Addressing::answering(const MadBytes& mad) {
  const auto ids = body<CmIds>(mad);
  return {transaction_of(mad),
          attribute_of(mad) == CmAttribute::req ? 0 : ids.get(CmIds::remote_comm_id),
          ids.get(CmIds::local_comm_id)};
}

MadBytes make_message(CmAttribute attribute, const Addressing& addressing) {
  MadBytes mad{};
  View<MadHeader>{mad.data()}
      .set(MadHeader::base_version, wire::mad_base_version)
      .set(MadHeader::mgmt_class, wire::mad_class::connection)
      .set(MadHeader::class_version, wire::cm_class_version)
      .set(MadHeader::method, wire::mad_method::send)
      .set(MadHeader::transaction, addressing.transaction)
      .set(MadHeader::attribute, attribute);
  body<CmIds>(mad)
      .set(CmIds::local_comm_id, addressing.local_comm_id)
      .set(CmIds::remote_comm_id, addressing.remote_comm_id);
  return mad;
}

MadBytes make_request(const Connection& connection, Bytes private_data) {
  MadBytes mad = make_message(connection.datagram ? CmAttribute::sidr_req : CmAttribute::req,
                              Addressing::of(connection));
  if (connection.datagram) {
    const auto request = body<SidrReq>(mad)
                             .set(SidrReq::pkey, connection.route.pkey)
                             .set(SidrReq::service_id, connection.service_id);
    std::ranges::copy(private_data, request.at(SidrReq::private_data).begin());
    return mad;
  }
  const EndParameters& local = connection.local;
  const auto request = body<CmReq>(mad)
                           .set(CmReq::service_id, connection.service_id)
                           .set(CmReq::local_ca_guid, local.guid)
                           .set(CmReq::local_qpn, local.qpn)
                           .set(CmReq::starting_psn, local.psn)
                           .set(CmReq::responder_resources, local.responder_resources)
                           .set(CmReq::initiator_depth, local.initiator_depth)
                           .set(CmReq::rnr_retry_count, local.rnr_retry_count)
                           .set(CmReq::srq, local.srq)
                           .set(CmReq::flow_control, !local.srq)
                           .set(CmReq::transport_type, wire::cm_transport_rc)
                           .set(CmReq::retry_count, connection.retry_count)
                           .set(CmReq::ack_timeout, connection.ack_timeout)
                           .set(CmReq::remote_response_timeout, connection.response_timeout)
                           .set(CmReq::local_response_timeout, connection.response_timeout)
                           .set(CmReq::max_retries, connection.max_retries);
  write_path(request, connection.route);
  std::ranges::copy(private_data, request.at(CmReq::private_data).begin());
  return mad;
}

MadBytes make_reply(const Connection& connection, Bytes private_data) {
  if (connection.datagram) {
    return make_sidr_reply(connection, wire::SidrStatus::valid, private_data);
  }
  const EndParameters& local = connection.local;
  MadBytes mad = make_message(CmAttribute::rep, Addressing::of(connection));
  const auto reply = body<CmRep>(mad)
                         .set(CmRep::local_ca_guid, local.guid)
                         .set(CmRep::local_qpn, local.qpn)
                         .set(CmRep::starting_psn, local.psn)
                         .set(CmRep::responder_resources, local.responder_resources)
                         .set(CmRep::initiator_depth, local.initiator_depth)
                         .set(CmRep::rnr_retry_count, local.rnr_retry_count)
                         .set(CmRep::srq, local.srq)
                         .set(CmRep::flow_control, !local.srq)
                         .set(CmRep::target_ack_delay, ack_delay);
  std::ranges::copy(private_data, reply.at(CmRep::private_data).begin());
  return mad;
}

MadBytes make_reject(const Addressing& addressing, wire::CmAnswered answered, wire::CmReason reason,
                     Bytes private_data) {
  MadBytes mad = make_message(CmAttribute::rej, addressing);
  const auto reject = body<CmRej>(mad).set(CmRej::answered, answered).set(CmRej::reason, reason);
  std::ranges::copy(private_data, reject.at(CmRej::private_data).begin());
  return mad;
}

MadBytes make_sidr_reply(const Connection& connection, wire::SidrStatus status,
                         Bytes private_data) {
  MadBytes mad = make_message(CmAttribute::sidr_rep, {.transaction = connection.transaction});
  const auto reply = body<SidrRep>(mad)
                         .set(SidrRep::request_id, connection.remote.comm_id)
                         .set(SidrRep::status, status)
                         .set(SidrRep::service_id, connection.service_id)
                         .set(SidrRep::qpn, connection.local.qpn)
                         .set(SidrRep::qkey, connection.local.qkey);
  std::ranges::copy(private_data, reply.at(SidrRep::private_data).begin());
  return mad;
}

Bytes read_request(const MadBytes& mad, const rdmadev_mad_address& source, Terms& terms) {
  terms.route = {.peer = source, .remote_gid = std::to_array(source.path.dgid.raw)};
  // Routers have lowered the received hop limit, so replies use the default.
  terms.route.peer.path.hop_limit = 0;
  terms.remote.comm_id = body<CmIds>(mad).get(CmIds::local_comm_id);
  terms.datagram = attribute_of(mad) == CmAttribute::sidr_req;
  if (terms.datagram) {
    terms.service_id = body<SidrReq>(mad).get(SidrReq::service_id);
    return body<SidrReq>(mad).at(SidrReq::private_data);
  }
  const auto request = body<CmReq>(mad);
  read_path(request, terms.route);
  terms.service_id = request.get(CmReq::service_id);
  terms.retry_count = request.get(CmReq::retry_count);
  terms.ack_timeout = request.get(CmReq::ack_timeout);
  terms.response_timeout = request.get(CmReq::local_response_timeout);
  terms.max_retries = request.get(CmReq::max_retries);
  EndParameters& sender = terms.remote;
  sender.guid = request.get(CmReq::local_ca_guid);
  sender.qpn = request.get(CmReq::local_qpn);
  sender.psn = request.get(CmReq::starting_psn);
  sender.responder_resources = request.get(CmReq::responder_resources);
  sender.initiator_depth = request.get(CmReq::initiator_depth);
  sender.rnr_retry_count = request.get(CmReq::rnr_retry_count);
  sender.srq = request.get<bool>(CmReq::srq);
  return request.at(CmReq::private_data);
}

Bytes read_reply(const MadBytes& mad, EndParameters& sender) {
  if (attribute_of(mad) == CmAttribute::sidr_rep) {
    sender.qpn = body<SidrRep>(mad).get(SidrRep::qpn);
    sender.qkey = body<SidrRep>(mad).get(SidrRep::qkey);
    return body<SidrRep>(mad).at(SidrRep::private_data);
  }
  const auto reply = body<CmRep>(mad);
  sender = {.guid = reply.get(CmRep::local_ca_guid),
            .comm_id = body<CmIds>(mad).get(CmIds::local_comm_id),
            .qpn = reply.get(CmRep::local_qpn),
            .psn = reply.get(CmRep::starting_psn),
            .responder_resources = reply.get<uint8_t>(CmRep::responder_resources),
            .initiator_depth = reply.get<uint8_t>(CmRep::initiator_depth),
            .rnr_retry_count = reply.get<uint8_t>(CmRep::rnr_retry_count),
            .srq = reply.get<bool>(CmRep::srq)};
  return reply.at(CmRep::private_data);
}

}  // namespace rdmadev::cm
