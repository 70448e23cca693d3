core_sources += files('iova_allocator.cpp')
