# test_engines.py runs it.
executable('shared-queues', 'shared_queues.cpp', '../../apps/common/connection.cpp',
  '../../apps/common/eal.cpp', dependencies: [rdmadev, fmt], override_options: unoptimised)
