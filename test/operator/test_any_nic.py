"""The emulator on other DPDK ports, with an RDMA MTU that follows the port's."""

import json
import re
import subprocess

import pytest

TRAFFIC = "write-bw --size 20000 --iters 100 --verify --json"


def in_namespace(build, folder, script):
    """In a network namespace of its own, with our programs on the path."""
    path = f"PATH={build}/apps/perf:{build}/apps/testpmd:$PATH:/usr/sbin"
    run = subprocess.run(["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec",
                          f"{path}\n{script}"], cwd=folder, stdin=subprocess.DEVNULL,
                         capture_output=True, text=True, timeout=120, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_two_taps_on_a_bridge(build, tmp_path):
    (tmp_path / "script").write_text("sleep 200\nstart\nsleep 200\nstop\n")
    output = in_namespace(build, tmp_path, """
        ip link add bridge up type bridge
        for tap in tap0 tap1; do
            ip tuntap add $tap mode tap multi_queue
            ip link set $tap master bridge up
        done
        rdmadev-testpmd --cmdline-file script \\
            --dev 'emu_mlx5,port=[net_tap0,iface=tap0],mac=02:00:00:00:00:01,ip=192.0.2.1/24' \\
            --dev 'emu_mlx4,port=[net_tap1,iface=tap1],mac=02:00:00:00:00:02,ip=192.0.2.2/24'""")
    assert output.count("MTU 1024") == 2
    assert re.search(r"write: [1-9]\d* messages.* 0 errors.*intact", output, re.DOTALL)


def test_by_default_the_mtu_is_1500_unless_the_link_is_known_to_carry_more(build, tmp_path, family):
    ports = {"cable=alone": 4096, f"fabric={tmp_path}": 4096, "port=net_null0": 1024,
             "port=[net_tap0,iface=tap0]": 1024, "port=[net_af_packet0,iface=narrow]": 1024,
             "port=[net_af_packet0,iface=wide]": 4096, "port=[net_memif0,role=server]": 4096,
             "port=[net_memif0,role=server,bsize=2400]": 2048, "port=net_null0,mtu=9000": 4096}
    output = in_namespace(build, tmp_path, f"""
        ip link add narrow up type veth peer wide mtu 9000
        {build}/apps/info/rdmadev-info {" ".join(f"--dev '{family},{port}'" for port in ports)}""")
    assert list(map(int, re.findall(r"active_mtu: +(\d+)", output))) == list(ports.values())


def test_af_packet_between_two_namespaces(build, tmp_path):
    # The kernel has addresses of its own, for the benchmark's control connection.
    result = json.loads(in_namespace(build, tmp_path, f"""
        mount -t tmpfs none /run
        ip netns add far
        ip link add near up type veth peer far netns far
        ip address add 198.51.100.2/24 dev near
        ip -n far address add 198.51.100.1/24 dev far
        ip -n far link set far up
        ip netns exec far rdmadev-perf {TRAFFIC} --listen --bind 198.51.100.1 \\
            --dev 'emu_mlx5,port=[net_af_packet0,iface=far],ip=192.0.2.1/24' >server &
        until ip netns exec far ss -ltnH | grep -q .; do kill -0 $!; sleep 0.05; done
        rdmadev-perf {TRAFFIC} --peer 198.51.100.1 \\
            --dev 'emu_mlx5,port=[net_af_packet0,iface=near],ip=192.0.2.2/24'
        wait $!"""))
    assert (result["verified"], result["mtu"]) == (True, 1024)


@pytest.mark.long
def test_virtio_nics_under_vfio(guest):
    output = guest.run("""
        printf 'sleep 500\\nstart\\nsleep 500\\nstop\\n' >script
        rdmadev-testpmd -a $HCA0 -a $HCA1 -- --cmdline-file script \\
            --dev emu_mlx5,port=$HCA0,ip=192.0.2.1/24,mtu=9000 \\
            --dev emu_mlx5,port=$HCA1,ip=192.0.2.2/24,mtu=9000
        rdmadev-info -a $HCA0 -- --dev emu_mlx5,port=$HCA0
        """, "virtio:vfio", "virtio:vfio").output()
    assert output.count("MTU 4096") == 2
    assert re.search(r"active_mtu: +1024", output)
    assert re.search(r"write: [1-9]\d* messages.* 0 errors.*intact", output, re.DOTALL)
