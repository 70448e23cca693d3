programs += executable('rdmadev-fabric', 'capture.cpp', 'commands.cpp', 'main.cpp',
  dependencies: [cli11, json, core],
  kwargs: installed,
)
