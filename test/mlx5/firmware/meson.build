# A register-level host for the emulated ConnectX.
mlx5_test_host = declare_dependency(
  link_with: static_library('mlx5_test_host', 'test_host.cpp', dependencies: [core, gtest]),
)

boot_trace_path = meson.project_source_root() / '../shared/data/connectx4-boot-trace.txt.gz'
mlx5_boot_trace = declare_dependency(
  link_with: static_library('mlx5_boot_trace', 'boot_trace.cpp',
    cpp_args: '-DBOOT_TRACE_PATH="@0@"'.format(boot_trace_path),
    dependencies: [core, dependency('zlib')],
  ),
)

test('mlx5_firmware',
  executable('mlx5_firmware_test',
    'command_test.cpp', 'ethernet_test.cpp', 'life_cycle_test.cpp', 'nic.cpp',
    '../verbs/verbs_host.cpp',
    dependencies: [core, test_main, mlx5_test_host, mlx5_boot_trace],
    override_options: unoptimised,
  ),
)
