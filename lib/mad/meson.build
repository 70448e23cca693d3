core_parts += {
  'mad_protocol': files(
    'buffer_pool.cpp', 'directed_route.cpp', 'dispatcher.cpp', 'dispatcher_input.cpp',
    'message.cpp', 'outbox.cpp', 'reassembly.cpp', 'rmpp.cpp', 'rmpp_receiver.cpp',
    'rmpp_sender.cpp', 'sa.cpp',
  ),
  'mad': files('agent_api.cpp', 'manager.cpp', 'port_api.cpp'),
}
