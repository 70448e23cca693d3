core_parts += {'qedr_emu': files(
  'cq.cpp', 'ethernet.cpp', 'fastlinq.cpp', 'firmware.cpp', 'frame_rings.cpp', 'interrupts.cpp',
  'keys.cpp', 'light_l2.cpp', 'management.cpp', 'queue_pair.cpp', 'registers.cpp', 'rings.cpp',
  'roce.cpp', 'statistics.cpp', 'transitions.cpp', 'work_queues.cpp',
)}
