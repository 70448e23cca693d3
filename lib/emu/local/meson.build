core_parts += {'emu_local': files('local_dma.cpp', 'local_function.cpp')}
