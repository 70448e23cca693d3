subdir('perf')
subdir('emu')
