test('mlx5_verbs',
  executable('mlx5_verbs_test',
    'commands_test.cpp', 'srq_test.cpp', 'traffic_test.cpp', 'umr_test.cpp', 'verbs_host.cpp',
    dependencies: [core, test_main, mlx5_test_host],
    override_options: unoptimised,
  ),
)
