"""Debian's programs on a card that vfio-pci holds, against Linux on the other card."""

import pytest

PRELUDE = """
ours="rdmadev-run --verbose --dev $HCA0,ip=192.0.2.1/24 --"
# await FILE WORDS, for as long as the last job runs
await() { until grep -qs "$2" $1; do kill -0 $! || { cat $1; exit 1; }; sleep 0.1; done; }
"""

STEPS = {
    # An emulated CPU takes seconds to load DPDK's network drivers, and these programs use none.
    "prepare": "mount -t tmpfs none /usr/lib/x86_64-linux-gnu/dpdk/pmds-*",
    "rping": """
        $ours rping -s -V -C 5 >rping.log 2>&1 &
        await rping.log listening
        $RPING -c -v -V -C 5 -a 192.0.2.1
        wait $!""",
    "restart": """
        rping -s -P -a 192.0.2.2 -p 7200 >/dev/null 2>&1 &
        server=$!
        until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
        $ours stdbuf -oL rping -c -v -a 192.0.2.2 -p 7200 >killed.log 2>&1 &
        await killed.log "ping data"
        kill -9 $!
        wait $! || true
        $ours rping -c -v -V -C 3 -a 192.0.2.2 -p 7200
        kill -9 $server""",
    "iser": """
        target=iqn.2001-04.com.example:disk
        truncate -s 16M /tmp/disk
        head -c 4M /dev/urandom >/tmp/data
        $ours tgtd --foreground --iser pool_sz_mb=32 >tgtd.log 2>&1 &
        await tgtd.log listening
        tgtadm --lld iser --mode target --op new --tid 1 --targetname $target
        tgtadm --lld iser --mode logicalunit --op new --tid 1 --lun 1 --backing-store /tmp/disk
        tgtadm --lld iser --mode target --op bind --tid 1 --initiator-address ALL
        # Its iSER login, unlike its TCP one, wants both lists to admit the host.
        host=iqn.2001-04.com.example:host
        tgtadm --lld iser --mode target --op bind --tid 1 --initiator-name $host

        modprobe -a ib_iser sd_mod
        echo InitiatorName=$host >/etc/iscsi/initiatorname.iscsi
        mkdir -p /run/lock
        iscsid
        node="iscsiadm --mode node --targetname $target --portal 192.0.2.1 --interface iser"
        $node --op new
        $node --login
        until [ -b /dev/sda ]; do sleep 0.1; done
        iscsiadm --mode session

        dd if=/tmp/data of=/dev/sda bs=256k oflag=direct
        dd if=/tmp/data of=/dev/sda bs=512 seek=8192 count=32 oflag=direct
        dd if=/dev/sda of=/tmp/read bs=256k count=17 iflag=direct
        $node --logout
        for file in /tmp/read /tmp/disk; do
            cmp -n 4M /tmp/data $file
            cmp -n 16K /tmp/data $file 0 4M
        done
        await tgtd.log "after cleanup"
        tgtadm --lld iser --mode target --op delete --tid 1
        tgtadm --mode system --op delete
        wait $!""",
}


@pytest.fixture(scope="module", params=[
    "mlx5:vfio mlx5:kernel", pytest.param("mlx4:vfio rxe", marks=pytest.mark.long)])
def run(guest, request):
    steps = {name: PRELUDE + script for name, script in STEPS.items()}
    return guest.run_steps(steps, *request.param.split())


def test_rping_serves_linux(run):
    assert run["rping"].output().count("ping data: rdma-ping-") == 5


def test_a_client_that_was_killed_connects_to_linux_again_at_its_first_try(run):
    assert run["restart"].output().count("ping data: rdma-ping-") == 3


def test_tgt_serves_iser_to_linux_and_the_data_is_right(run):
    assert "iser: [1] 192.0.2.1:3260" in run["iser"].output()
