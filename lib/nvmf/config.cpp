#include "lib/nvmf/config.hpp"

#include <uuid/uuid.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "lib/common/quantity.hpp"
#include "lib/nvmf/failure.hpp"
#include "lib/nvmf/protocol.hpp"

namespace nvmf {
namespace {

constexpr size_t max_config_bytes = 1 << 20;

using rdmadev::without_blanks;

// In lower case, and with - as _, so that a key may be spelled as its option is.
std::string folded(std::string_view text) {
  std::string word = rdmadev::lower_case(without_blanks(text));
  std::ranges::replace(word, '-', '_');
  return word;
}

std::string_view without_comment(std::string_view line) {
  for (size_t at = 0; at < line.size(); ++at) {
    const char before = at == 0 ? ' ' : line[at - 1];
    const bool begins_word = before == ' ' || before == '\t';
    if (begins_word && (line[at] == '#' || line[at] == ';')) {
      return line.substr(0, at);
    }
    if ((begins_word || before == '=') && (line[at] == '"' || line[at] == '\'')) {
      at = std::min(line.find(line[at], at + 1), line.size());
    }
  }
  return line;
}

std::string_view unquoted(std::string_view text) {
  const bool quoted = text.size() >= 2 && text.front() == text.back() &&
                      (text.front() == '"' || text.front() == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

bool parse_switch(std::string_view text) {
  const std::string word = folded(text);
  const bool on = word == "yes" || word == "true" || word == "on" || word == "1";
  if (!on && word != "no" && word != "false" && word != "off" && word != "0") {
    fail("'{}' is neither yes nor no", text);
  }
  return on;
}

// Gives 0 if the text is no whole number.
uint32_t number_in(std::string_view text) {
  const uint64_t number = rdmadev::parse_quantity(text).value_or(0);
  return number <= UINT32_MAX ? number : 0;
}

uint32_t parse_nsid(std::string_view text) {
  const uint32_t nsid = number_in(text);
  if (nsid == 0 || nsid > max_nsid) {
    fail("'{}' is not a namespace number from 1 to {}", text, max_nsid);
  }
  return nsid;
}

// DPDK's rte_cfgfile cuts long values short and knows no line numbers.
class ConfigReader {
 public:
  explicit ConfigReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::vector<SubsystemConfig> read(std::string_view text) {
    for (unsigned number = 1; !text.empty(); ++number) {
      const size_t end = std::min(text.find_first_of("\r\n"), text.size());
      const std::string_view line = without_blanks(without_comment(text.substr(0, end)));
      text.remove_prefix(end);
      text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
      if (line.starts_with('[')) {
        end_section();
        section_line_ = number;
      }
      blamed_line_ = number;
      read_line(line);
    }
    end_section();
    return std::move(subsystems_);
  }

  unsigned blamed_line() const { return blamed_line_; }

 private:
  void read_line(std::string_view line) {
    if (line.empty()) {
      return;
    }
    if (line.starts_with('[') && line.ends_with(']')) {
      return begin_section(folded(line.substr(1, line.size() - 2)));
    }
    const size_t equals = line.find('=');
    if (equals == line.npos || section_.empty()) {
      fail("expected {}, not '{}'", section_.empty() ? "[subsystem]" : "KEY = VALUE", line);
    }
    const std::string key = folded(line.substr(0, equals));
    const std::string_view value = unquoted(without_blanks(line.substr(equals + 1)));
    if (value.empty()) {
      fail("{} has no value", key);
    }
    if (!keys_.insert(key).second && key != "allow_host") {
      fail("{} is given twice in one [{}]", key, section_);
    }
    if (section_ == "subsystem") {
      set(subsystems_.back(), key, value);
    } else {
      set(subsystems_.back().namespaces.back(), key, value);
    }
  }

  void begin_section(const std::string& name) {
    if (name == "subsystem") {
      subsystems_.emplace_back();
    } else if (name != "namespace") {
      fail("there is no section [{}]; there are [subsystem] and [namespace]", name);
    } else if (subsystems_.empty()) {
      fail("a [namespace] belongs to the [subsystem] above it, and there is none");
    } else {
      auto& spaces = subsystems_.back().namespaces;
      spaces.push_back({.nsid = spaces.empty() ? 1 : spaces.back().nsid + 1});
    }
    section_ = name;
    keys_.clear();
  }

  void end_section() {
    blamed_line_ = section_line_;
    if (section_ == "subsystem" && !keys_.contains("nqn")) {
      fail("this [subsystem] has no nqn");
    }
    if (section_ == "namespace" && keys_.contains("file") == keys_.contains("ram")) {
      fail("this [namespace] needs either file or ram");
    }
  }

  static void set(SubsystemConfig& subsystem, const std::string& key, std::string_view value) {
    if (key == "nqn") {
      subsystem.nqn = parse_nqn(value);
    } else if (key == "allow_host") {
      subsystem.allowed_hosts.push_back(parse_nqn(value));
    } else if (key == "allow_any_host") {
      subsystem.allow_any_host = parse_switch(value);
    } else if (key == "controller_ids") {
      subsystem.controller_ids = parse_controller_ids(value);
    } else {
      fail("[subsystem] has no key '{}'; it has nqn, allow_host, allow_any_host and controller_ids",
           key);
    }
    if (subsystem.allow_any_host && !subsystem.allowed_hosts.empty()) {
      fail("allow_any_host = yes contradicts allow_host; keep one of them");
    }
  }

  void set(NamespaceConfig& space, const std::string& key, std::string_view value) const {
    if (key == "file") {
      space.file = folder_ / value;
    } else if (key == "ram") {
      space.ram_bytes = parse_size(value);
    } else if (key == "nsid") {
      space.nsid = parse_nsid(value);
    } else if (key == "block_size") {
      space.block_size = parse_block_size(value);
    } else if (key == "read_only") {
      space.read_only = parse_switch(value);
    } else if (key == "uuid") {
      space.uuid = parse_uuid(value);
    } else {
      fail("[namespace] has no key '{}'; it has file, ram, nsid, block_size, read_only and uuid",
           key);
    }
  }

  std::filesystem::path folder_;
  std::vector<SubsystemConfig> subsystems_;
  std::string section_;
  std::set<std::string> keys_;
  unsigned section_line_ = 0;
  unsigned blamed_line_ = 0;
};

}  // namespace

bool is_nqn(std::string_view text) {
  return !text.empty() && text.size() <= NVMF_NQN_SIZE &&
         std::ranges::none_of(text, [](unsigned char c) { return std::iscntrl(c) != 0; });
}

std::string parse_nqn(std::string_view text) {
  if (!is_nqn(text) || !text.starts_with("nqn.") || text.find_first_of(" ,;#\"'") != text.npos ||
      text.find("\u00a0") != text.npos) {
    fail(
        "'{}' is not one NQN, such as nqn.2026-01.com.example:disk: it begins with nqn. and has at "
        "most {} bytes, with no space, comma, quote, ; or #",
        text, NVMF_NQN_SIZE);
  }
  return std::string(text);
}

uint64_t parse_size(std::string_view text) {
  constexpr uint64_t largest = uint64_t{1} << 53;
  const uint64_t size = rdmadev::parse_quantity(text).value_or(0);
  if (size == 0 || size > largest) {
    fail("'{}' is not a size such as 4096, 64K or 2G", text);
  }
  return size;
}

uint32_t parse_block_size(std::string_view text) {
  const uint64_t size = parse_size(text);
  if (size < 512 || size > page_size || !std::has_single_bit(size)) {
    fail("a block has 512, 1024, 2048 or 4096 bytes, not {}", text);
  }
  return size;
}

ControllerIds parse_controller_ids(std::string_view text) {
  const size_t dash = text.find('-');
  const uint32_t first = number_in(without_blanks(text.substr(0, dash)));
  const uint32_t last = dash == text.npos ? 0 : number_in(without_blanks(text.substr(dash + 1)));
  if (first == 0 || last < first || last > ControllerIds::highest) {
    fail("'{}' is not a range of controller IDs such as 1-999, within 1-{}", text,
         ControllerIds::highest);
  }
  return {static_cast<uint16_t>(first), static_cast<uint16_t>(last)};
}

Uuid parse_uuid(std::string_view text) {
  Uuid uuid;
  if (uuid_parse(std::string(text).c_str(), uuid.data()) != 0 || uuid_is_null(uuid.data()) != 0) {
    fail("'{}' is not a UUID such as uuidgen prints", text);
  }
  return uuid;
}

std::vector<SubsystemConfig> read_config(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string text(max_config_bytes + 1, '\0');
  text.resize(stream.read(text.data(), std::ssize(text)).gcount());
  if (!stream.is_open() || stream.bad()) {
    fail("cannot read {}: {}", file.native(), std::strerror(errno));
  }
  if (text.size() > max_config_bytes) {
    fail("{} is larger than the 1 MiB that a configuration may have", file.native());
  }
  if (text.find('\0') != text.npos) {
    fail("{} is binary or UTF-16; save it as UTF-8 text", file.native());
  }
  constexpr std::string_view byte_order_mark = "\ufeff";
  text.erase(0, text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);

  ConfigReader reader(file.parent_path());
  std::vector<SubsystemConfig> subsystems;
  try {
    subsystems = reader.read(text);
  } catch (const std::runtime_error& error) {
    fail("{}:{}: {}", file.native(), reader.blamed_line(), error.what());
  }
  if (subsystems.empty()) {
    fail("{} has no [subsystem]", file.native());
  }
  return subsystems;
}

}  // namespace nvmf
