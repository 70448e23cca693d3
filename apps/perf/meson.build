perf_pattern = files('pattern.cpp')

executable('rdmadev-perf',
  'bandwidth.cpp', 'bare_port.cpp', 'catalog.cpp', 'channel.cpp', 'connection.cpp', 'device.cpp',
  'eal.cpp', 'endpoint.cpp', 'latency.cpp', 'main.cpp', 'messages.cpp', 'options.cpp', 'pair.cpp',
  'report.cpp', 'runner.cpp', 'session.cpp', 'side.cpp', 'stream.cpp', 'windows.cpp', 'wire.cpp',
  perf_pattern,
  dependencies: [rdmadev, fmt, cli11, json],
)
