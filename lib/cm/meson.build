core_parts += {
  'cm_protocol': files('protocol.cpp', 'protocol_receive.cpp', 'messages.cpp'),
  'cm': files(
    'api.cpp',
    'channel.cpp',
    'id.cpp',
    'id_connection.cpp',
  'id_qp.cpp',
    'manager.cpp',
    'ports.cpp',
    'qp_states.cpp',
  ),
}
