test('faults', executable('test_faults', 'faults_test.cpp', 'under_load_test.cpp',
  'stopped_test.cpp',
  link_args: '-Wl,--wrap=madvise',
  dependencies: [core, test_main], override_options: unoptimised), timeout: 300)
