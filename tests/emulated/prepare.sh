#!/usr/bin/env bash
# Usage: prepare.sh s390x|arm64
#
# Leaves, under build/emulated/<architecture>: a Debian root with Python, a qemu, and zgrad
# cross-compiled for them. Needs a Debian host, and root if a cross compiler must be installed.
set -euo pipefail
architecture=$1
cpu=${architecture/arm64/aarch64}
triple=$cpu-linux-gnu
project=$(cd "$(dirname "$0")/../.." && pwd)
home=$project/build/emulated/$architecture
root=$home/root
export PATH=$project/.venv/bin:$PATH

# Debian 12 has Python 3.11 and NumPy 1.24, the oldest that zgrad supports. Its qemu hides VXE2.
guest_release=bookworm
qemu_release=trixie
debian_packages=(libstdc++6 libpython3-dev python3-{numpy,cffi,tqdm,pygal,pytest,hypothesis,jinja2,yaml})
wheels=(ebcdic gguf protobuf 'tokenizers<1')  # which Debian lacks
whole_wheels=(pydantic)  # with their dependencies
root_ready=$home/root-ready-$(echo "${debian_packages[*]} ${wheels[*]} ${whole_wheels[*]}" | cksum | cut -d' ' -f1)

mkdir -p "$home"
(
  flock 9  # both architectures may be prepared at once, and apt serves one caller
  if [ ! -e "$home/host-ready" ]; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends "g++-$triple" llvm-19 >/dev/null
    touch "$home/host-ready"
  fi
) 9>"$home/../apt.lock"

# Usage: foreign_apt RELEASE ARCHITECTURE ARGUMENTS...
# Runs apt-get against the host's mirror, with a private state that leaves the host's alone.
foreign_apt() {
  local release=$1 target=$2 state=$home/apt-$1 mirror
  shift 2
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Created-By: Packages' |
    awk '/\/debian\/?$/ && !seen++')
  mkdir -p "$state"/{lists/partial,cache/archives/partial,none}
  touch "$state/status"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main" \
    >"$state/sources.list"
  cat >"$state/apt.conf" <<CONF
APT { Architecture "$target"; Install-Recommends "false"; Sandbox::User "$(id -un)"; };
Dir::Cache "$state/cache";
Dir::State { Lists "$state/lists"; status "$state/status"; extended_states "$state/extended"; };
Dir::Etc { SourceList "$state/sources.list"; SourceParts "$state/none"; };
CONF
  apt-get -qq -y -c "$state/apt.conf" -o "APT::Architectures=$target" "$@"
}

if [ ! -e "$root_ready" ]; then
  foreign_apt $guest_release "$architecture" update
  foreign_apt $guest_release "$architecture" install --download-only "${debian_packages[@]}"
  for folder in bin sbin lib; do
    mkdir -p "$root/usr/$folder"
    ln -sfn "usr/$folder" "$root/$folder"
  done
  for package in "$home/apt-$guest_release"/cache/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
  done
  # No package's scripts have run, so choose the BLAS by hand, and keep links inside the root.
  ln -sfn blas/libblas.so.3 "$root/usr/lib/$triple/libblas.so.3"
  ln -sfn lapack/liblapack.so.3 "$root/usr/lib/$triple/liblapack.so.3"
  find "$root" -type l -lname '/*' -print0 | while IFS= read -rd '' link; do
    ln -sfnr "$root$(readlink "$link")" "$link"
  done
  install=(python -m pip install --quiet --upgrade --only-binary=:all: --python-version 3.11
    --platform "manylinux2014_$cpu" --target "$root/usr/lib/python3/dist-packages")
  "${install[@]}" --no-deps "${wheels[@]}"
  "${install[@]}" "${whole_wheels[@]}"
  # Byte code is portable, and the emulator would take minutes to make it.
  python -m compileall -qq "$root/usr/lib/python3.11" "$root/usr/lib/python3" || true

  host=$(dpkg --print-architecture)
  foreign_apt $qemu_release "$host" update
  (cd "$home" && foreign_apt $qemu_release "$host" download qemu-user)
  dpkg-deb --fsys-tarfile "$home"/qemu-user_*.deb | tar -xO "./usr/bin/qemu-$cpu" >"$home/qemu"
  chmod +x "$home/qemu"
  touch "$root_ready"
fi

cmake -S "$project" -B "$home/native" -G Ninja --log-level=ERROR -DCMAKE_BUILD_TYPE=Release \
  -DZGRAD_WERROR="${WERROR:-OFF}" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR="$cpu" \
  -DCMAKE_CXX_COMPILER="$triple-g++" -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" \
  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DPython_INCLUDE_DIR="$root/usr/include/python3.11" \
  -DPYBIND11_USE_CROSSCOMPILING=ON -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" >/dev/null
cmake --build "$home/native" -- --quiet

rm -rf "$home/site"
mkdir "$home/site"
cp -r "$project/src/zgrad" "$home/site"
cmake --install "$home/native" --prefix "$home/site" >/dev/null
python -m compileall -qq "$home/site"
