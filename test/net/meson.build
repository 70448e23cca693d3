test('net', executable('test_net', 'device_test.cpp', 'group_reports_test.cpp', 'host_test.cpp',
  dependencies: [core, test_main], override_options: unoptimised), timeout: 300)
