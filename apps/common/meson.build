# These two need no device: rdmadev-emu starts the EAL, and the tests fill buffers with patterns.
app_eal = declare_dependency(link_with: static_library('app_eal', 'eal.cpp',
  include_directories: includes, dependencies: [dpdk, fmt]))
app_pattern = declare_dependency(
  link_with: static_library('app_pattern', 'pattern.cpp', include_directories: includes),
  include_directories: includes,
)

app_common = declare_dependency(
  link_with: static_library('app_common',
    'connection.cpp', 'describe.cpp', 'device.cpp', 'memory.cpp', 'private_fabric.cpp',
    dependencies: [rdmadev, fmt, json],
  ),
  dependencies: [rdmadev, fmt, cli11, json, app_eal, app_pattern],
)
