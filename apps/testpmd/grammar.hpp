// The command language. One pattern for each command serves parsing, errors, completion and help.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/common/quantity.hpp"

namespace testpmd {

using rdmadev::parse_quantity;

class Session;
struct Call;

// In a pattern such as "create qp rc|uc PD [depth N]", capitals stand for a value, a bar separates
// choices, and pairs in brackets are optional and come last, in any order.
struct Command {
  std::string_view pattern;
  std::string_view help;
  void (*run)(Session& session, const Call& call);
};

using Words = std::vector<std::string>;

// A line that fits a pattern. All but files and text are in lower case.
struct Call {
  const Command* command = nullptr;
  Words values;  // of the pattern's choices and capitals
  std::map<std::string, std::string, std::less<>> options;

  const std::string& operator[](size_t index) const { return values.at(index); }
  std::optional<std::string> option(std::string_view name) const;

  // These fail outside the range.
  uint64_t number(size_t index, uint64_t min, uint64_t max) const;
  uint64_t option(std::string_view name, uint64_t fallback, uint64_t min, uint64_t max) const;
};

Words split_at(std::string_view text, char separator);

class Grammar {
 public:
  // Gives the words that a capital, such as QP, can stand for just now.
  using Names = std::function<Words(std::string_view placeholder)>;

  void add(std::span<const Command> commands);

  // Empty for a blank line or a comment. Fails with a sentence that names the mistake.
  std::optional<Call> parse(std::string_view line) const;
  // What the line's last word, which may be empty, can become.
  Words complete(std::string_view line, const Names& names) const;
  // A line for each command that begins as this one does.
  Words help(std::string_view line) const;

 private:
  std::vector<const Command*> commands_;
};

}  // namespace testpmd
