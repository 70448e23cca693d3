# What scripts/test and scripts/lint share: steps that all run, and leave results for summary.py.
# shellcheck shell=bash

cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.." || exit
build=$(realpath -m "${RDMADEV_BUILD:-build}")
export RDMADEV_BUILD=$build PYTHONDONTWRITEBYTECODE=1
# The python3 on PATH may be another, without Debian's modules.
python=/usr/bin/python3

# NAME: starts an empty folder of results.
begin_results() {
  results=$build/results/$1
  rm -rf "$results"
  mkdir -p "$results"
}

# NAME COMMAND...: the command may write JUnit files into the folder $step_results.
step() {
  local name=$1 status=0 start=$SECONDS
  shift
  step_results=$results/$name
  mkdir "$step_results"
  echo "== $name"
  "$@" || status=$?
  echo "$status" >"$step_results/status"
  echo "== $name: status $status after $((SECONDS - start)) s"
}

summarize() {
  "$python" scripts/tools/summary.py "$results"
}
