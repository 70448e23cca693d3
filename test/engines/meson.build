# test_engines.py runs it.
executable('shared-queues', 'shared_queues.cpp', dependencies: app_common,
  override_options: unoptimised)
