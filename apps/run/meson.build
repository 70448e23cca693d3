rdmadev_run = executable('rdmadev-run', 'addresses.cpp', 'devices.cpp', 'kernel_paths.cpp', 'main.cpp',
  'place.cpp', 'verdict.cpp',
  cpp_args: '-DINSTALLED_LIBRARIES="../@0@"'.format(compat_folder),
  include_directories: includes,
  dependencies: fmt,
  # It refuses to run without these.
  link_depends: [loader_hook, fabric_sockets],
  install: true,
)
programs += rdmadev_run
