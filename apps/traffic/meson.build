app_traffic = declare_dependency(link_with: static_library('app_traffic',
  'bandwidth.cpp', 'connector.cpp', 'endpoint.cpp', 'local_pair.cpp', 'rmpp.cpp', 'side.cpp',
  'stream.cpp',
  dependencies: app_common,
))
