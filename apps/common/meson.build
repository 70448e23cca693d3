app_common = declare_dependency(
  link_with: static_library('app_common',
    'connection.cpp', 'describe.cpp', 'device.cpp', 'eal.cpp', 'owned.cpp', 'private_fabric.cpp',
    dependencies: [rdmadev, fmt, json],
  ),
  dependencies: [rdmadev, fmt, cli11, json],
)
