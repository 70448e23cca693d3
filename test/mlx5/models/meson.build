test('mlx5_models',
  executable('test_mlx5_models',
    'health_test.cpp', 'lossless_test.cpp', 'models_test.cpp', 'rules_test.cpp',
    link_with: cm_host,
    dependencies: [core, test_main, mlx5_test_host, mlx5_boot_trace],
    override_options: unoptimised,
  ),
  timeout: 300, suite: 'slow_if_sanitized',
)
