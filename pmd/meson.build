subdir('mlx5/driver')
subdir('mlx5/emu')
subdir('mlx5/emu/verbs')
subdir('mlx4/driver')
subdir('mlx4/emu')
subdir('qedr/driver')
subdir('qedr/emu')
core_parts += {'pmd_table': files('table.cpp')}
