gtest = dependency('gmock')

# The time goes into the library, and optimising the tests' own code doubles their build.
unoptimised = ['optimization=0']

# Where scripts/fetch-firmware puts the FastLinQ's file.
add_test_setup('default', is_default: true,
  env: {'RDMADEV_FIRMWARE': meson.project_build_root() / 'firmware'})

# The conformance suite is a program for users too.
subdir('conformance')
if not get_option('tests')
  subdir_done()
endif

rapidcheck = meson.get_compiler('cpp').find_library('rapidcheck')
subdir('support')

subdir('base')
subdir('mem')
subdir('wire')
subdir('emu')
subdir('fabric')
subdir('mlx5/firmware')
subdir('mlx5/verbs')
subdir('mlx5/driver')
subdir('bus')
subdir('faults')
subdir('features')
subdir('guest')
subdir('perf')
subdir('scaling')
subdir('engines')
subdir('mlx5/layouts')
subdir('interop')
subdir('compare')
subdir('net')
subdir('mad')
subdir('cm')
subdir('api')
subdir('mlx5/models')
subdir('mlx4')
subdir('qedr/driver')
subdir('qedr/emu')
subdir('nvmf')
subdir('operator')
subdir('compat')
subdir('probes')
subdir('sim')
subdir('fuzz')
