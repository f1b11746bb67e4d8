#!/usr/bin/env bash
# Usage: run.sh ZDNN_SOURCE EVERY [PYTEST ARGUMENTS...]
#
# Cross-builds IBM's libzdnn from a checkout, which stays as it is, and runs the NNPA tests on that
# library under qemu: as a z16 and, from version 1.1 on, as a z17. Emulated times mean nothing.
set -euo pipefail
if [ ! -f "$1/zdnn/zdnn.h" ]; then
  echo "ZDNN_SOURCE must be a checkout of https://github.com/IBM/zDNN; got '$1'" >&2
  exit 2
fi
source=$(cd "$1/zdnn" && pwd)
every=$2
shift 2
here=$(cd "$(dirname "$0")" && pwd)
project=$(cd "$here/../../.." && pwd)
home=$project/build/emulated/s390x
"$here/../prepare.sh" s390x

# IBM's configure script works only on IBM Z. These are its flags, and its config.h sets nothing.
build=$home/zdnn-$(cat "$source"/*.{c,h,cpp} "$here/facility.h" | cksum | cut -d' ' -f1)
if [ ! -e "$build/libzdnn.so.0" ]; then
  mkdir -p "$build/objects"
  touch "$build/config.h"
  flags=(-O2 -march=z14 -mzvector -fPIC -I. -include "$here/facility.h" -finstrument-functions)
  (
    cd "$build/objects"
    s390x-linux-gnu-gcc -c -std=gnu99 "${flags[@]}" "$source"/*.c
    s390x-linux-gnu-g++ -shared "${flags[@]}" "$source"/*.cpp ./*.o -o ../libzdnn.so.0 \
      -Wl,-Bsymbolic-functions,-soname,libzdnn.so.0,--version-script="$source/zdnn.map"
  )
fi
s390x-linux-gnu-g++ -std=c++17 -O2 -Wall -Wextra -fPIC -shared "$here"/*.cpp -o "$home/trap.so"

generations=(z16)
grep -q zdnn_get_max_for_dim "$source/zdnn.h" && generations+=(z17)
cd "$project"
for generation in "${generations[@]}"; do
  echo "== libzdnn from $source, on an emulated $generation"
  # pytest's fault handler would take SIGILL for itself.
  env -i PYTHONPATH="$home/site:$here" LANG=C.UTF-8 HOME="$home" NNPA_GENERATION="$generation" \
    "$home/qemu" -cpu max -L "$home/root" -E LD_PRELOAD="$home/trap.so" -E LD_LIBRARY_PATH="$build" \
    "$home/root/usr/bin/python3" -m pytest tests/backends/nnpa -q -p ibm_library \
    -p no:cacheprovider -p no:faulthandler --emulated vxe2 --ops-every "$every" "$@"
done
