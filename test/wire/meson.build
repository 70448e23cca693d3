test('wire', executable('test_wire', 'icrc_test.cpp', dependencies: [core, test_main]))
