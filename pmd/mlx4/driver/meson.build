core_parts += {'mlx4_driver': files(
  'capabilities.cpp', 'completion_queue.cpp', 'driver.cpp', 'event_ring.cpp', 'firmware.cpp',
  'frames.cpp', 'icm.cpp', 'lifecycle.cpp', 'management.cpp', 'memory_keys.cpp', 'poll.cpp',
  'port.cpp', 'port_paths.cpp', 'port_subnet.cpp', 'port_type.cpp', 'post.cpp', 'post_special.cpp',
  'profile.cpp', 'qp_transitions.cpp', 'queue_pair.cpp', 'shared_receive_queue.cpp',
  'translations.cpp', 'uars.cpp',
)}
