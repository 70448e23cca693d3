core_sources += files('ethernet.cpp', 'frame.cpp', 'raw_queue.cpp', 'steering.cpp', 'tir.cpp')
