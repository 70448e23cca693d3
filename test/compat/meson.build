# Written for rdma-core's libraries, and linked to ours.
test_compat = executable('test_compat', 'own_process_test.cpp', 'process_test.cpp', 'verbs_test.cpp',
  include_directories: includes,
  cpp_args: '-DSYSTEM_LIBIBVERBS="@0@/libibverbs.so"'.format(
    dependency('libibverbs').get_variable('libdir')),
  link_with: [compat_libraries['ibverbs'], compat_libraries['rdmacm'], compat_libraries['ibumad']],
  dependencies: dependency('gtest_main'),
  override_options: unoptimised,
)

foreach family : ['mlx5', 'mlx4']
  test('compat-' + family, rdmadev_run, timeout: 600, args: [
    '--dev', 'emu_@0@,cable=none,ip=192.0.2.1/24'.format(family), '--', test_compat, '--gtest_brief=1'])
endforeach

executable('teardown', 'teardown.cpp',
  include_directories: includes,
  link_with: [compat_libraries['ibverbs'], compat_libraries['rdmacm']],
  dependencies: dependency('gtest'),
  override_options: unoptimised,
)

# test/guest/test_vfio_memory.py runs this through VFIO too.
test_memory = executable('test_memory', 'lost_pages_test.cpp', 'memory_model_test.cpp',
  include_directories: includes,
  link_with: compat_libraries['ibverbs'],
  dependencies: [dependency('gtest_main'), fmt],
  override_options: unoptimised,
)

foreach family : ['mlx5', 'mlx4', 'qedr']
  test('memory-' + family, rdmadev_run, timeout: 600, args: [
    '--dev', 'emu_@0@,cable=none,ip=192.0.2.1/24'.format(family), '--', test_memory, '--gtest_brief=1',
    # AddressSanitizer rightly stops a program whose card touches freed memory.
    get_option('b_sanitize') == 'none' ? [] : '--gtest_filter=-LostPages.Freed'])
endforeach

# The first device cannot be opened, so any call that strays to it fails.
foreach name, program : {'verbs': [test_compat, '--gtest_filter=Verbs.*'],
                         'memory': [test_memory, '--gtest_filter=LostPages.*-*.Freed']}
  test('second-device-' + name, rdmadev_run, timeout: 600, args: [
    '--dev', 'emu_mlx4,cable=none,colour=red', '--dev', 'emu_mlx5,cable=none,ip=192.0.2.1/24', '--',
    program, '--gtest_brief=1'])
endforeach

# test_several_devices.py runs this.
executable('several_devices', 'several_devices.cpp',
  include_directories: includes,
  link_with: [compat_libraries['ibverbs'], compat_libraries['rdmacm']],
  dependencies: dependency('gtest_main'),
  override_options: unoptimised,
)

# test_own_dpdk.py runs this.
executable('own_dpdk', 'own_dpdk.c', link_with: compat_libraries['ibverbs'], dependencies: dpdk)

test_compat_cm = executable('test_compat_cm', 'cm_full_heap_test.cpp',
  include_directories: includes,
  link_with: [compat_libraries['ibverbs'], compat_libraries['rdmacm'], compat_libraries['ibumad']],
  dependencies: [dependency('gtest_main'), full_heap],
  override_options: unoptimised,
)
test('compat-cm-full-heap', rdmadev_run, timeout: 600, args: [
  '--dev', 'emu_mlx5,cable=none,ip=192.0.2.1/24', '--', test_compat_cm, '--gtest_brief=1'])

# test_connections.py runs this.
executable('cm_program', 'cm_program.cpp',
  include_directories: includes,
  link_with: [compat_libraries['ibverbs'], compat_libraries['rdmacm'], compat_libraries['ibumad']],
  dependencies: dependency('gtest'),
  override_options: unoptimised,
)

test_compat_full_heap = executable('test_compat_full_heap', 'full_heap_test.cpp',
  include_directories: includes,
  link_with: compat_libraries['ibverbs'],
  dependencies: [dependency('gtest_main'), full_heap],
  override_options: unoptimised,
)
test('compat-full-heap', rdmadev_run, timeout: 600, args: [
  '--dev', 'emu_mlx5,cable=none,ip=192.0.2.1/24', '--', test_compat_full_heap, '--gtest_brief=1'])

test_fork = executable('test_fork', 'fork_test.cpp',
  include_directories: includes,
  link_with: [compat_libraries['ibverbs'], compat_libraries['rdmacm'], compat_libraries['ibumad']],
  dependencies: dependency('gtest_main'),
  override_options: unoptimised,
)
foreach family : ['mlx5', 'mlx4', 'qedr']
  # The shell's process ID gives each run a fabric of its own.
  test('fork-' + family, find_program('sh'), timeout: 600, args: [
    '-c', 'exec "$0" --fabric "fork$$" "$@"', rdmadev_run, '--dev', 'emu_' + family, '--',
    test_fork, '--gtest_brief=1'])
endforeach

test('compat-gate', executable('test_gate', 'gate_test.cpp', '../../lib/compat/verbs/gate.cpp',
  include_directories: includes,
  dependencies: [fmt, dependency('gtest_main'), dependency('threads')],
  override_options: unoptimised,
))
