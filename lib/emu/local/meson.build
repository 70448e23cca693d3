core_parts += {'emu_local': files(
  'engine_runner.cpp', 'local_dma.cpp', 'local_function.cpp', 'watched_pages.cpp',
)}
