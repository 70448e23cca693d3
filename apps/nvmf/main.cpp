// rdmadev-nvmf: an NVMe over Fabrics target, and a host to measure it.
#include <cstdio>

#include "apps/nvmf/options.hpp"

int main(int argc, char** argv) {
  try {
    const nvmf::Options options = nvmf::parse_options(argc, argv);
    return options.serve ? nvmf::serve(options) : nvmf::bench(options);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", nvmf::program, error.what());
    return 1;
  }
}
