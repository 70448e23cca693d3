# Other compilers only record how to compile it, for the linter.
has_libfuzzer = meson.get_compiler('cpp').get_id() == 'clang' and 'address' in get_option('b_sanitize')
fuzz_targets = static_library('fuzz_targets', 'capsules.cpp', 'card.cpp', 'connections.cpp',
  'firmware_file.cpp', 'mads.cpp', 'main.cpp', 'neighbours.cpp', 'packets.cpp',
  dependencies: [core, gtest],
  build_by_default: false,
  override_options: ['unity=off'],  # they work in namespaces whose names collide
)
if has_libfuzzer
  executable('rdmadev-fuzz', link_whole: fuzz_targets, link_args: '-fsanitize=fuzzer',
    dependencies: [fake_family, nvmf, gtest])
endif
