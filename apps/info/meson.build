# It reads sysfs with the library's own code, so that the two cannot disagree about a card.
programs += executable('rdmadev-info', 'main.cpp', 'preflight.cpp', 'report.cpp', 'self_test.cpp',
  '../../lib/base/result.cpp', '../../lib/bus/vfio/sysfs.cpp',
  dependencies: app_common,
  kwargs: installed,
)
