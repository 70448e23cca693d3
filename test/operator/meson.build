test('counters', executable('test_counters', 'counters_test.cpp',
  dependencies: [conformance_fixture, rdmadev], override_options: unoptimised), timeout: 300)
