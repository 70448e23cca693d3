core_parts += {'bus': files('iova_allocator.cpp', 'range_allocator.cpp')}
