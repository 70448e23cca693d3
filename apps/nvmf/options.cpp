#include "apps/nvmf/options.hpp"

#include "apps/common/command_line.hpp"
#include "lib/nvmf/failure.hpp"
#include "lib/nvmf/host_queue.hpp"

namespace nvmf {
namespace {

// An option whose text goes through one of the library's readers.
template <class Value, class Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& name, const std::string& type,
                        Value& value, Parse parse, const std::string& help) {
  const auto set = [name, &value, parse](const std::string& text) {
    try {
      value = parse(text);
    } catch (const std::runtime_error& error) {
      fail("{}: {}", name, error.what());
    }
  };
  return command.add_option_function<std::string>(name, set, help)->type_name(type);
}

auto number_up_to(uint64_t most, uint64_t least = 1) {
  return [most, least](std::string_view text) {
    const std::optional<uint64_t> number = rdmadev::parse_quantity(text);
    if (!number || *number < least || *number > most) {
      fail("'{}' is not a whole number from {} to {}", text, least, most);
    }
    return *number;
  };
}

uint32_t parse_io_size(const std::string& text) {
  const uint64_t size = parse_size(text);
  if (size % 512 != 0 || size > max_transfer) {
    fail("{} is not a multiple of 512 bytes up to 1M", text);
  }
  return size;
}

void add_type_of_service(CLI::App& command, Options& options, const std::string& usual) {
  add_parsed(command, "--tos", "N", options.type_of_service, number_up_to(UINT8_MAX, 0),
             "The IP type of service of its packets: 4 times the DSCP (" + usual + ")");
}

struct ServeWords {
  std::string config;
  SubsystemConfig subsystem;
  NamespaceConfig space;
  std::string file;
  ServeOptions options;
};

CLI::App* add_serve(CLI::App& parser, Options& options, ServeWords& words) {
  CLI::App& serve =
      *parser.add_subcommand("serve",
                             "Serve files, block devices or RAM until SIGINT or SIGTERM. SIGHUP "
                             "reloads the configuration file, and takes up new file sizes.");
  serve
      .add_option("--dev", words.options.devices,
                  "A device to serve on, such as 0000:3b:00.0,ip=192.0.2.1/24; repeat it for more")
      ->type_name("SPEC")
      ->allow_extra_args(false);
  add_type_of_service(serve, options, "each host's own");
  add_parsed(serve, "--port", "PORT", options.port, number_up_to(UINT16_MAX),
             "The port to listen on (4420)");
  CLI::Option* single[] = {
      add_parsed(serve, "--nqn", "NAME", words.subsystem.nqn, parse_nqn, "The subsystem's name"),
      serve.add_option("--file", words.file, "The file or block device to serve")
          ->type_name("PATH"),
      add_parsed(serve, "--ram", "SIZE", words.space.ram_bytes, parse_size,
                 "Serve this much RAM instead, such as 512M"),
      add_parsed(serve, "--block-size", "SIZE", words.space.block_size, parse_block_size,
                 "512 to 4096 (a block device's own, or else 512)"),
      serve.add_flag("--read-only", words.space.read_only, "Refuse writes"),
      add_parsed(serve, "--uuid", "UUID", words.space.uuid, parse_uuid,
                 "The identity that hosts see (derived from the file or device)"),
      serve
          .add_option("--allow-host", words.subsystem.allowed_hosts,
                      "A host that may connect; repeat it for more")
          ->type_name("NQN")
          ->allow_extra_args(false),
      serve.add_flag("--allow-any-host", words.subsystem.allow_any_host, "Let any host connect")
          ->excludes("--allow-host"),
      add_parsed(serve, "--controller-ids", "FIRST-LAST", words.subsystem.controller_ids,
                 parse_controller_ids, "Those that this target gives out (1-65519)"),
  };
  CLI::Option* config =
      serve.add_option("--config", words.config, "An INI file of subsystems, for the nine above")
          ->type_name("FILE");
  for (CLI::Option* option : single) {
    option->excludes(config);
  }
  serve.add_flag("--check", words.options.only_check, "List what would be served, and exit");
  serve.add_flag("--busy-poll", words.options.busy_poll, "Never sleep while there is no work");
  return &serve;
}

ServeOptions finish_serve(ServeWords words) {
  if (words.options.devices.empty() && !words.options.only_check) {
    fail("serve needs --dev");
  }
  if (!words.config.empty()) {
    words.options.config_file = words.config;
    words.options.subsystems = read_config(words.config);
    return words.options;
  }
  if (words.subsystem.nqn.empty() || words.file.empty() == (words.space.ram_bytes == 0)) {
    fail("serve needs --nqn with either --file or --ram, or else --config");
  }
  for (const std::string& host : words.subsystem.allowed_hosts) {
    parse_nqn(host);
  }
  words.space.file = words.file;
  words.subsystem.namespaces = {words.space};
  words.options.subsystems = {words.subsystem};
  return words.options;
}

CLI::App* add_bench(CLI::App& parser, Options& options) {
  CLI::App& bench = *parser.add_subcommand(
      "bench", "Measure a target as a poll-mode host. By default it starts its own, on RAM.");
  Workload& workload = options.bench.workload;
  bench.add_option("--rw", workload.name, "As in fio (randread). Writes destroy the target's data")
      ->transform(CLI::IsMember({"read", "write", "rw", "randread", "randwrite", "randrw"},
                                CLI::ignore_case));
  add_parsed(bench, "--bs", "SIZE", workload.block_bytes, parse_io_size, "Bytes in each I/O (4K)");
  add_parsed(bench, "--depth", "N", workload.depth, number_up_to(max_queue_depth),
             "I/Os in flight on each queue (32)");
  add_parsed(bench, "--queues", "N", workload.queues, number_up_to(max_io_queues),
             "I/O queues (1)");
  add_parsed(bench, "--size", "SIZE", workload.size, parse_size,
             "Use only this much of the namespace (all; its own has 64M)");
  CLI::Option* seconds =
      bench.add_option("--duration", workload.seconds, "How long to run (2)")->type_name("SECONDS");
  add_parsed(bench, "--ios", "N", workload.ios, number_up_to(INT64_MAX), "Or how many I/Os to do")
      ->excludes(seconds);
  bench.add_flag("--verify", workload.verify,
                 "Check every byte that is read, and read back writes");
  bench.add_flag("--json", options.bench.json, "Print one JSON object");
  CLI::Option* address =
      bench.add_option("--peer", options.bench.address, "Another target's address")
          ->type_name("IP");
  bench.add_option("--dev", options.bench.device, "The host's device, for --peer")
      ->type_name("SPEC")
      ->needs(address);
  bench
      .add_option("--emu", options.bench.emu,
                  "With its own target: the family that the pair emulates (mlx5)")
      ->type_name("FAMILY")
      ->excludes(address);
  bench.add_option("--via", options.bench.via, "With its own target: the link to it (fabric)")
      ->check(CLI::IsMember({"fabric", "memif"}))
      ->excludes(address);
  add_parsed(bench, "--port", "PORT", options.port, number_up_to(UINT16_MAX),
             "The target's port (4420)");
  add_type_of_service(bench, options, "0");
  add_parsed(bench, "--nqn", "NAME", options.bench.nqn, parse_nqn, "Its subsystem")->needs(address);
  add_parsed(bench, "--nsid", "N", workload.nsid, number_up_to(NVME_NSID_ALL - 1),
             "Its namespace (1)")
      ->needs(address);
  add_parsed(bench, "--host-nqn", "NQN", options.bench.host_nqn, parse_nqn,
             "This host's name (" + options.bench.host_nqn + ")");
  return &bench;
}

void check_bench(const Options& options, const CLI::App& command) {
  const double seconds = options.bench.workload.seconds;
  if (std::isnan(seconds) || seconds <= 0 || seconds > 1e6) {
    fail("--duration must be above 0, and at most 1000000");
  }
  if (options.bench.address.empty()) {
    return;
  }
  if (options.bench.device.empty() || command.count("--nqn") == 0) {
    fail("--peer needs --dev and --nqn");
  }
  parse_address(options.bench.address, options.port);
}

}  // namespace

Options parse_options(int argc, char** argv) {
  Options options;
  ServeWords serve_words;
  CLI::App parser("An NVMe over Fabrics target on RDMA, and a host to measure it.", program);
  parser.require_subcommand(1);
  const CLI::App* serve = add_serve(parser, options, serve_words);
  const CLI::App* bench = add_bench(parser, options);
  options.eal = app::parse_command_line(parser, argc, argv, [&] {
    if (serve->parsed()) {
      options.serve = finish_serve(serve_words);
    } else {
      check_bench(options, *bench);
    }
  });
  return options;
}

}  // namespace nvmf
