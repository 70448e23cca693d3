core_parts += {'net': files(
  'group_reports.cpp', 'host.cpp', 'interface.cpp', 'neighbours.cpp', 'net.cpp',
)}
