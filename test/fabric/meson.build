test('fabric', executable('test_fabric', 'links_test.cpp', dependencies: [core, dependency('gtest_main')],
  override_options: unoptimised), timeout: 300)
