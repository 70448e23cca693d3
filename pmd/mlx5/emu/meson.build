core_parts += {'mlx5_emu': files(
  'built_in_models.cpp', 'link_settings.cpp', 'model.cpp', 'umem.cpp',
  'capabilities.cpp', 'command_channel.cpp', 'command_queue.cpp',
  'connectx.cpp', 'data_path.cpp', 'event_queue.cpp', 'firmware.cpp',
  'firmware_pages.cpp', 'hca.cpp', 'life_cycle.cpp', 'options.cpp', 'port_registers.cpp',
  'queue_counter.cpp', 'queue_memory.cpp', 'refusal.cpp', 'uar_table.cpp', 'vport.cpp',
  'vport_infiniband.cpp',
)}
subdir('ethernet')
