test('qedr-emu', executable('test_qedr_emu', 'rules_test.cpp',
  dependencies: [core, test_main], override_options: unoptimised), timeout: 300)
