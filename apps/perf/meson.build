# The wire tests take the emulators' links from `core`. The devices come from the shared library.
programs += executable('rdmadev-perf',
  'bare_port.cpp', 'catalog.cpp', 'channel.cpp', 'connect_rate.cpp', 'crew.cpp', 'eal.cpp',
  'latency.cpp', 'main.cpp', 'messages.cpp', 'option_rules.cpp', 'options.cpp', 'pair.cpp',
  'report.cpp', 'runner.cpp', 'session.cpp', 'windows.cpp', 'wire.cpp',
  dependencies: [app_common, app_traffic, json, core],
  kwargs: installed,
)
