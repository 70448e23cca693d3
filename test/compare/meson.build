# One scenario, on this driver and on Linux's.
scenario = static_library('scenario', 'scenario.cpp',
  dependencies: [dpdk, gtest], include_directories: includes, override_options: unoptimised)
executable('scenario-rdmadev', link_whole: scenario, dependencies: [conformance_fixture, rdmadev])
executable('scenario-linux', 'on_libibverbs.cpp', 'on_libibverbs_io.cpp', link_whole: scenario,
  dependencies: [conformance_fixture, dependency('libibverbs')])
