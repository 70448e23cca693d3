# Other compilers only record how to compile it, for the linter.
has_libfuzzer = meson.get_compiler('cpp').get_id() == 'clang' and 'address' in get_option('b_sanitize')
fuzz_targets = static_library('fuzz_targets', 'capsules.cpp', 'card.cpp', 'connections.cpp',
  'device_keys.cpp', 'fabric_mads.cpp', 'fabric_memory.cpp', 'firmware_file.cpp', 'mads.cpp',
  'main.cpp', 'memif.cpp', 'model_file.cpp', 'neighbours.cpp', 'packets.cpp', 'snapshot.cpp',
  'target_configuration.cpp',
  dependencies: [core, gtest],
  build_by_default: false,
  override_options: ['unity=off'],  # they work in namespaces whose names collide
)
if has_libfuzzer
  executable('rdmadev-fuzz', '../sim/virtual_world.cpp', link_whole: fuzz_targets,
    # snapshot.cpp stands in for the last two.
    link_args: ['-fsanitize=fuzzer', wrapped, '-Wl,--wrap=mmap64', '-Wl,--wrap=munmap'],
    dependencies: [fake_family, nvmf, gtest])
endif
