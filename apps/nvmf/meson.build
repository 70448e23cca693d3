# CLI11 takes long to compile, so the options are a unit of their own.
programs += executable('rdmadev-nvmf', 'bench.cpp', 'main.cpp', 'own_target.cpp',
  'reloader.cpp', 'runner.cpp', 'serve.cpp', 'telemetry.cpp',
  link_with: static_library('nvmf_options', 'options.cpp',
    dependencies: [app_common, nvmf],
    override_options: ['optimization=0'],
  ),
  dependencies: [app_common, nvmf],
  kwargs: installed,
)
