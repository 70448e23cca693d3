# The steps of a job inside the guest. Busybox's shell prefers its own tools, so the host's are
# named by their paths.
# shellcheck shell=dash

mailbox=/run/mailbox
ports=
export HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin

power_off() {
  kill "$log_copier"
  dmesg -r >$mailbox/kernel.log
  sync
  poweroff -f
}

die() {
  echo "guest: $*" >&2
  exit 1
}

use_modules() {
  mkdir -p /lib/modules/"$(uname -r)" /etc/modprobe.d
  mount --bind "$1" /lib/modules/"$(uname -r)"
  # Modules get their default options, whatever the host has chosen.
  mount -t tmpfs options /etc/modprobe.d
}

# FILE: both drivers of the FastLinQ look for it there.
use_firmware() {
  mkdir -p /lib/firmware/qed
  cp "$1" /lib/firmware/qed
}

# TAG FOLDER
mount_share() {
  mkdir -p "$2"
  mount -t 9p -o trans=virtio,msize=512000 "$1" "$2"
}

reserve_hugepages() {
  echo "$1" >/proc/sys/vm/nr_hugepages
  reserved=$(cat /proc/sys/vm/nr_hugepages)
  [ "$reserved" -eq "$1" ] || die "only $reserved of $1 hugepages fit; give more --memory"
}

# COMPLAINT COMMAND...: waits for the command to print something.
wait_until() {
  local what="$1" tries=600
  shift
  until [ -n "$("$@" 2>/dev/null)" ]; do
    tries=$((tries - 1))
    [ $tries -gt 0 ] || die "$what after 60 s"
    sleep 0.1
  done
}

# Prints the name of the one entry in a folder.
entry_of() {
  set -- "$1"/*
  [ -e "$1" ] && echo "${1##*/}"
}

# INDEX FOLDER PORT: brings up that port's Ethernet interface, which sysfs lists in the folder.
start_interface() {
  netdev=$(grep -lx $(($3 - 1)) "$2"/*/dev_port) || die "Linux made no network interface for HCA$1"
  netdev=$(basename "${netdev%/dev_port}")
  export "HCA$1_NETDEV=$netdev"
  ip address add "192.0.2.$(($1 + 1))/24" dev "$netdev"
  ip address add "2001:db8::$(($1 + 1))/64" dev "$netdev"
  ip link set "$netdev" up
}

# INDEX ADDRESS MAC OWNER LINK PORT
add_hca() {
  local device="/sys/bus/pci/devices/$2" ibdev
  export "HCA$1=$2" "HCA$1_MAC=$3"
  case $4 in
    nobody) return ;;
    vfio)
      echo vfio-pci >"$device/driver_override"
      [ ! -e "$device/driver" ] || echo "$2" >"$device/driver/unbind"
      /sbin/modprobe -a vfio-pci vfio_iommu_type1
      echo "$2" >/sys/bus/pci/drivers_probe
      [ -e "$device/driver" ] || die "vfio-pci did not take HCA$1"
      return
      ;;
    rxe)
      ibdev=rxe$1
      /sbin/modprobe -a virtio_net crc32_generic rdma_rxe rdma_ucm
      start_interface "$1" "$device"/virtio*/net 1
      /usr/bin/rdma link add "$ibdev" type rxe netdev "$netdev"
      ;;
    *)
      [ "$4 $5" != "mlx4_ib ethernet" ] || /sbin/modprobe mlx4_en
      /sbin/modprobe -a "$4" rdma_ucm ib_umad
      ibdev=$(entry_of "$device/infiniband") || die "$4 did not take HCA$1"
      [ "$5" != ethernet ] || start_interface "$1" "$device/net" "$6"
      ;;
  esac
  export "HCA$1_IBDEV=$ibdev"
  ports="$ports $ibdev/ports/$6"
}

# LOCAL REMOTE NETDEV TABLE IP_OPTION: sends the remote address's traffic out of this interface.
route_one_way() {
  ip "$5" route add "$2" dev "$3" src "$1" table "$4"
  ip "$5" rule add priority 10 to "$1" iif "$3" lookup local
  ip "$5" rule add priority 10 to "$1" from "$1" lookup local
  ip "$5" rule add priority 20 to "$2" lookup "$4"
}

# Both ends of the cable are in this kernel, which would otherwise take a short cut through lo.
route_over_cable() {
  echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
  echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
  route_one_way 192.0.2.1 192.0.2.2 "$HCA0_NETDEV" 100 -4
  route_one_way 192.0.2.2 192.0.2.1 "$HCA1_NETDEV" 101 -4
  route_one_way 2001:db8::1 2001:db8::2 "$HCA0_NETDEV" 100 -6
  route_one_way 2001:db8::2 2001:db8::1 "$HCA1_NETDEV" 101 -6
  for family in -4 -6; do
    ip $family rule add priority 30 lookup local
    ip $family rule del priority 0
  done
}

wait_for_ports() {
  for name in $ports; do
    local port="/sys/class/infiniband/$name" ibdev="${name%%/*}"
    wait_until "$ibdev's port is not active" grep ACTIVE "$port/state"
    if grep -q Ethernet "$port/link_layer"; then
      wait_until "$ibdev has no IPv4 GID" grep ffff:c000:02 "$port"/gids/?
      wait_until "$ibdev has no IPv6 GID" grep ^2001:0db8 "$port"/gids/?
      # A carrier makes the port active, but Linux's IP stack may take a second to hear of it.
      wait_until "$ibdev has no link-local address" \
        /bin/ip -6 address show dev "$(cat "$port/gid_attrs/ndevs/0")" scope link -tentative
    fi
  done
}

# FOLDER COMMAND...: whatever the command leaves running is ended with it.
run_command() {
  local group=/sys/fs/cgroup/command status=0 folder="$1" stdout_copier stderr_copier
  shift
  mkdir $group
  # Through pipes, so that a program which reopens /dev/stdout does not truncate the file.
  mkfifo -m 666 /run/stdout /run/stderr
  cat /run/stdout >>$mailbox/stdout &
  stdout_copier=$!
  cat /run/stderr >>$mailbox/stderr &
  stderr_copier=$!
  (
    echo 0 >$group/cgroup.procs
    cd "$folder" || cd /
    exec /bin/sh -c 'exec "$@"' guest "$@"
  ) </dev/null >/run/stdout 2>/run/stderr || status=$?
  echo 1 >$group/cgroup.kill
  wait $stdout_copier $stderr_copier
  echo $status >$mailbox/status
}

exec >>$mailbox/stderr 2>&1
# This copy is for a guest that hangs or is stopped; power_off writes the complete one.
cat /proc/kmsg >>$mailbox/kernel.log &
log_copier=$!
trap power_off EXIT

echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
ip link set lo up
