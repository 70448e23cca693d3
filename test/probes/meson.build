# Linked to the system's libraries. Under rdmadev-run the same program gets ours.
executable('probes',
  'probe.cpp', 'rig.cpp',
  'cm.cpp', 'cm_connection.cpp', 'cm_endpoint.cpp', 'cm_rig.cpp',
  'umad.cpp',
  'verbs_identity.cpp',
  'verbs_completion.cpp', 'verbs_device.cpp', 'verbs_memory.cpp', 'verbs_post.cpp',
  'verbs_queue_pair.cpp', 'verbs_shared_queue.cpp', 'verbs_transfer.cpp', 'verbs_window.cpp',
  include_directories: includes,
  dependencies: [dependency('libibverbs'), dependency('librdmacm'), dependency('libibumad'),
                 dependency('threads')],
  override_options: unoptimised,
)
