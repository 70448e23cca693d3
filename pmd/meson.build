subdir('mlx5/driver')
subdir('mlx5/emu')
subdir('mlx5/emu/verbs')
core_sources += files('table.cpp')
