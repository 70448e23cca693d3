core_sources += files(
  'command_channel.cpp', 'command_log.cpp', 'command_table.cpp', 'event_queue.cpp',
  'firmware_pages.cpp', 'hca.cpp', 'options.cpp', 'queue_memory.cpp', 'refusal.cpp',
)
