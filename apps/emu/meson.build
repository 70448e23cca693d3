programs += executable('rdmadev-emu', 'main.cpp', dependencies: [qemu_slot, app_eal, cli11],
  kwargs: installed)
