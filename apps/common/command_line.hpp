// What all command lines share. This includes CLI11, so keep it out of other headers.
#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "apps/common/spelling.hpp"
#include "lib/common/quantity.hpp"

namespace app {

constexpr int usage_status = 2;

// CLI11 alone would read 010 as octal, and -1 as a large number.
inline void read_whole_numbers_as_quantities(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    const std::string type = option->get_type_name();
    if (type.starts_with("UINT") || type == "BYTES") {
      option->transform([](const std::string& text) {
        const std::optional<uint64_t> number = rdmadev::parse_quantity(text);
        if (!number) {
          throw CLI::ValidationError(
              fmt::format("'{}' is not a whole number such as 100, 64K or 0x10", text));
        }
        return std::to_string(*number);
      });
    } else if (type == "SECONDS") {
      option->transform([](const std::string& text) {
        const bool is_digits = text.find_first_not_of("0123456789") == std::string::npos;
        const auto number = is_digits ? rdmadev::parse_quantity(text) : std::nullopt;
        return number ? std::to_string(*number) : text;
      });
    }
  }
  for (CLI::App* subcommand : command.get_subcommands({})) {
    read_whole_numbers_as_quantities(*subcommand);
  }
}

// Those of the command, and of the subcommands that were given.
inline std::vector<std::string> long_flags(const CLI::App& command) {
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options()) {
    std::ranges::copy(option->get_lnames(), std::back_inserter(names));
  }
  for (const CLI::App* subcommand : command.get_subcommands()) {
    std::ranges::move(long_flags(*subcommand), std::back_inserter(names));
  }
  return names;
}

// An unknown flag or command is the cause of whatever else went wrong, such as its value being left
// over.
inline std::string cause_of(const std::runtime_error& mistake, CLI::App& parser) {
  const std::vector<std::string> left = parser.remaining(true);
  for (const std::string& word : left) {
    if (word.starts_with('-')) {
      return name_unknown_flag(word, long_flags(parser));
    }
  }
  std::vector<std::string> commands;
  for (const CLI::App* command : parser.get_subcommands({})) {
    commands.push_back(command->get_name());
  }
  if (!left.empty() && !commands.empty() && parser.get_subcommands().empty()) {
    return fmt::format("unknown command {:.64}{}", left[0], suggest_nearest(left[0], commands));
  }
  return mistake.what();
}

// `parser` is named after the program. Exits after --help, and after a mistake, which `validate`
// may report too, by fail(). An unknown flag gets the `hint`.
inline void parse_words(CLI::App& parser, std::vector<std::string> words,
                        const std::function<void()>& validate = {}, std::string_view hint = "") {
  const std::string program = parser.get_name().substr(0, parser.get_name().find(' '));
  read_whole_numbers_as_quantities(parser);
  std::ranges::reverse(words);  // as CLI11 wants them
  try {
    parser.parse(words);
    if (validate) {
      validate();
    }
  } catch (const CLI::Success& help) {
    std::exit(parser.exit(help));
  } catch (const std::runtime_error& mistake) {
    fmt::print(stderr, "{}: {}\nRun with --help for usage.{}\n", program, cause_of(mistake, parser),
               parser.remaining(true).empty() ? "" : hint);
    std::exit(usage_status);
  }
}

// The same for "PROGRAM [EAL options --] options". Returns the EAL's words.
inline std::vector<std::string> parse_command_line(CLI::App& parser, int argc, char** argv,
                                                   const std::function<void()>& validate = {}) {
  std::vector<std::string> eal;
  std::vector<std::string> words(argv + 1, argv + argc);
  if (const auto dashes = std::ranges::find(words, "--"); dashes != words.end()) {
    eal.assign(words.begin(), dashes);
    words.erase(words.begin(), dashes + 1);
  }
  const std::string program = parser.get_name();
  parser.set_version_flag("--version", program + " " RDMADEV_VERSION, "Print the version and exit");
  parser.name(program + " [EAL options --]");
  parse_words(parser, std::move(words), validate,
              " Options for DPDK's EAL go first, and end with --.");
  return eal;
}

}  // namespace app
