test('mlx4', executable('test_mlx4', 'commands_test.cpp', 'ports_test.cpp',
  'reset_test.cpp', 'wqes_test.cpp',
  dependencies: [core, test_main], override_options: unoptimised), timeout: 300)
