test('faults', executable('test_faults', 'faults_test.cpp',
  dependencies: [core, test_main], override_options: unoptimised), timeout: 300)
