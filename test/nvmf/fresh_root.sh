# Runs the unit's own commands on the sample configuration, in a root that has only the packages.
# shellcheck shell=dash
unit=/lib/systemd/system/rdmadev-nvmf.service
systemd-analyze verify --man=no $unit
[ "$(systemctl is-enabled rdmadev-nvmf)" = disabled ]

mkdir -m 700 /run/lab
echo 'SERVE_OPTIONS="--dev emu_mlx5,fabric=/run/lab,ip=192.0.2.1/24"' >>/etc/default/rdmadev-nvmf
set -a
# shellcheck source=/dev/null
. "$(sed -n 's/^EnvironmentFile=//p' $unit)"
: >/run/target.log
sh -c "exec $(sed -n 's/^ExecStart=//p' $unit)" >>/run/target.log &
MAINPID=$!
trap 'kill $MAINPID' EXIT

# TEXT
await_line() {
  until grep -q "$1" /run/target.log; do
    kill -0 $MAINPID
    sleep 0.1
  done
}

await_line ^listening
sh -ec "$(sed -n 's/^ExecReload=//p' $unit)"
await_line reload
rdmadev-nvmf bench --dev emu_mlx5,fabric=/run/lab,ip=192.0.2.2/24 --peer 192.0.2.1 \
  --nqn nqn.2026-01.com.example:scratch --rw randrw --ios 1000 --verify --json
trap - EXIT
kill $MAINPID
wait $MAINPID
cat /run/target.log
