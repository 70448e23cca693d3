test('nvmf', executable('test_nvmf', 'commands_test.cpp', 'devices_test.cpp',
  'isolation_test.cpp', 'reload_test.cpp', 'wire_test.cpp',
  dependencies: [core, nvmf, test_main],
  override_options: unoptimised,
), timeout: 60)

# A program of its own, since it replaces operator new.
test('nvmf-full-heap', executable('test_nvmf_full_heap', 'full_heap_test.cpp',
  dependencies: [core, nvmf, test_main, full_heap],
  link_args: '-Wl,--wrap=rdmadev_cm_connect',
  override_options: unoptimised,
), timeout: 120)

executable('teardown', 'teardown.cpp', dependencies: [core, nvmf, test_main],
  override_options: unoptimised)
