app_common = declare_dependency(
  link_with: static_library('app_common', 'connection.cpp', 'device.cpp', 'eal.cpp',
    dependencies: [rdmadev, fmt],
  ),
  dependencies: [rdmadev, fmt, cli11],
)
