#!/bin/sh
# Usage: unshare --map-root-user --net --mount hosts.sh MTU COMMAND...
# Makes four hosts, which are network namespaces on a bridge, and runs COMMAND beside the bridge.
# The hosts are 198.51.100.1 to 198.51.100.4. Each has an eth0, and ./remote is their ssh.
set -eu
mtu=$1
shift

mount -t tmpfs none /run
ip link set lo up
ip link add name switch mtu "$mtu" up type bridge
ip address add 198.51.100.254/24 dev switch
for number in 1 2 3 4; do
  host=198.51.100.$number
  ip netns add "$host"
  ip link add "port$number" mtu "$mtu" master switch up type veth peer eth0 mtu "$mtu" netns "$host"
  ip -n "$host" address add "$host/24" dev eth0
  ip -n "$host" link set eth0 up
  ip -n "$host" link set lo up
done

# MPI tells hosts apart by their names.
cat >remote <<'END'
#!/bin/sh
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname host${host##*.}; $*"
END
chmod +x remote
exec "$@"
