# test_interop.py runs this in a guest.
executable('interop', 'main.cpp', 'linux_peer.cpp', 'our_peer.cpp', 'scenarios.cpp',
  dependencies: [rdmadev, gtest, dependency('libibverbs')])
