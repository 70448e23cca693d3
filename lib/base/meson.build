core_parts += {'base': files('close_on_fork.cpp', 'device_args.cpp', 'layout.cpp', 'log.cpp',
  'reserve.cpp', 'result.cpp')}
