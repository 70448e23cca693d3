#pragma once

#include <optional>

#include "lib/nvmf/config.hpp"
#include "lib/nvmf/protocol.hpp"

namespace nvmf {

constexpr const char* program = "rdmadev-nvmf";

struct ServeOptions {
  std::vector<SubsystemConfig> subsystems;
  std::vector<std::string> devices;
  std::filesystem::path config_file;  // empty if the options give the subsystem
  bool only_check = false;
  bool busy_poll = false;
};

struct Workload {
  std::string name = "randread";
  uint32_t block_bytes = 4096;
  uint32_t depth = 32;
  uint32_t queues = 1;
  uint32_t nsid = 1;
  uint64_t size = 0;  // of the part of the namespace that it uses; 0 for all
  double seconds = 2;
  uint64_t ios = 0;  // if given, it ends the run instead
  bool verify = false;

  bool is_random() const { return name.starts_with("rand"); }
  bool reads() const { return !name.ends_with("write"); }
  bool writes() const { return !name.ends_with("read"); }
};

struct BenchOptions {
  Workload workload;
  std::string device;
  std::string emu = "mlx5";
  std::string via = "fabric";
  std::string address;  // of the target; with none, it starts its own
  std::string nqn = "nqn.2026-01.invalid.rdmadev:bench";
  std::string host_nqn = "nqn.2026-01.invalid.rdmadev:bench-host";
  bool json = false;
};

struct Options {
  std::vector<std::string> eal;
  uint16_t port = NVME_RDMA_IP_PORT;
  std::optional<uint8_t> type_of_service;
  std::optional<ServeOptions> serve;
  BenchOptions bench;
};

// Exits after --help, and after a mistake.
Options parse_options(int argc, char** argv);

int serve(const Options& options);
int bench(const Options& options);

}  // namespace nvmf
