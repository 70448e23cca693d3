# What the steps of test_linux_*.py share. Our end is 192.0.2.1, and Linux's is 192.0.2.2.
# shellcheck shell=dash
prefix=nqn.2026-01.com.example
our_device=$HCA0,ip=192.0.2.1/24

# CONDITION...
await() {
  until "$@"; do sleep 0.1; done
}

has_target_started() {
  kill -0 "$(cat target.pid)" || { cat target.log >&2 && exit 1; }
  grep -q ^listening target.log
}

# OPTION...
serve() {
  : >target.log
  rdmadev-nvmf serve --dev "$our_device" "$@" >>target.log 2>&1 &
  echo $! >target.pid
  await has_target_started
}

has_target_ended() {
  ! grep -qs '^State:.[^Z]' "/proc/$(cat target.pid)/status"
}

# SIGNAL
end_target() {
  kill "-$1" "$(cat target.pid)"
  await has_target_ended
  cat target.log
}

# ADDRESS VERB OPTION...
fabrics_at() {
  local address="$1"
  shift
  nvme "$@" -t rdma -a "$address" -s 4420 --hostnqn $prefix:linux \
    --hostid 0b7c1d52-3f0e-4c55-9a41-6d2f8e7a9c10
}

# VERB OPTION...
fabrics() {
  fabrics_at 192.0.2.1 "$@"
}

# SUBSYSTEM OPTION...: its first namespace becomes /dev/nvme0n1.
connect() {
  local name="$1"
  shift
  fabrics connect -n "$prefix:$name" "$@" >&2
  await test -e /dev/nvme0n1
}

disconnect() {
  nvme disconnect-all
  await test ! -e /dev/nvme0n1
}

# Linux counts them on the path, and not on the multipath disk.
writes() {
  awk '{ print $5 }' /sys/block/nvme0c*n1/stat
}

# COUNT
has_written() {
  [ "$(writes)" -ge "$1" ]
}

verified_fio() {
  fio --thread --ioengine=libaio --direct=1 --rw=randwrite --verify=crc32c --verify_state_save=0 \
    --clocksource=clock_gettime --output-format=json "$@"
}
