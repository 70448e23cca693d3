subdir('common')
subdir('perf')
subdir('emu')
