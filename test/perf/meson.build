test('perf-parts', executable('test_perf_parts', 'parts_test.cpp', 'reply_forecast_test.cpp',
  'spin_forecast_test.cpp',
  dependencies: [app_pattern, test_main]))

executable('registration-bench', 'registration_bench.cpp', dependencies: [rdmadev, fmt])

executable('ping-pong', 'ping_pong.cpp', include_directories: includes,
  dependencies: [fmt, dependency('libibverbs')], override_options: ['optimization=1'])

# Callgrind runs these three.
executable('cost-rdmadev', 'cost/on_rdmadev.cpp', 'cost/mapped_card.cpp',
  '../../apps/common/connection.cpp',
  '../../apps/common/device.cpp', '../../apps/common/eal.cpp', '../../apps/common/memory.cpp',
  dependencies: core, override_options: ['optimization=1'])
executable('cost-libibverbs', 'cost/on_libibverbs.cpp', include_directories: includes,
  dependencies: [fmt, dependency('libibverbs')], override_options: ['optimization=1'])
executable('cost-drop-in', 'cost/on_libibverbs.cpp', 'cost/mapped_card.cpp',
  objects: compat_libraries['ibverbs'].extract_all_objects(recursive: true),
  cpp_args: '-DON_MAPPED_CARD',
  link_args: [private_link_args, '-Wl,--wrap=rdmadev_open'],
  include_directories: includes,
  dependencies: [dpdk.partial_dependency(compile_args: true), fmt, dependency('threads'),
                 compat_parts['ibverbs']['dependencies']],
  override_options: ['optimization=1'])
