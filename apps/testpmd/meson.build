# The options stand apart, because CLI11 takes as long to compile as the rest.
programs += executable('rdmadev-testpmd', 'main.cpp',
  link_with: static_library('testpmd',
    'forwarding.cpp', 'forwarding_commands.cpp', 'general_commands.cpp', 'grammar.cpp',
    'mad_agent.cpp', 'mad_commands.cpp', 'mad_server.cpp', 'object_commands.cpp', 'objects.cpp',
    'posting_commands.cpp', 'prompt.cpp', 'script.cpp', 'session.cpp', 'signals.cpp',
    dependencies: [app_common, app_traffic],
  ),
  dependencies: app_common,
  kwargs: installed,
)
