core_parts += {'emu_card': files('command_log.cpp', 'firmware_faults.cpp', 'offloads.cpp')}
