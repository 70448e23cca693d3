test('mad', executable('test_mad', 'agent_test.cpp', 'routing_test.cpp', 'rmpp_test.cpp',
  'subnet_test.cpp',
  dependencies: [core, test_main], override_options: unoptimised), timeout: 600)

# test_linux_mad.py runs this in a guest.
executable('against-linux', 'against_linux.cpp',
  dependencies: [app_common, gtest, dependency('libibumad')])
