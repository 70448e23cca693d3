core_sources += files('local_dma.cpp', 'local_function.cpp')
