programs += executable('rdmadev-emu', 'main.cpp', dependencies: [qemu_slot, cli11],
  kwargs: installed)
