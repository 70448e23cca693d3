# Replacements for rdma-core's libraries. Debian's give the headers and the symbol versions.
compat_parts = {
  'ibverbs': {
    'soversion': '1',
    # What stock providers and librdmacm import. None of them ever gets a device.
    'refused': 'ibv_copy_|ibv_register_driver',
    'sources': files(
      'verbs/address.cpp', 'verbs/completion.cpp', 'verbs/context.cpp', 'verbs/events.cpp',
      'verbs/memory.cpp', 'verbs/names.cpp', 'verbs/post.cpp', 'verbs/post_builder.cpp',
      'verbs/progress.cpp', 'verbs/query.cpp', 'verbs/queue_pair.cpp', 'verbs/resource.cpp',
      'verbs/memory_hooks.cpp', 'verbs/memory_monitor.cpp', 'verbs/private_eal.cpp',
      'verbs/counter_file.cpp', 'verbs/selection.cpp',
      'verbs/reporting.cpp', 'verbs/session.cpp', 'verbs/shared_queue.cpp', 'verbs/stalls.cpp', 'verbs/unsupported.cpp',
      'verbs/later_calls.cpp', 'verbs/progress_cpus.cpp', 'verbs/shift.cpp', 'verbs/sysfs.cpp',
      'verbs/gate.cpp', '../../pmd/providers.cpp',
    ),
  },
  'rdmacm': {
    'soversion': '1',
    # rsockets, multicast and enhanced connection establishment.
    'refused': 'r(?!dma_)|.*_multicast|.*_ece@',
    'sources': files(
      'cm/address_info.cpp', 'cm/addresses.cpp', 'cm/connection.cpp', 'cm/endpoint.cpp',
      'cm/devices.cpp', 'cm/events.cpp', 'cm/hub.cpp', 'cm/narration.cpp',
    ),
  },
  'ibumad': {
    'soversion': '3',
    'refused': '$',
    'sources': files('umad/adapter.cpp', 'umad/agents.cpp', 'umad/buffer.cpp', 'umad/names.cpp'),
  },
}

# libibverbs holds the whole of rdmadev, and the parts of DPDK that it needs, under hidden names. So
# it neither loads nor meets another DPDK, whatever the program has.
private_dpdk = ['bus_pci', 'bus_vdev', 'eal', 'ethdev', 'gso', 'hash', 'kvargs', 'mbuf', 'mempool',
  'mempool_ring', 'meter', 'net', 'net_af_packet', 'net_null', 'net_tap', 'net_virtio', 'pci', 'rcu',
  'ring', 'telemetry'] + (dpdk.version().version_compare('>= 23.11') ? ['log'] : []) + (
  dpdk.version().version_compare('>= 25.11') ? ['argparse'] : [])
private_link_args = ['-L' + dpdk.get_variable('libdir'), '-Wl,--whole-archive']
foreach name : private_dpdk
  private_link_args += '-l:librte_@0@.a'.format(name)
endforeach
private_link_args += ['-Wl,--no-whole-archive', '-Wl,-Bsymbolic-functions',
  '-Wl,--wrap=openlog,--wrap=__syslog_chk,--wrap=setrlimit64']
core_objects = []
foreach part : part_libraries
  core_objects += part.extract_all_objects(recursive: false)
endforeach
compat_parts += {'ibverbs': compat_parts['ibverbs'] + {
  'objects': core_objects,
  'link_args': private_link_args,
  'dependencies': [dependency('numa'), dependency('libisal'), dependency('libbsd')],
}}

# The loader does not search it, so only rdmadev-run's programs get these.
compat_folder = get_option('libdir') / 'rdmadev-compat'
compat_libraries = {}
foreach name, part : compat_parts
  system_library = dependency('lib' + name).get_variable('libdir') / 'lib@0@.so'.format(name)
  exports = custom_target(
    input: ['exports.py', system_library],
    output: [name + '.map', name + '_refusals.c'],
    command: [find_program('python3'), '@INPUT@', '@OUTPUT@', part['refused']],
  )
  compat_libraries += {name: shared_library(name, part['sources'], exports[1],
    soversion: part['soversion'],
    objects: part.get('objects', []),
    include_directories: includes,
    dependencies: [dpdk.partial_dependency(compile_args: true), fmt, dependency('threads'),
                   part.get('dependencies', [])],
    link_with: compat_libraries.get('ibverbs', []),
    # libibverbs' structures overlay each other, as ibv_cq and ibv_cq_ex do.
    cpp_args: ['-fno-strict-aliasing', '-fno-semantic-interposition'],
    # The progress thread outlives a dlclose().
    link_args: ['-Wl,--version-script=' + exports[0].full_path(), '-Wl,-z,nodelete',
                part.get('link_args', [])],
    link_depends: exports[0],
    install: true,
    install_dir: compat_folder,
    install_rpath: '$ORIGIN',
  )}
endforeach

# These two are loaded into programs of every kind, so they have no sanitizer and no C++ runtime.
for_every_program = {
  'include_directories': includes,
  'cpp_args': meson.get_compiler('cpp').get_supported_arguments(
    '-fno-sanitize-coverage=inline-8bit-counters,pc-table') + ['-fno-exceptions', '-U_GLIBCXX_ASSERTIONS',
    '-U_FORTIFY_SOURCE'],
  'override_options': ['b_sanitize=none'],
  'install': true,
  'install_dir': compat_folder,
}
# rdmadev-run's hook in the dynamic loader looks for the libraries beside itself.
loader_hook = shared_module('loader-hook', 'loader_hook.cpp', kwargs: for_every_program)
fabric_sockets = shared_module('rdmadev-sockets', 'fabric_sockets.cpp', kwargs: for_every_program)
