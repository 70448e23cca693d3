core_parts += {'net': files('host.cpp', 'interface.cpp', 'neighbours.cpp', 'net.cpp')}
