test('mem', executable('test_mem', 'dma_test.cpp', 'page_list_test.cpp',
  dependencies: [core, test_main, rapidcheck], override_options: unoptimised), timeout: 120)
