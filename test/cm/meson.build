cm_host = static_library('cm_host', 'host.cpp',
  include_directories: includes, dependencies: gtest, override_options: unoptimised)

test('cm', executable('test_cm', 'connection_test.cpp', 'id_test.cpp', 'interruption_test.cpp',
  'protocol_test.cpp', 'service_lcore_test.cpp',
  link_with: cm_host, dependencies: [core, test_main], override_options: unoptimised),
  timeout: 300)

test('cm-full-heap', executable('test_cm_full_heap', 'full_heap_test.cpp',
  link_with: cm_host, dependencies: [core, test_main, full_heap], override_options: unoptimised),
  timeout: 300)

# test_linux_cm.py runs this in a guest.
executable('against_linux', 'linux_test.cpp',
  link_with: cm_host, include_directories: includes, dependencies: [rdmadev, gtest],
  override_options: unoptimised)
