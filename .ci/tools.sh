# shellcheck shell=bash
# Installs what the checks need. Sets $tools, a conda environment, and $cuda.

# shellcheck source=tools/setup/install.sh
source tools/setup/install.sh

tools=$cache/ci-tools
# Debian's clang-tidy cannot parse CUDA 13.
locked conda_install "$tools" clang=22 clang-tools=22 buildifier=8 ruff=0.16 mypy=2 shellcheck=0.11 \
  safetensors numpy || die "the checks need micromamba, mamba or conda"

nvcc=$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)
cuda=${CUDA_PATH:-${CUDA_HOME:-$(dirname "$(dirname "$(readlink -f "$nvcc")")")}}
[[ -x $cuda/bin/nvcc ]] || die "the checks need a CUDA toolkit; set CUDA_PATH"

need_packages() { dpkg --status "$@" >/dev/null 2>&1 || apt_install "$@"; }

# Exports $NIBKERN_CI_DLPACK, the folder of DLPack's header. Only the first call runs Bazel.
find_dlpack_folder() {
  [[ -z ${NIBKERN_CI_DLPACK:-} ]] || return 0
  ./bazelw build --config=ci @nibkern_dlpack//:library
  NIBKERN_CI_DLPACK=$(./bazelw info --config=ci output_base)/external/nibkern_dlpack/include
  export NIBKERN_CI_DLPACK
}

files() { git ls-files -z --cached --others --exclude-standard "$@"; }

# Sets $scratch to a temporary folder in which <nibkern.h> and <nibkern/...> resolve.
make_include_folder() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  ln -s "$PWD/cpp" "$scratch/nibkern"
  ln -s "$PWD/cpp/nibkern.h" "$scratch/nibkern.h"
  mkdir -p "$scratch/cpp/kernels"
  sed -nf cpp/kernels/list_ops.sed cpp/kernels/ops.h >"$scratch/cpp/kernels/op_list.inc"
}

# Sets $scratch to a temporary folder, and $prefix to the unpacked nibkern.tar.gz inside it.
unpack_package() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  ./bazelw build --config=ci //:dist
  tar --extract --file bazel-bin/nibkern.tar.gz --directory "$scratch"
  prefix=$scratch/nibkern
}
