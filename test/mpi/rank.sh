#!/bin/sh
# Usage: mpirun ... rank.sh PROGRAM...
# Gives an Open MPI rank a device on eth0, with a MAC and an IP address of its own.
number=$((OMPI_COMM_WORLD_RANK + 1))
port='[net_af_packet0,iface=eth0,qdisc_bypass=0]'
mac=$(printf 02:00:00:00:00:%02x "$number")
exec rdmadev-run --sysfs --dev "emu_mlx5,port=$port,mac=$mac,ip=192.0.2.$number/24" -- "$@"
