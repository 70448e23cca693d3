test('perf-parts', executable('test_perf_parts', 'parts_test.cpp',
  dependencies: [perf_pattern, test_main]))

executable('registration-bench', 'registration_bench.cpp', dependencies: [rdmadev, fmt])

# Callgrind runs these two.
executable('cost-rdmadev', 'cost/on_rdmadev.cpp', '../../apps/common/connection.cpp',
  '../../apps/common/device.cpp', '../../apps/common/eal.cpp', '../../apps/common/owned.cpp',
  dependencies: core, override_options: ['optimization=1'])
executable('cost-libibverbs', 'cost/on_libibverbs.cpp', include_directories: includes,
  dependencies: [fmt, dependency('libibverbs')], override_options: ['optimization=1'])
