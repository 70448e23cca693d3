test('bus', executable('test_bus', 'blueflame_test.cpp', 'express_test.cpp', 'key_cache_test.cpp',
  dependencies: [core, test_main], override_options: unoptimised), timeout: 300)
