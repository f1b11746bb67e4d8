#!/usr/bin/env bash
# Usage: run.sh [wheel] [sdist] [git]
#
# Installs the last commit as a user would, into new environments outside the checkout, and uses it.
# The three cases, which all run by default, cover both compilers and both ends of NumPy's range.
# NumPy 1.24 needs Python 3.10 or 3.11: name one in OLD_PYTHON if .venv's is newer.
set -euo pipefail
project=$(cd "$(dirname "$0")/../.." && pwd)
tools=$project/.venv/bin
clang=$(compgen -c | grep -E '^clang\+\+(-[0-9]+)?$' | sort -V | tail -1 || true)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1 CMAKE_BUILD_PARALLEL_LEVEL=${JOBS:-$(nproc)}
export SKBUILD_CMAKE_DEFINE=ZGRAD_WERROR=${WERROR:-OFF}

fail() {
  echo "$1" >&2
  exit 1
}

# Makes dist/zgrad-*.tar.gz, from a clone in which some work has been done.
build_sdist() {
  [ ! -d dist ] || return 0
  git clone --quiet "$project" clone
  mkdir -p clone/{.venv,build,runs,src/zgrad/__pycache__}
  touch clone/{.venv,build,runs,src/zgrad/__pycache__}/junk clone/src/zgrad/backends/stale.so
  "$tools/python" -m venv builder
  builder/bin/pip install build
  builder/bin/python -m build --sdist --outdir dist clone >build.log || fail "$(cat build.log)"
  diff <(git -C clone ls-files | grep -v '^\.' | sort) \
    <(tar -tf dist/*.tar.gz | cut -d/ -f2- | grep -vx PKG-INFO | sort) ||
    fail "The sdist must hold the committed files, and no others."
}

# Usage: install_and_use NAME PYTHON COMPILER REQUIREMENTS...
install_and_use() {
  local bin=$scratch/$1/bin compiler=$3
  "$2" -m venv "$1"
  CXX=$compiler "$bin/pip" install --no-cache-dir "${@:4}"
  "$bin/zgrad" train --out "$1/run" --layers 1 --width 32 --heads 2 --max-length 16 --steps 20 \
    >use.log 2>&1 || fail "$(cat use.log)"
  "$bin/zgrad" ops test --samples 3 >use.log 2>&1 || fail "$(cat use.log)"

  # No extra is installed.
  local stored=$project/tests/stored/version-1
  if "$bin/zgrad" finetune --model "$stored/decoder" --data "$stored/text.txt" --out "$1/tuned" \
    2>use.log || ! grep -q '\[hf\]' use.log; then
    fail "A missing extra must be named, but: $(cat use.log)"
  fi
  ! "$bin/python" -c 'import zgrad.distributed as d; d.init_process_group()' 2>use.log &&
    grep -q '\[mpi\]' use.log || fail "A missing extra must be named, but: $(cat use.log)"

  echo "Passed: from $1, built by $compiler, on NumPy $("$bin/python" -c \
    'import numpy; print(numpy.__version__)')"
}

# Usage: check_types NAME
check_types() {
  cp "$project/tests/installed/typed_use.py" .
  "$tools/mypy" --strict --python-executable "$1/bin/python" typed_use.py
  "$1/bin/pip" install "mypy==$("$tools/mypy" --version | cut -d' ' -f2)"
  printf '[mypy]\nfollow_imports = silent\nignore_errors = true\n' >stubtest.ini
  "$1/bin/python" -m mypy.stubtest --mypy-config-file stubtest.ini zgrad.backends._native
}

[ $# -gt 0 ] || set -- wheel sdist git
for form in "$@"; do
  case $form in
    wheel)
      build_sdist
      CXX=g++ builder/bin/pip wheel --no-cache-dir --no-deps --wheel-dir dist ./clone
      install_and_use wheel "${OLD_PYTHON:-$tools/python}" g++ dist/*.whl 'numpy==1.24.*'
      ;;
    sdist)
      build_sdist
      install_and_use sdist "$tools/python" "${clang:?Clang is not installed}" dist/*.tar.gz
      ;;
    git)
      install_and_use git "$tools/python" g++ "git+file://$project@$(git -C "$project" rev-parse HEAD)"
      check_types git
      ;;
    *) fail "Usage: run.sh [wheel] [sdist] [git]" ;;
  esac
done
