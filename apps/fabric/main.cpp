// rdmadev-fabric: shows a running fabric, and harms it on demand.
#include <fmt/format.h>

#include "apps/common/command_line.hpp"
#include "apps/fabric/commands.hpp"
#include "apps/fabric/names.hpp"
#include "lib/compat/environment.hpp"

namespace operate {
namespace {

constexpr const char* footer =
    R"(A MEMBER is its number, as list shows it, or its address: 3 and 192.0.2.3 are the same.
What you set lasts until the fabric's last program has ended, and applies to members that join later.

  rdmadev-fabric faults 2 --loss 0.01 --seed 7
  rdmadev-fabric link 192.0.2.2 down)";

struct Options {
  std::string fabric = fabric_names::default_fabric;
  bool json = false;
  std::vector<std::string> members;
  std::string link_state;
  std::string file;
  uint64_t most_packets = UINT64_MAX;
  emu::Faults faults;
  double delay_ms = 0;
  bool clear = false;
};

// CLI::Range lets "nan" pass.
CLI::Validator number_up_to(double most) {
  return {[most](const std::string& text) {
            double value = 0;
            const bool fits = CLI::detail::lexical_cast(text, value) && value >= 0 && value <= most;
            return fits ? "" : fmt::format("'{}' is not a number from 0 to {}", text, most);
          },
          ""};
}

void add_fault_options(CLI::App& command, Options& options) {
  command.add_option("MEMBER", options.members, "None for all traffic, or one, or a pair")
      ->expected(0, 2);
  CLI::Option* const clear =
      command.add_flag("--clear", options.clear, "Remove their faults; with no member, all faults");
  const auto add_probability = [&](const char* names, double& value, const char* meaning) {
    command.add_option(names, value, meaning)
        ->type_name("PROBABILITY")
        ->check(number_up_to(1))
        ->excludes(clear);
  };
  add_probability("--loss,--drop", options.faults.drop, "That a packet is lost");
  add_probability("--duplicate,--dup", options.faults.duplicate, "That it arrives twice");
  add_probability("--reorder", options.faults.reorder, "That up to four others overtake it");
  add_probability("--corrupt", options.faults.corrupt, "That one of its bits flips");
  command.add_option("--delay-ms", options.delay_ms, "How late every packet is, each way")
      ->check(number_up_to(10'000))
      ->excludes(clear);
  command.add_option("--seed", options.faults.seed, "The same seed harms the same packets (1)");
}

void describe_commands(CLI::App& parser, Options& options) {
  parser.footer(footer);
  parser.set_version_flag("--version", "rdmadev-fabric " RDMADEV_VERSION,
                          "Print the version and exit");
  parser.require_subcommand(1)->fallthrough();
  parser
      .add_option("--fabric", options.fabric,
                  "A name or a folder, as for rdmadev-run (that of the run, or else 'default')")
      ->type_name("NAME")
      ->envname(compat::environment::fabric);
  parser.add_flag("--json", options.json, "Print JSON");
  parser.add_subcommand("list", "The members, their processes and their addresses");
  parser.add_subcommand("stats", "Each member's packets, retries and errors");
  CLI::App* const capture = parser.add_subcommand("capture", "Write all packets to a pcapng FILE");
  capture->add_option("FILE", options.file)->required();
  capture->add_option("--count", options.most_packets, "End after this many packets")
      ->check(CLI::Range(int64_t{1}, INT64_MAX).description(""));
  add_fault_options(*parser.add_subcommand("faults", "Set loss, delay and the like, or show them"),
                    options);
  CLI::App* const link = parser.add_subcommand("link", "MEMBER down|up: pull or plug its cable");
  link->add_option("MEMBER", options.members)->required()->expected(1)->allow_extra_args(false);
  link->add_option("STATE", options.link_state)->required()->check(CLI::IsMember({"down", "up"}));
  parser.add_subcommand("partition", "MEMBER...: let these reach only each other")
      ->add_option("MEMBER", options.members)
      ->required();
  parser.add_subcommand("heal", "End all partitions");
}

std::vector<unsigned> places_of(const std::vector<std::string>& members) {
  std::vector<unsigned> places;
  for (const std::string& member : members) {
    const std::optional<unsigned> place = fabric_names::place_of_member(member);
    if (!place) {
      app::fail("'{}' is no member: give a number from 1 to {}, or an address in 192.0.2.0/24",
                member, emu::fabric::most_members);
    }
    places.push_back(*place);
  }
  return places;
}

Folder open_running_fabric(const std::string& name) {
  const std::filesystem::path path = fabric_names::fabric_folder(name);
  if (!emu::fabric::is_in_use(path)) {
    app::fail("nothing runs on the fabric '{}'; --fabric names another", name);
  }
  return value_of(Folder::open(path));
}

std::string text_of(const Rows& cell) {
  if (!cell.is_array()) {
    return cell.is_string() ? cell.get<std::string>() : cell.dump();
  }
  std::vector<std::string> parts;
  std::ranges::transform(cell, std::back_inserter(parts), text_of);
  return fmt::format("{}", fmt::join(parts, ", "));
}

void print_table(const Rows& rows) {
  std::vector<std::string> lines(rows.size() + 1);
  for (const auto& column : rows.front().items()) {
    const size_t start = std::ranges::max(lines, {}, &std::string::size).size();
    for (size_t line = 0; line < lines.size(); ++line) {
      lines[line].resize(start == 0 ? 0 : start + 2, ' ');
      lines[line] += line == 0 ? column.key() : text_of(rows[line - 1][column.key()]);
    }
  }
  fmt::print("{}\n", fmt::join(lines, "\n"));
}

Rows change_faults(const Folder& fabric, const CLI::App& command, Options& options) {
  const std::vector<unsigned> members = places_of(options.members);
  options.faults.delay = std::chrono::duration_cast<rdmadev::Duration>(
      std::chrono::duration<double, std::milli>{options.delay_ms});
  if (command.count("--seed") != 0 && !options.faults.any()) {
    app::fail("--seed needs the faults that it is for, since a rule is replaced as a whole");
  }
  if (options.clear && members.empty()) {
    clear_all_faults(fabric);
  } else if (std::ranges::any_of(command.parse_order(), &CLI::Option::nonpositional)) {
    set_faults(fabric, members, options.faults);
  }
  return list_faults(fabric);
}

// Each change answers with the state that it leaves.
Rows run(const CLI::App& command, Options& options) {
  const Folder fabric = open_running_fabric(options.fabric);
  const std::string& name = command.get_name();
  if (name == "stats") {
    return list_traffic(fabric);
  }
  if (name == "faults") {
    return change_faults(fabric, command, options);
  }
  if (name == "capture") {
    return Rows::array({{{"packets", capture(fabric, options.file, options.most_packets)}}});
  }
  if (name == "link") {
    set_link(fabric, places_of(options.members).front(), options.link_state == "up");
  } else if (name == "partition") {
    partition(fabric, places_of(options.members));
  } else if (name == "heal") {
    heal(fabric);
  }
  return list_members(fabric);
}

}  // namespace
}  // namespace operate

int main(int argc, char** argv) try {
  operate::Options options;
  CLI::App parser{"Shows a running fabric, and harms it on demand.", "rdmadev-fabric"};
  operate::describe_commands(parser, options);
  app::parse_words(parser, {argv + 1, argv + argc});
  const operate::Rows rows = operate::run(*parser.get_subcommands().front(), options);
  if (options.json) {
    fmt::print("{}\n", rows.dump(2));
  } else if (rows.empty()) {
    fmt::print("none\n");
  } else {
    operate::print_table(rows);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rdmadev-fabric: %s\n", error.what());
  return 1;
}
