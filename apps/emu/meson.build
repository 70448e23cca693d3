programs += executable('rdmadev-emu', 'main.cpp', dependencies: [core, cli11], kwargs: installed)
