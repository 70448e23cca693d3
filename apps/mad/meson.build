programs += executable('rdmadev-mad', 'attributes.cpp', 'client.cpp', 'main.cpp', 'queries.cpp',
  dependencies: [app_common, json],
  kwargs: installed,
)
