core_sources += files('dma.cpp', 'function.cpp', 'group.cpp', 'sysfs.cpp')
