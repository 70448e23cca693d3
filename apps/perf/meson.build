# The wire tests take the emulators' links from `core`. The devices come from the shared library.
programs += executable('rdmadev-perf',
  'bandwidth.cpp', 'bare_port.cpp', 'catalog.cpp', 'channel.cpp', 'connect_rate.cpp',
  'connector.cpp', 'crew.cpp',
  'eal.cpp', 'endpoint.cpp', 'latency.cpp', 'main.cpp', 'messages.cpp', 'option_rules.cpp',
  'options.cpp', 'pair.cpp', 'report.cpp', 'rmpp.cpp', 'runner.cpp', 'session.cpp', 'side.cpp',
  'stream.cpp', 'windows.cpp', 'wire.cpp',
  dependencies: [app_common, json, core],
  kwargs: installed,
)
