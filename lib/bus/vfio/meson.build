core_parts += {'bus_vfio': files('dma.cpp', 'express.cpp', 'function.cpp', 'group.cpp',
  'physical_dma.cpp', 'sysfs.cpp', 'sysfs_bar.cpp')}
