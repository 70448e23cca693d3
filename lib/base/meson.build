core_parts += {'base': files('device_args.cpp', 'layout.cpp', 'log.cpp')}
