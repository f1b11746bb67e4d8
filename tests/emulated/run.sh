#!/usr/bin/env bash
# Usage: run.sh s390x|arm64 EVERY|ops
#
# Runs the tests in that architecture's own Python under qemu, on a CPU of each level. Tests that
# are not marked `always` are thinned to one in EVERY. Emulated times mean nothing.
#
# With `ops`, it refreshes that architecture's columns of docs/reference/kernels.md instead.
set -euo pipefail
architecture=$1
every=$2
project=$(cd "$(dirname "$0")/../.." && pwd)
home=$project/build/emulated/$architecture
host=$project/.venv/bin/python
"$project/tests/emulated/prepare.sh" "$architecture"

# An instruction of a higher level than the CPU's would kill the process.
case $architecture in
  s390x) levels=(vxe2:max vxe:max,vxeh2=off scalar:max,vxeh2=off,vxeh=off,vx=off) ;;
  arm64) levels=(neon:cortex-a72) ;;
esac

guest() {
  env -i PYTHONPATH="$home/site" LANG=C.UTF-8 HOME="$home" \
    "$home/qemu" -cpu "$cpu" -L "$home/root" "$home/root/usr/bin/python3" "$@"
}

cd "$project"
if [ "$every" = ops ]; then
  for level in "${levels[@]}"; do
    isa=${level%%:*} cpu=${level#*:}
    [ "$isa" != scalar ] || continue  # the host's own run fills that column
    guest -m zgrad ops test --backend "$isa" --all --emulated --output csv >"$home/$isa.csv" ||
      { awk -F, '$5 > 0' "$home/$isa.csv"; exit 1; }
    mv "$home/$isa.csv" docs/reference/kernels/
  done
  exec "$host" tests/support_table.py
fi

if [ "$architecture" = s390x ]; then
  "$host" tests/emulated/tile_model.py "$home/native/compile_commands.json"
fi

for level in "${levels[@]}"; do
  cpu=${level#*:}
  echo "== $architecture, emulated: ${level%%:*}"
  guest -m pytest tests --ignore tests/parity -q -p no:cacheprovider --emulated "${level%%:*}" \
    --every "$every"
done

if [ "$architecture" = arm64 ]; then
  echo "== $architecture, emulated: the 8-bit products, on a CPU that has sdot"
  cpu=neoverse-n1 guest -m pytest tests/backends/test_int8_kernels.py -q -p no:cacheprovider \
    --emulated neon
fi

echo "== A run folder passes between this host and $architecture, both ways"
runs=$(mktemp -d)
trap 'rm -r "$runs"' EXIT
for _ in $(seq 30); do echo "pack my box"; done >"$runs/text"
for trainer in "$host" guest; do
  rm -rf "$runs/run"
  $trainer -m zgrad train --data "$runs/text" --out "$runs/run" --layers 1 --width 16 --heads 2 \
    --max-length 8 --batch-size 4 --steps 40 --lr 0.03 >/dev/null 2>"$runs/log" || cat "$runs/log"
  for reader in "$host" guest; do
    text=$($reader -m zgrad generate "$runs/run" --prompt pack --max-tokens 7 --temperature 0)
    [ "$text" = "pack my box" ] || { echo "$reader read $trainer's run as: $text"; exit 1; }
  done
done
echo "Both read both."

echo "== An ONNX file from $architecture gives the run's scores on this host"
guest -m zgrad export "$runs/run" --format onnx --to "$runs/model.onnx"
"$host" tests/emulated/score_onnx.py "$runs/run" "$runs/model.onnx"
