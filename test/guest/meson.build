test('qemu', executable('test_qemu', 'qemu_slot_test.cpp', 'qemu_protocol_test.cpp',
  dependencies: [qemu_slot, test_main]))

# test_vfio_bus.py runs this in a guest.
executable('vfio_bus', 'vfio_bus.cpp', dependencies: [core, gtest])

# test_vfio_driver.py runs this in a guest.
executable('placement', 'placement.cpp', dependencies: [rdmadev, fmt, dependency('numa')])

# test_vfio_memory.py runs this in a guest.
executable('vfio_memory', 'vfio_memory.cpp', dependencies: [rdmadev, dependency('gtest_main')])

# test_vfio_driver.py runs these in a guest.
executable('await_removal', 'await_removal.cpp', dependencies: rdmadev)
executable('on_mlx5_vfio', 'on_mlx5_vfio.cpp',
  dependencies: [dependency('libibverbs'), dependency('libmlx5')])

# test_no_iommu.py runs this in a guest.
executable('no_iommu', 'no_iommu.cpp',
  dependencies: [rdmadev, dependency('gtest_main'), dependency('numa')],
  override_options: unoptimised)
