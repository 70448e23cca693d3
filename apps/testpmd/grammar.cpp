#include "apps/testpmd/grammar.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "apps/common/failure.hpp"

namespace testpmd {
namespace {

using app::fail;
using rdmadev::lower_case;

constexpr std::string_view end_of_line = "the end of the line";

// Double quotes keep blanks in a word, and # begins a comment.
Words split_words(std::string_view line) {
  std::istringstream stream{std::string{line}};
  Words words;
  for (std::string word; (stream >> std::ws).good() && stream.peek() != '#';) {
    if (!(stream >> std::quoted(word))) {
      fail("a quotation mark is not closed");
    }
    words.push_back(word);
  }
  return words;
}

bool is_placeholder(std::string_view part) { return std::isupper(part.front()) != 0; }
bool is_free_text(std::string_view part) { return part == "FILE" || part == "TEXT"; }

// What a placeholder stands for, if it is not one kind of object.
const std::map<std::string_view, std::string_view> meanings = {
    {"ADDRESS", "an address (a device number, an IP address or lid:N)"},
    {"BYTES", "a size (such as 512 or 64K)"},
    {"DEV", "a device number"},
    {"FILE", "a file name"},
    {"LCORES", "lcores (such as 1,2 or 1-3)"},
    {"MS", "milliseconds"},
    {"N", "a number"},
    {"OBJECT", "an object (such as qp0)"},
    {"P", "a probability"},
    {"RIGHTS", "rights (such as read,write)"},
    {"TEXT", "a word"},
};

std::string meaning_of(const std::string& part) {
  if (const auto found = meanings.find(part); found != meanings.end()) {
    return std::string{found->second};
  }
  return is_placeholder(part) ? fmt::format("a name like {}0", lower_case(part)) : part;
}

bool fits(const std::string& part, const std::string& word) {
  if (!is_placeholder(part)) {
    return word == part;
  }
  if (part == "N" || part == "BYTES" || part == "MS" || part == "DEV") {
    return parse_quantity(word).has_value();
  }
  const size_t digits = word.find_last_not_of("0123456789") + 1;
  const bool is_name = digits != 0 && digits != word.size();
  if (part == "OBJECT") {
    return is_name;
  }
  return meanings.contains(part) || (is_name && word.substr(0, digits) == lower_case(part));
}

// How far the words follow one command's pattern.
class Walk {
 public:
  Walk(const Command& command, const Words& words) : words_(words), call_{&command} {
    const Words parts = split_at(command.pattern, ' ');
    auto part = parts.begin();
    for (; part != parts.end() && !part->starts_with('['); ++part) {
      const Words choices = split_at(*part, '|');
      const std::optional<std::string> value = take(choices);
      if (!value) {
        return;
      }
      if (choices.size() > 1 || is_placeholder(*part)) {
        call_.values.push_back(*value);
      }
    }
    take_options({part, parts.end()});
  }

  size_t taken() const { return taken_; }
  const Words& expected() const { return expected_; }
  bool is_whole() const { return may_end_ && taken_ == words_.size(); }
  bool may_end() const { return may_end_; }
  const Call& call() const { return call_; }

 private:
  std::optional<std::string> take(const Words& choices) {
    expected_ = choices;
    if (taken_ < words_.size()) {
      const std::string word = lower_case(words_[taken_]);
      for (const std::string& choice : choices) {
        if (const auto number = parse_quantity(word); number && number == parse_quantity(choice)) {
          ++taken_;
          return choice;
        }
        if (fits(choice, word)) {
          ++taken_;
          return is_free_text(choice) ? words_[taken_ - 1] : word;
        }
      }
    }
    return std::nullopt;
  }

  void take_options(std::span<const std::string> pairs) {
    Words names;
    std::map<std::string, std::string> kinds;
    for (size_t at = 0; at < pairs.size(); at += 2) {
      names.push_back(pairs[at].substr(1));
      kinds[names.back()] = pairs[at + 1].substr(0, pairs[at + 1].size() - 1);
    }
    while (const std::optional<std::string> name = take(names)) {
      const std::optional<std::string> value = take(split_at(kinds[*name], '|'));
      if (!value) {
        return;
      }
      call_.options[*name] = *value;
      std::erase(names, *name);
    }
    may_end_ = true;
  }

  const Words& words_;
  Call call_;
  size_t taken_ = 0;
  Words expected_;
  bool may_end_ = false;
};

void add_once(Words& list, const std::string& word) {
  if (std::ranges::find(list, word) == list.end()) {
    list.push_back(word);
  }
}

std::string one_of(Words choices) {
  const std::string last = choices.back();
  choices.pop_back();
  return choices.empty() ? last : fmt::format("{} or {}", fmt::join(choices, ", "), last);
}

// A word may hold anything, and goes to a terminal.
std::string shown(std::string_view word) {
  constexpr size_t longest = 40;
  return fmt::format("{:?}{}", word.substr(0, longest), word.size() > longest ? "..." : "");
}

[[noreturn]] void name_mistake(const std::vector<Walk>& walks, const Words& words) {
  const size_t good = std::ranges::max_element(walks, {}, &Walk::taken)->taken();
  Words expected;
  bool may_end = false;
  for (const Walk& walk : walks) {
    if (walk.taken() == good) {
      for (const std::string& part : walk.expected()) {
        add_once(expected, meaning_of(part));
      }
      may_end = may_end || walk.may_end();
    }
  }
  if (good == 0) {
    std::ranges::sort(expected);
    fail("unknown command {}: expected {}", shown(words[0]), one_of(expected));
  }
  if (may_end) {
    expected.emplace_back(end_of_line);
  }
  fail("after \"{}\" comes {}{}", fmt::join(std::span{words}.first(good), " "), one_of(expected),
       good < words.size() ? ", not " + shown(words[good]) : "");
}

// Takes off the word that is still being typed.
std::string cut_last_word(std::string_view& line) {
  const size_t start = line.find_last_of(" \t") + 1;
  std::string last = lower_case(line.substr(start));
  line = line.substr(0, start);
  return last;
}

uint64_t in_range(std::string_view name, const std::string& word, uint64_t min, uint64_t max) {
  const std::optional<uint64_t> number = parse_quantity(word);
  if (!number || *number < min || *number > max) {
    fail("{} must be from {} to {}, not {}", name, min, max, word);
  }
  return *number;
}

}  // namespace

Words split_at(std::string_view text, char separator) {
  std::istringstream stream{std::string{text}};
  Words parts;
  for (std::string part; std::getline(stream, part, separator);) {
    parts.push_back(part);
  }
  return parts;
}

std::optional<std::string> Call::option(std::string_view name) const {
  const auto found = options.find(name);
  return found != options.end() ? std::optional{found->second} : std::nullopt;
}

uint64_t Call::number(size_t index, uint64_t min, uint64_t max) const {
  return in_range("the value", values.at(index), min, max);
}

uint64_t Call::option(std::string_view name, uint64_t fallback, uint64_t min, uint64_t max) const {
  const std::optional<std::string> word = option(name);
  return word ? in_range(name, *word, min, max) : fallback;
}

void Grammar::add(std::span<const Command> commands) {
  for (const Command& command : commands) {
    commands_.push_back(&command);
  }
}

std::optional<Call> Grammar::parse(std::string_view line) const {
  const Words words = split_words(line);
  if (words.empty()) {
    return std::nullopt;
  }
  std::vector<Walk> walks;
  for (const Command* command : commands_) {
    if (const Walk& walk = walks.emplace_back(*command, words); walk.is_whole()) {
      return walk.call();
    }
  }
  name_mistake(walks, words);
}

Words Grammar::complete(std::string_view line, const Names& names) const {
  const std::string start = cut_last_word(line);
  const Words words = split_words(line);
  Words found;
  for (const Command* command : commands_) {
    const Walk walk(*command, words);
    for (const std::string& part : walk.taken() == words.size() ? walk.expected() : Words{}) {
      for (const std::string& word : is_placeholder(part) ? names(part) : Words{part}) {
        if (word.starts_with(start)) {
          add_once(found, word);
        }
      }
    }
  }
  return found;
}

Words Grammar::help(std::string_view line) const {
  constexpr size_t column = 34;
  const std::string start = cut_last_word(line);
  const Words words = split_words(line);
  const auto goes_on = [&](const std::string& part) {
    return is_placeholder(part) ? !start.empty() && fits(part, start) : part.starts_with(start);
  };
  Words lines;
  for (const Command* command : commands_) {
    const Walk walk(*command, words);
    if (walk.taken() == words.size() &&
        (start.empty() || std::ranges::any_of(walk.expected(), goes_on))) {
      if (command->pattern.size() >= column) {
        lines.emplace_back(command->pattern);
      }
      lines.push_back(fmt::format("{:{}}{}",
                                  command->pattern.size() < column ? command->pattern : "", column,
                                  command->help));
    }
  }
  return lines;
}

}  // namespace testpmd
