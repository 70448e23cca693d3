project('rdmadev', 'cpp', 'c',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: [
    'cpp_std=gnu++20', 'c_std=c11', 'optimization=2', 'debug=false', 'warning_level=2', 'werror=true',
    # One translation unit for each target: parsing the same headers again was most of a build.
    'unity=on', 'unity_size=100',
  ],
)

add_project_arguments(
  '-g1', '-Wnon-virtual-dtor',
  meson.get_compiler('cpp').get_supported_arguments('-Wshadow=local'),
  # Designated initialisers leave the other members zero on purpose.
  '-Wno-missing-field-initializers',
  '-ffile-prefix-map=@0@/='.format(meson.project_source_root()),
  '-DALLOW_EXPERIMENTAL_API',
  '-DRDMADEV_VERSION="@0@"'.format(meson.project_version()),
  language: 'cpp',
)

dpdk = dependency('libdpdk', version: '>= 22.11', include_type: 'system')
fmt = dependency('fmt')
core_dependencies = [dpdk, fmt, dependency('numa'), dependency('libisal'), dependency('threads')]
includes = include_directories('.', 'lib/rdmadev/include')

# Each folder's sources, by a name for them.
core_parts = {}
subdir('lib')
subdir('pmd')

# An emulated card fills small structures field by field, and reads them back at once. GCC would join
# those accesses, and a load that spans two stores waits until every older store has reached the cache.
no_joined_accesses = meson.get_compiler('cpp').get_supported_arguments(
  '-fno-tree-slp-vectorize', '-fno-store-merging')

part_libraries = []
foreach name, sources : core_parts
  # The name rdmadev is the whole library's.
  part_libraries += static_library(name == 'rdmadev' ? 'rdmadev_verbs' : name, sources,
    include_directories: includes,
    dependencies: core_dependencies,
    cpp_args: name.contains('emu') ? no_joined_accesses : [],
    gnu_symbol_visibility: 'hidden',
    # A parent project's options would otherwise apply.
    override_options: meson.is_subproject() ? ['unity=on', 'unity_size=100'] : [],
  )
endforeach
core_library = static_library('rdmadev', link_whole: part_libraries, install: true)
# Everything, private parts too: for rdmadev-emu and the unit tests.
core = declare_dependency(
  link_with: core_library,
  include_directories: includes,
  dependencies: core_dependencies,
)

version_script = meson.current_source_dir() / 'lib/rdmadev/version.map'
public_library = shared_library('rdmadev',
  link_whole: core_library,
  dependencies: core_dependencies,
  link_args: '-Wl,--version-script=' + version_script,
  link_depends: version_script,
  version: meson.project_version(),
  soversion: 0,
  install: true,
)
# The public interface alone.
rdmadev = declare_dependency(
  link_with: public_library,
  include_directories: includes,
  dependencies: dpdk,
)

install_subdir('lib/rdmadev/include', install_dir: get_option('includedir'), strip_directory: true)
import('pkgconfig').generate(public_library,
  description: 'RDMA poll-mode drivers for DPDK',
  requires: dpdk,
  requires_private: ['fmt', 'numa', 'libisal'],
  libraries_private: '-lstdc++',
)
meson.override_dependency('rdmadev', declare_dependency(
  link_with: get_option('default_library') == 'static' ? core_library : public_library,
  include_directories: 'lib/rdmadev/include',
  dependencies: dpdk,
))
# Another project gets the library alone, and so needs nothing that only programs or tests need.
if meson.is_subproject()
  subdir_done()
endif

cli11 = dependency('CLI11')
json = dependency('nlohmann_json')
subdir('lib/emu/qemu')
subdir('lib/nvmf')
subdir('lib/compat')
subdir('apps')
subdir('test')

# build/bin has a link to each program.
custom_target('bin', input: programs, output: 'bin.made', build_by_default: true,
  command: ['sh', '-c', 'mkdir -p "${0%.made}" && ln -sfrt "${0%.made}" "$@" && touch "$0"',
    '@OUTPUT@', '@INPUT@'])

foreach program : programs
  custom_target(
    output: program.name() + '.1',
    command: [find_program('python3'), files('scripts/tools/manual_page.py'), program,
      meson.project_version()],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
endforeach
