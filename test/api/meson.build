test('api', executable('test_api', 'address_test.cpp', 'async_test.cpp', 'channel_test.cpp',
  link_with: cm_host, dependencies: [core, test_main], override_options: unoptimised),
  timeout: 300)
