#include "apps/mad/attributes.hpp"

#include <arpa/inet.h>

#include "apps/common/failure.hpp"

namespace mad {
namespace {

using enum Field::Form;

constexpr std::string_view node_types[] = {"", "adapter", "switch", "router"};
constexpr std::string_view states[] = {"", "down", "init", "armed", "active"};
constexpr std::string_view physical_states[] = {"",         "sleep",   "polling",    "disabled",
                                                "training", "link_up", "recovering", "testing"};
constexpr std::string_view widths[] = {"", "1x", "4x", "", "8x", "", "", "",  "12x",
                                       "", "",   "",   "", "",   "", "", "2x"};
constexpr std::string_view speeds[] = {"", "SDR", "DDR", "", "QDR"};
constexpr std::string_view extended_speeds[] = {"none", "FDR", "EDR", "", "HDR", "", "", "", "NDR"};
constexpr std::string_view mtus[] = {"", "256", "512", "1024", "2048", "4096"};

constexpr Field node_fields[] = {{"type", 16, 8, number, node_types},
                                 {"ports", 24, 8},
                                 {"system_image_guid", 32, 64, hex},
                                 {"node_guid", 96, 64, hex},
                                 {"port_guid", 160, 64, hex},
                                 {"partitions", 224, 16},
                                 {"device_id", 240, 16, hex},
                                 {"revision", 256, 32, hex},
                                 {"local_port", 288, 8},
                                 {"vendor_id", 296, 24, hex}};
constexpr Field description_fields[] = {{"description", 0, 512, text}};
constexpr Field port_fields[] = {{"lid", 128, 16},
                                 {"lmc", 277, 3},
                                 {"state", 260, 4, number, states},
                                 {"physical_state", 264, 4, number, physical_states},
                                 {"local_port", 224, 8},
                                 {"width", 248, 8, number, widths},
                                 {"speed", 280, 4, number, speeds},
                                 {"extended_speed", 496, 4, number, extended_speeds},
                                 {"mtu", 288, 4, number, mtus},
                                 {"sm_lid", 144, 16},
                                 {"sm_sl", 292, 4},
                                 {"gid_prefix", 64, 64, hex},
                                 {"capabilities", 160, 32, hex},
                                 {"m_key_violations", 352, 16},
                                 {"p_key_violations", 368, 16},
                                 {"q_key_violations", 384, 16}};
constexpr Field counter_fields[] = {{"port", 8, 8},
                                    {"transmit_words", 192, 32},
                                    {"receive_words", 224, 32},
                                    {"transmit_packets", 256, 32},
                                    {"receive_packets", 288, 32},
                                    {"symbol_errors", 32, 16},
                                    {"link_recoveries", 48, 8},
                                    {"link_downs", 56, 8},
                                    {"receive_errors", 64, 16},
                                    {"remote_physical_errors", 80, 16},
                                    {"switch_relay_errors", 96, 16},
                                    {"transmit_discards", 112, 16},
                                    {"vl15_dropped", 176, 16}};
constexpr Field extended_counter_fields[] = {{"transmit_words", 64, 64},
                                             {"receive_words", 128, 64},
                                             {"transmit_packets", 192, 64},
                                             {"receive_packets", 256, 64}};
constexpr Field node_record_fields[] = {{"lid", 0, 16}};
constexpr Field port_record_fields[] = {{"end_port_lid", 0, 16}, {"port", 16, 8}};
constexpr Field link_fields[] = {
    {"from_lid", 0, 16}, {"from_port", 16, 8}, {"to_lid", 32, 16}, {"to_port", 24, 8}};
constexpr Field path_fields[] = {{"sgid", 192, 128, gid},
                                 {"dgid", 64, 128, gid},
                                 {"slid", 336, 16},
                                 {"dlid", 320, 16},
                                 {"pkey", 400, 16, hex},
                                 {"sl", 428, 4},
                                 {"mtu", 434, 6, number, mtus},
                                 {"rate", 442, 6},
                                 {"packet_life_time", 450, 6},
                                 {"hop_limit", 376, 8}};

Json value_of(const Field& field, std::span<const uint8_t> bytes) {
  const auto* const first = reinterpret_cast<const char*>(&bytes[field.bit / 8]);
  if (field.form == text) {
    return std::string(first, strnlen(first, field.width / 8));
  }
  if (field.form == gid) {
    std::array<char, INET6_ADDRSTRLEN> printed{};
    return inet_ntop(AF_INET6, first, printed.data(), printed.size());
  }
  uint64_t value = 0;
  for (unsigned bit = field.bit; bit < field.bit + field.width; ++bit) {
    value = value << 1 | (bytes[bit / 8] >> (7 - bit % 8) & 1);
  }
  if (field.form == hex) {
    return fmt::format("0x{:0{}x}", value, field.width / 4);
  }
  if (field.meanings.empty()) {
    return value;
  }
  const bool known = value < field.meanings.size() && !field.meanings[value].empty();
  return known ? std::string(field.meanings[value]) : std::to_string(value);
}

void add_fields(Json& values, const Attribute& attribute, std::span<const uint8_t> bytes,
                size_t offset) {
  for (const Field& field : attribute.fields) {
    if (8 * offset + field.bit + field.width > 8 * bytes.size()) {
      app::fail("the answer has {} bytes, and ends before its {}", bytes.size(), field.name);
    }
    values[std::string(field.name)] = value_of(field, bytes.subspan(offset));
  }
}

}  // namespace

const Attribute node_info{0x11, node_fields};
const Attribute node_description{0x10, description_fields};
const Attribute port_info{0x15, port_fields};
const Attribute port_counters{0x12, counter_fields};
const Attribute port_counters_extended{0x1d, extended_counter_fields};
const Attribute node_record{0x11, node_record_fields, {{4, &node_info}, {44, &node_description}}};
const Attribute port_record{0x12, port_record_fields, {{4, &port_info}}};
const Attribute link_record{0x20, link_fields};
const Attribute path_record{0x35, path_fields};

Json decode(const Attribute& attribute, std::span<const uint8_t> bytes) {
  Json values;
  add_fields(values, attribute, bytes, 0);
  for (const auto& [offset, part] : attribute.parts) {
    add_fields(values, *part, bytes, offset);
  }
  return values;
}

}  // namespace mad
