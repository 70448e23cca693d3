test('nvmf', executable('test_nvmf', 'commands_test.cpp', 'isolation_test.cpp',
  'wire_test.cpp',
  dependencies: [core, nvmf, test_main],
  override_options: unoptimised,
), timeout: 60)

executable('teardown', 'teardown.cpp', dependencies: [core, nvmf, test_main],
  override_options: unoptimised)
