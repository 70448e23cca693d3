# Not part of the library, since it starts a process and takes signals.
qemu_slot = declare_dependency(dependencies: core, link_with: static_library('emu_qemu',
  'config_space.cpp',
  'guest_memory.cpp',
  'msix_table.cpp',
  'proxy.cpp',
  'qtest.cpp',
  'server.cpp',
  'slot.cpp',
  'vtd.cpp',
  'write_combiner.cpp',
  dependencies: core,
))
