test('features', executable('test_features', 'features_test.cpp',
  dependencies: [core, test_main], override_options: unoptimised),
  workdir: meson.project_source_root())
