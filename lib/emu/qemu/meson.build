core_parts += {'emu_qemu': files(
  'config_space.cpp',
  'guest_memory.cpp',
  'msix_table.cpp',
  'proxy.cpp',
  'qtest.cpp',
  'server.cpp',
  'slot.cpp',
  'vtd.cpp',
)}
