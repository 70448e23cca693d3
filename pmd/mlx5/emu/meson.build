core_sources += files('queue_memory.cpp')
