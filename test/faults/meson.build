test('faults', executable('test_faults', 'faults_test.cpp', 'under_load_test.cpp',
  'starved_card_test.cpp', 'stopped_test.cpp',
  link_args: '-Wl,--wrap=madvise',
  dependencies: [core, test_main], override_options: unoptimised), timeout: 300)

# These two replace clock_gettime() and operator new, so each is a program of its own.
test('pauses', executable('test_pauses', 'pause_test.cpp',
  dependencies: [rdmadev, fmt, test_main], override_options: unoptimised), timeout: 120)
test('full_heap', executable('test_full_heap', 'full_heap_test.cpp',
  dependencies: [rdmadev, test_main, full_heap], override_options: unoptimised), timeout: 600,
  suite: ['slow', 'slow_if_sanitized'])

test('backlog', executable('test_backlog', 'backlog_test.cpp',
  dependencies: [rdmadev, test_main], override_options: unoptimised), timeout: 120)
