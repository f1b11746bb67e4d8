#!/usr/bin/env bash
# Usage: run.sh EVERY
#
# Runs the thread pool under TSan, and the kernel and simulator tests under ASan and UBSan. Any
# report is a failure. With EVERY above 1, only the fastest ISA's kernels are instrumented, and tests
# that are not marked `always` are thinned to one in EVERY. Needs GCC.
set -euo pipefail
every=$1
project=$(cd "$(dirname "$0")/../.." && pwd)
home=$project/build/sanitized
export PATH=$project/.venv/bin:$PATH
cd "$project"
mkdir -p "$home"

# Usage: expect_report TEXT COMMAND...
expect_report() {
  local text=$1
  shift
  if "$@" >"$home/planted.log" 2>&1 || ! grep -q "$text" "$home/planted.log"; then
    cat "$home/planted.log"
    echo "A planted fault went unreported: $text"
    exit 1
  fi
  echo "Caught a planted fault: $text"
}

# These runtimes need their memory at fixed places, which wide address randomisation can take.
fixed=(setarch "$(uname -m)" --addr-no-randomize)
"${fixed[@]}" true 2>/dev/null || fixed=()

echo "== The thread pool and the allocator, under TSan"
g++ -std=c++17 -O1 -g1 -Wall -Wextra -fsanitize=thread -Icsrc -o "$home/stress" \
  tests/sanitized/stress.cpp csrc/runtime/{memory,threads}.cpp
expect_report "data race" "${fixed[@]}" "$home/stress" race
"${fixed[@]}" "$home/stress"

isas=$(python -c 'import zgrad; print(*zgrad.backends.simd.available_isas(), sep=";")')
[ "$every" = 1 ] || isas=${isas%%;*}
# Where the CPU has the extension, another build answers to avx512.
builds=$isas
! grep -qw avx512_bf16 /proc/cpuinfo || builds=${isas/avx512/avx512_bf16}
echo "== Kernels ($builds) and simulators, under ASan and UBSan"
cmake -S . -B "$home/native" -G Ninja --log-level=ERROR -DCMAKE_CXX_COMPILER=g++ \
  -DZGRAD_SANITIZE="$builds" -DPython_EXECUTABLE="$(command -v python)" \
  -DPython_INCLUDE_DIR="$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
  -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" >/dev/null
cmake --build "$home/native" -- --quiet
rm -rf "$home/site"
mkdir "$home/site"
cp -r src/zgrad "$home/site"
rm -f "$home"/site/zgrad/backends/*.so
cmake --install "$home/native" --prefix "$home/site" >/dev/null

# -S keeps the editable installation's import hook from finding the ordinary build. Python leaks by
# design, and tests ask for absurd sizes to see a MemoryError.
sanitized() {
  PYTHONPATH=$home/site:$(python -c 'import sys; print(*sys.path[1:], sep=":")') \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
    LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    "${fixed[@]}" python -S "$@"
}

expect_report heap-buffer-overflow sanitized tests/sanitized/planted.py overrun
expect_report heap-use-after-free sanitized tests/sanitized/planted.py late-use

# A report ends the process, so pytest must not capture it. The simulators' complaints, which some
# tests provoke, would then drown the rest.
sanitized -m pytest -q --capture=sys -p no:cacheprovider --every "$every" --isas "$isas" \
  tests/backends/{test_kernels.py,test_bfloat16_kernels.py,test_int8_kernels.py,nnpa} tests/ops/test_spatial.py \
  tests/compiler/test_compile.py 2>&1 | grep -v 'zdnn simulator: '
