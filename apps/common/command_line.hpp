// "PROGRAM [EAL options --] options". This includes CLI11, so keep it out of other headers.
#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

namespace app {

constexpr int usage_status = 2;

// CLI11 would read 010 as octal.
inline void read_numbers_as_decimal(CLI::App& parser) {
  for (CLI::Option* option : parser.get_options()) {
    if (const std::string type = option->get_type_name();
        type.starts_with("UINT") || type == "BYTES" || type == "SECONDS" || type == "PORTS") {
      option->transform([](std::string text) {
        while (text.size() > 1 && text[0] == '0' &&
               std::isdigit(static_cast<unsigned char>(text[1])) != 0) {
          text.erase(0, 1);
        }
        return text;
      });
    }
  }
}

// Returns the EAL's words. `parser` is named after the program. Exits after --help, and after a
// mistake, which `validate` may report too, by fail().
inline std::vector<std::string> parse_command_line(CLI::App& parser, int argc, char** argv,
                                                   const std::function<void()>& validate = {}) {
  std::vector<std::string> eal;
  std::vector<std::string> words(argv + 1, argv + argc);
  if (const auto dashes = std::ranges::find(words, "--"); dashes != words.end()) {
    eal.assign(words.begin(), dashes);
    words.erase(words.begin(), dashes + 1);
  }
  std::ranges::reverse(words);  // as CLI11 wants them

  const std::string program = parser.get_name();
  parser.set_version_flag("--version", program + " " RDMADEV_VERSION, "Print the version and exit");
  read_numbers_as_decimal(parser);
  parser.name(program + " [EAL options --]");
  try {
    parser.parse(words);
    if (validate) {
      validate();
    }
    return eal;
  } catch (const CLI::Success& help) {
    std::exit(parser.exit(help));
  } catch (const std::runtime_error& mistake) {
    const bool is_unknown = parser.remaining_size(true) != 0;
    fmt::print(stderr, "{}: {}\nRun with --help for usage.{}\n", program, mistake.what(),
               is_unknown ? " Options for DPDK's EAL go first, and end with --." : "");
    std::exit(usage_status);
  }
}

}  // namespace app
