# virtual_world.cpp stands in for these.
wrapped = []
foreach symbol : ['_ZNSt6chrono3_V212steady_clock3nowEv', 'nanosleep', 'sched_yield', 'arc4random',
  'arc4random_uniform', 'arc4random_buf']
  wrapped += '-Wl,--wrap=' + symbol
endforeach

sim = static_library('sim', 'nvme_traffic.cpp', 'rc_stream.cpp', 'rc_traffic.cpp',
  'rmpp_traffic.cpp', 'scenario.cpp', 'switch.cpp', 'virtual_world.cpp',
  dependencies: core,
  override_options: get_option('b_sanitize') == 'none' ? ['optimization=1'] : [],
)

# The first takes the library's private headers, which must come before rdmadev.hpp.
test_sim = executable('test_sim', 'flood_test.cpp', 'congestion_test.cpp', 'seeds_test.cpp',
  'broadcast_test.cpp',
  link_whole: sim,
  link_args: wrapped,
  dependencies: [core, nvmf, test_main],
  override_options: unoptimised,
)
test('sim', test_sim, timeout: 120,
  env: {'RDMADEV_SEEDS': get_option('b_sanitize') == 'none' ? '400' : '8'})

# Without the stand-ins, so its time is real. scripts/soak builds it.
executable('fabric_soak', 'fabric_soak.cpp', 'soak_member.cpp', link_with: sim,
  dependencies: [core, nvmf], override_options: unoptimised, build_by_default: false)
