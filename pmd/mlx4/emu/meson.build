core_parts += {'mlx4_emu': files(
  'capabilities.cpp', 'command.cpp', 'connectx3.cpp', 'cq.cpp', 'events.cpp', 'firmware.cpp',
  'frames.cpp', 'hca.cpp', 'icm.cpp', 'key_operations.cpp', 'keys.cpp', 'port_control.cpp', 'ports.cpp',
  'qps.cpp', 'queue_pair.cpp', 'receive_queue.cpp', 'send_queue.cpp', 'steering.cpp',
  'transitions.cpp', 'translation.cpp', 'wqe_log.cpp',
)}
