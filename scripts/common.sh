# shellcheck shell=bash
# The set-up that the scripts share. Each step does nothing if it is done.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

python=$PWD/build/venv/bin/python

install_system_packages() {
  local missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    echo "No dpkg here, so assuming that this system has the like of: $*" >&2
    return
  fi
  for package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes --no-install-recommends "${missing[@]}" || {
    echo "Debian 12 has all of these. Elsewhere LLVM 22 comes from https://apt.llvm.org." >&2
    return 1
  }
}

install_python_packages() {
  [[ -x $python ]] || python3 -m venv build/venv
  "$python" -m pip install --quiet --disable-pip-version-check "$@"
}

has_working_nvcc() {
  [[ $(nvcc --version) =~ release\ 1[3-9] ]] && nvcc -x cu -E /dev/null
} &>/dev/null

# With a GPU and no toolkit, or with one too old for this project or for GCC 16,
# NVIDIA's wheels bring nvcc.
provide_cuda() {
  local toolkit=$PWD/build/cuda/nvidia/cu13
  PATH=$PATH:/usr/local/cuda/bin
  if [[ -v CUDACXX ]] || has_working_nvcc ||
    ! { command -v nvcc || nvidia-smi -L; } &>/dev/null; then
    return
  fi
  if [[ ! -e $toolkit/lib64 ]]; then
    install_python_packages --target build/cuda \
      nvidia-{cuda-{cccl,crt,nvcc,runtime},nvvm}'==13.*'
    ln -sf libcudart.so.13 "$toolkit/lib/libcudart.so"
    ln -s lib "$toolkit/lib64"
  fi
  export CUDACXX=$toolkit/bin/nvcc
}

# Takes further options for CMake, where a later -B names another folder.
configure() {
  install_system_packages g++ git libdlpack-dev libeigen3-dev \
    libgmock-dev libgtest-dev libmlir-22-dev lld-22 llvm-22-dev llvm-22-tools \
    mlir-22-tools ninja-build nlohmann-json3-dev python3-dev python3-venv \
    zlib1g-dev
  install_python_packages -r examples/requirements.txt
  provide_cuda
  cmake -G Ninja -B build --log-level=NOTICE -DPython_EXECUTABLE="$python" "$@"
}
