# main() and the fixture, for whatever provides the public interface.
conformance_fixture = declare_dependency(
  link_whole: static_library('conformance_fixture',
    'buffer.cpp', 'fixture.cpp', 'main.cpp', 'request.cpp', 'target.cpp',
    dependencies: [dpdk, gtest, app_pattern],
    override_options: unoptimised,
  ),
  dependencies: [dpdk, gtest, app_pattern],
)

conformance = executable('rdmadev-conformance',
  'device_test.cpp', 'error_test.cpp', 'fast_region_test.cpp', 'indirect_region_test.cpp', 'notify_test.cpp',
  'queue_test.cpp', 'region_test.cpp',
  'service_test.cpp', 'shared_queue_test.cpp', 'short_receive_test.cpp',
  'state_test.cpp', 'tag_test.cpp',
  'transfer_test.cpp', 'window_test.cpp',
  dependencies: [conformance_fixture, rdmadev],
  override_options: unoptimised,
  kwargs: installed,
)
programs += conformance

# Between them these reach all four of mlx5's commands for making a shared receive queue.
foreach name, arguments : {
  'plain': ['emu_mlx5,ip=192.0.2.1/24'],
  'scattered': ['emu_mlx5,ip=2001:db8::1/64,iova=scattered,scatter_to_cqe=1', '--quick'],
  'issi-0': ['emu_mlx5,ip=192.0.2.1/24,iova=scattered,issi=0', '--quick',
    '--gtest_filter=-Tags.*:*/tag_matching'],
  'awkward-firmware': ['emu_mlx5,firmware=awkward,scatter_to_cqe=1', '--quick'],
  'engines': ['emu_mlx5,ip=192.0.2.1/24,engines=3', '--quick',
    '--gtest_filter=-*.ThePortReportsItsCable'],
  'infiniband': ['emu_mlx5,link=ib', '--quick'],
  'no-offloads': ['emu_mlx5,ip=192.0.2.1/24,offloads=off', '--quick'],
  'service-lcore': ['emu_mlx5,ip=192.0.2.1/24', '--quick', '--service-lcore'],
}
  test('conformance-' + name, conformance, args: ['--gtest_brief=1', '--dev'] + arguments,
    is_parallel: name != 'service-lcore', timeout: 600,
    suite: 'awkward' in name ? [] : 'slow_if_sanitized')
endforeach

# mlx4 has no tag matching and no indirect regions.
foreach name, arguments : {
  'plain': ['emu_mlx4,ip=192.0.2.1/24'],
  'awkward': ['emu_mlx4,ip=2001:db8::1/64,vlan=7,iova=scattered,firmware=awkward', '--quick'],
  'no-offloads': ['emu_mlx4,ip=192.0.2.1/24,offloads=off', '--quick'],
  'roce-v1': ['emu_mlx4,ip=192.0.2.1/24,model=plain', '--quick'],
  'second-port': ['emu_mlx4,ip=192.0.2.1/24,vpi=sense,cabled_port=2,phys_port=2', '--quick'],
  'infiniband': ['emu_mlx4,link=ib,prefetch=early', '--quick'],
  'service-lcore': ['emu_mlx4,ip=192.0.2.1/24,prefetch=early', '--quick', '--service-lcore'],
}
  test('conformance-mlx4-' + name, conformance,
    args: ['--gtest_brief=1', '--gtest_filter=-Tags.*:*/tag_matching:IndirectRegions.*', '--dev'] + arguments,
    is_parallel: name != 'service-lcore', timeout: 600,
    suite: 'awkward' in name ? [] : 'slow_if_sanitized')
endforeach

# qedr has RC alone, with plain SRQs and no windows, and cannot resize a CQ.
beyond_qedr = ':'.join('Unreliable*', 'Datagrams.*', 'Xrc.*', 'Tags.*', '*/xrc', '*/tag_matching',
  'Windows.*', 'Type/AnyWindow.*', 'Queues.Resizing*', 'IndirectRegions.*')
foreach name, arguments : {
  'plain': ['emu_qedr,ip=192.0.2.1/24'],
  'awkward': ['emu_qedr,ip=2001:db8::1/64,vlan=7,iova=scattered,firmware=awkward', '--quick'],
  'no-offloads': ['emu_qedr,ip=192.0.2.1/24,offloads=off', '--quick'],
  'roce-v1': ['emu_qedr,ip=192.0.2.1/24,roce=v1', '--quick'],
  'service-lcore': ['emu_qedr,ip=192.0.2.1/24', '--quick', '--service-lcore'],
}
  test('conformance-qedr-' + name, conformance,
    args: ['--gtest_brief=1', '--gtest_filter=-' + beyond_qedr, '--dev'] + arguments,
    is_parallel: name != 'service-lcore', timeout: 600,
    suite: 'awkward' in name ? [] : 'slow_if_sanitized')
endforeach
