# Of libnvme, only its structures are used.
meson.get_compiler('cpp').has_header('nvme/types.h', required: true)
nvmf_dependencies = [rdmadev, fmt, dependency('liburing'), dependency('uuid'),
  dependency('threads')]

nvmf_parts = {
  # These know no transport.
  'nvmf_commands': files('admin.cpp', 'config.cpp', 'configure.cpp', 'disks.cpp', 'fabrics.cpp',
    'file_worker.cpp', 'identify.cpp', 'identity.cpp', 'io.cpp', 'log_pages.cpp', 'memory.cpp',
    'namespace.cpp', 'queue.cpp', 'ram_disk.cpp', 'subsystem.cpp'),
  'nvmf_rdma': files('address.cpp', 'buffer.cpp', 'buffer_pools.cpp', 'data_path.cpp', 'host.cpp',
    'host_queue.cpp', 'poller.cpp', 'port.cpp', 'shares.cpp', 'target.cpp'),
}

nvmf_libraries = []
foreach name, sources : nvmf_parts
  nvmf_libraries += static_library(name, sources,
    dependencies: nvmf_dependencies,
  )
endforeach
nvmf = declare_dependency(link_with: nvmf_libraries, dependencies: nvmf_dependencies)
