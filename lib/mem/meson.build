core_parts += {'mem': files('dma_mapper.cpp', 'dma_memory.cpp', 'page_list.cpp', 'pbl.cpp')}
