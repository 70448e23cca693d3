test('perf-parts', executable('test_perf_parts', 'parts_test.cpp',
  dependencies: [perf_pattern, test_main]))

executable('registration-bench', 'registration_bench.cpp', dependencies: [rdmadev, fmt])
