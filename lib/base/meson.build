core_sources += files('device_args.cpp', 'layout.cpp', 'log.cpp')
