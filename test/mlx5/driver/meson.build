test('mlx5_driver', executable('test_mlx5_driver', 'silicon_test.cpp',
  dependencies: [core, test_main, mlx5_boot_trace]), timeout: 300)
