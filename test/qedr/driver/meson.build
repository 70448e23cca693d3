test('qedr-driver', executable('test_qedr_driver', 'firmware_file_test.cpp', 'silicon_test.cpp',
  dependencies: [core, test_main], override_options: unoptimised), timeout: 300)

test('qedr-pages',
  executable('test_qedr_pages', 'pages_test.cpp', dependencies: [conformance_fixture, rdmadev]),
  args: ['--gtest_brief=1', '--dev', 'emu_qedr,ip=192.0.2.1/24'], timeout: 600,
  suite: 'slow_if_sanitized')
