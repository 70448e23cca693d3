#include "lib/mad/sa.hpp"

#include <algorithm>

#include "lib/wire/mad_attributes.hpp"

namespace rdmadev::mad {
namespace {

using wire::PathRecord;
using wire::SaHeader;

constexpr size_t sa_header_size = wire::mad_class::header_size(wire::mad_class::subnet_admin);

std::string_view meaning_of(uint32_t status) {
  constexpr std::array<std::string_view, 8> of_the_class = {"",
                                                            "it lacks resources",
                                                            "the request is invalid",
                                                            "there is no such record",
                                                            "too many records match",
                                                            "a GID is invalid",
                                                            "the request gives too few fields",
                                                            "the request is denied"};
  if (status >> 8 != 0 && status >> 8 < of_the_class.size()) {
    return of_the_class[status >> 8];
  }
  return status == wire::mad_status::unsupported_attribute ? "it has no such table"
         : (status & 1) != 0                               ? "it is busy"
                                                           : "it did not accept the request";
}

}  // namespace

MadBytes sa_request(uint8_t method, uint16_t attribute, uint64_t component_mask,
                    std::span<const std::byte> record, uint32_t transaction) {
  MadBytes mad{};
  View<MadHeader>{mad.data()}
      .set(MadHeader::base_version, wire::mad_base_version)
      .set(MadHeader::mgmt_class, wire::mad_class::subnet_admin)
      .set(MadHeader::class_version, wire::sa_class_version)
      .set(MadHeader::method, method)
      .set(MadHeader::transaction, transaction)
      .set(MadHeader::attribute, attribute);
  const auto sa = View<SaHeader>{mad.data()}.set(SaHeader::component_mask, component_mask);
  std::ranges::copy(record, sa.at(SaHeader::data).begin());
  return mad;
}

MadBytes path_request(const rdmadev_gid& source, const rdmadev_gid& destination,
                      uint32_t transaction) {
  namespace component = wire::path_component;
  Record<PathRecord> record;
  record.view().set(PathRecord::reversible, true).set(PathRecord::path_count, 1);
  store(record.view().at(PathRecord::sgid).data(), source);
  store(record.view().at(PathRecord::dgid).data(), destination);
  return sa_request(
      wire::mad_method::get, static_cast<uint16_t>(wire::SubnetAttribute::path_record),
      component::dgid | component::sgid | component::reversible | component::path_count,
      record.view().bytes(), transaction);
}

Result<SaTable> read_table(const Message& response) {
  const Header header = header_of(response.head);
  if (class_of(header) != wire::mad_class::subnet_admin || !wire::is_response(header)) {
    return fail(EINVAL, "the message is not a response of the SA");
  }
  const uint32_t status = header.get(MadHeader::status);
  const size_t record_size =
      size_t{8} * ConstView<SaHeader>{response.head.data()}.get(SaHeader::record_words);
  if (status == wire::mad_status::sa_no_records) {
    return SaTable{0, record_size};
  }
  if (status != 0) {
    return fail(EREMOTEIO, "the SA answered with status {:#06x}: {}", status, meaning_of(status));
  }
  // A response without RMPP holds one record, and padding.
  const size_t room = response.length - sa_header_size;
  const size_t count = record_size == 0 ? 0 : room / record_size;
  if (!response.segments) {
    return SaTable{std::min<size_t>(count, 1), record_size};
  }
  if (count * record_size != room) {
    return fail(EPROTO, "the SA sent {} bytes of records that have {} each", room, record_size);
  }
  return SaTable{count, record_size};
}

Result<rdmadev_sa_path> read_path(const Event& outcome, bool needs_grh) {
  if (outcome.ending.code != 0) {
    return fail(outcome.ending.code, "the SA did not answer: check that a subnet manager runs");
  }
  const uint32_t status = header_of(outcome.message->head).get(MadHeader::status);
  if (status == wire::mad_status::sa_no_records || status == wire::mad_status::sa_invalid_gid) {
    return fail(EHOSTUNREACH, "the SA knows no path to that GID");
  }
  RDMADEV_TRY(read_table(*outcome.message));
  const ConstView<PathRecord> record{&outcome.message->head[sa_header_size]};
  const uint32_t mtu_code = record.get(PathRecord::mtu);
  if (mtu_code < 1 || mtu_code > 5 || record.get(PathRecord::dlid) == 0) {
    return fail(EPROTO, "the SA's path has no valid MTU or LID");
  }
  rdmadev_sa_path path{.size = sizeof path,
                       .path_mtu = 128U << mtu_code,
                       .path = {.dlid = record.get<uint16_t>(PathRecord::dlid),
                                .sl = record.get<uint8_t>(PathRecord::sl)},
                       .pkey = record.get<uint16_t>(PathRecord::pkey),
                       .rate = record.get<uint8_t>(PathRecord::rate),
                       .packet_life_time = record.get<uint8_t>(PathRecord::packet_life_time)};
  // Linux adds a global header for any hop limit (ib_init_ah_attr_from_path). One hop stays in the
  // subnet, where a virtual function needs the header.
  if (const uint32_t hops = std::max<uint32_t>(record.get(PathRecord::hop_limit), needs_grh)) {
    path.path.dgid = load<rdmadev_gid>(record.at(PathRecord::dgid).data());
    path.path.flow_label = record.get(PathRecord::flow_label);
    path.path.hop_limit = hops;
    path.path.traffic_class = record.get(PathRecord::traffic_class);
  }
  return path;
}

}  // namespace rdmadev::mad
