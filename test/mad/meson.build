test('mad', executable('test_mad', 'agent_test.cpp', 'subnet_test.cpp',
  dependencies: [core, test_main], override_options: unoptimised), timeout: 600)
