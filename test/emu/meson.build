fake_family = declare_dependency(
  link_with: static_library('fake_family', 'fake_family.cpp', dependencies: core),
  dependencies: core,
)

test('emu', executable('test_emu', 'reliable_test.cpp',
  dependencies: [fake_family, test_main]), timeout: 300)
