fake_family = declare_dependency(
  link_with: static_library('fake_family', 'fake_family.cpp', dependencies: core),
  dependencies: core,
)

test('emu', executable('test_emu',
  'errors_test.cpp', 'memif_test.cpp', 'offloads_test.cpp', 'port_test.cpp',
  'reliable_test.cpp', 'states_test.cpp', 'stream_test.cpp',
  dependencies: [fake_family, test_main], override_options: unoptimised), timeout: 300)

# For test/wire/test_captures.py.
executable('write_captures', 'write_captures.cpp', dependencies: fake_family)
