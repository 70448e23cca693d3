# It reads sysfs with the library's own code, so that the two cannot disagree about a card.
programs += executable('rdmadev-info', 'main.cpp', 'preflight.cpp', 'report.cpp', 'self_test.cpp',
  'qualify.cpp', 'qualify_file.cpp', 'step.cpp',
  '../../lib/base/close_on_fork.cpp', '../../lib/base/device_args.cpp',
  '../../lib/base/result.cpp',
  '../../lib/bus/vfio/physical_dma.cpp', '../../lib/bus/vfio/sysfs.cpp',
  dependencies: [app_common, app_traffic],
  kwargs: installed,
)
