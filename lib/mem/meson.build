core_parts += {'mem': files(
  'dma_chunk.cpp', 'dma_memory.cpp', 'page_list.cpp', 'pbl.cpp', 'pinned_range.cpp',
)}
