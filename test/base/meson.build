test('base', executable('test_base', 'clock_test.cpp', 'close_on_fork_test.cpp',
  'device_args_test.cpp', 'layout_test.cpp', 'quantity_test.cpp', 'ticks_test.cpp',
  dependencies: [core, test_main]))
