rdmadev_run = executable('rdmadev-run', 'kernel_paths.cpp', 'main.cpp', 'seat.cpp',
  cpp_args: '-DINSTALLED_LIBRARIES="../@0@"'.format(compat_folder),
  include_directories: includes,
  dependencies: fmt,
  install: true,
)
programs += rdmadev_run
