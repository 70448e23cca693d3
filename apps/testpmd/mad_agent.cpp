#include "apps/testpmd/mad_agent.hpp"

#include <cstring>

#include "apps/common/failure.hpp"

namespace testpmd {
namespace {

constexpr uint8_t administration_class = 3;
constexpr uint32_t openib_oui = 0x001405;
constexpr size_t oui_word_offset = 36;

bool has_oui(uint8_t mgmt_class) { return mgmt_class >= 0x30 && mgmt_class <= 0x4f; }
uint8_t version_of(uint8_t mgmt_class) { return mgmt_class == administration_class ? 2 : 1; }

std::string failure_of(const rdmadev_mad_event& event) {
  switch (-event.status) {
    case 0:
      return {};
    case ETIMEDOUT:
      return "the peer did not answer";
    case EHOSTUNREACH:
      return "nobody answers for the peer's address";
    case ENOBUFS:
    case ECONNABORTED:
      return fmt::format("the transfer was broken off with RMPP status {}", event.rmpp_status);
    default:
      return std::strerror(-event.status);
  }
}

}  // namespace

MadHeader MadHeader::of(const rdmadev_mad_message* message) {
  MadHeader header;
  rdmadev_mad_read(message, 0, &header, sizeof header);
  return header;
}

std::vector<std::byte> MadHeader::bytes() const {
  MadHeader wire = *this;
  wire.class_version = version_of(mgmt_class);
  wire.class_specific = wire.reserved = 0;
  std::vector<std::byte> header(rdmadev_mad_header_size(mgmt_class));
  std::memcpy(header.data(), &wire, sizeof wire);
  if (has_oui(mgmt_class)) {
    const uint32_t oui = htobe32(openib_oui);
    std::memcpy(&header[oui_word_offset], &oui, sizeof oui);
  }
  return header;
}

std::vector<std::byte> data_of(const rdmadev_mad_message* message) {
  const size_t start = rdmadev_mad_header_size(MadHeader::of(message).mgmt_class);
  std::vector<std::byte> data(rdmadev_mad_length(message) - start);
  if (!data.empty()) {
    rdmadev_mad_read(message, start, data.data(), data.size());
  }
  return data;
}

MadAgent::MadAgent(rdmadev_device* device, uint8_t mgmt_class,
                   std::initializer_list<uint8_t> served) {
  const bool has_rmpp = has_oui(mgmt_class) || mgmt_class == administration_class;
  rdmadev_mad_agent_attr attr{.flags = has_rmpp ? uint32_t{RDMADEV_MAD_AGENT_RMPP} : 0,
                              .oui = has_oui(mgmt_class) ? openib_oui : 0,
                              .mgmt_class = mgmt_class,
                              .class_version = version_of(mgmt_class)};
  for (const uint8_t method : served) {
    attr.method_mask[method / 64] |= uint64_t{1} << method % 64;
  }
  agent_ = rdmadev::mad_register(device, attr);
}

void MadAgent::send(rdmadev_mad_send_attr how, const MadHeader& header,
                    std::span<const std::byte> data) const {
  std::vector<std::byte> head = header.bytes();
  const std::array<iovec, 2> pieces{
      {{head.data(), head.size()}, {const_cast<std::byte*>(data.data()), data.size()}}};
  how.size = sizeof how;
  how.iov = pieces.data();
  how.iov_count = data.empty() ? 1 : 2;
  app::check(rdmadev_mad_send(agent_.get(), &how));
}

std::optional<MadAgent::Event> MadAgent::poll() const {
  rdmadev_mad_event event{};
  if (rdmadev_mad_poll(agent_.get(), &event, 1) == 0) {
    return std::nullopt;
  }
  return Event{event.type == RDMADEV_MAD_EVENT_DONE, failure_of(event), MadMessage{event.message}};
}

}  // namespace testpmd
