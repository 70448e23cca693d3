core_parts += {'mlx5_emu_ethernet': files('ethernet.cpp', 'raw_queue.cpp', 'steering.cpp', 'tir.cpp')}
