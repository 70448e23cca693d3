core_parts += {'qedr_driver': files(
  'adapter.cpp', 'attention.cpp',
  'board.cpp', 'completion_queue.cpp', 'contexts.cpp', 'dmae.cpp',
  'driver.cpp', 'firmware_file.cpp', 'init_program.cpp', 'lifecycle.cpp', 'mad_channel.cpp',
  'mailbox.cpp', 'memory_keys.cpp', 'packet_rings.cpp', 'poll.cpp', 'port.cpp', 'post.cpp',
  'qp_transitions.cpp', 'queue_manager.cpp', 'queue_pair.cpp', 'registers.cpp',
  'shared_receive_queue.cpp', 'slow_path.cpp', 'status_blocks.cpp', 'vport.cpp',
)}
