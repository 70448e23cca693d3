// The management attributes and SA records that the program shows, and how it reads them.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <span>

namespace mad {

using Json = nlohmann::ordered_json;
using Bytes = std::vector<uint8_t>;

struct Field {
  enum class Form : uint8_t { number, hex, gid, text };

  std::string_view name;
  unsigned bit;
  unsigned width;
  Form form = Form::number;
  // What the values from 0 on stand for. Any that is missing or empty is shown as a number.
  std::span<const std::string_view> meanings = {};
};

struct Attribute {
  uint16_t id;
  std::span<const Field> fields;
  // An SA record may hold other attributes, each at a byte offset.
  std::vector<std::pair<size_t, const Attribute*>> parts = {};
};

extern const Attribute node_info, node_description, port_info;
extern const Attribute port_counters, port_counters_extended;
extern const Attribute node_record, port_record, link_record, path_record;

// Fails if the bytes are too few.
Json decode(const Attribute& attribute, std::span<const uint8_t> bytes);

}  // namespace mad
