#!/usr/bin/env bash
# Runs a program of the GPU bundle with the libraries that came with it.
#
#   ./run test [OPTION...]     the GPU tests, with Criterion's options; no GPU is a failure
#   ./run sanitize [TOOL...]   the small ones under compute-sanitizer (default: all four tools)
#   ./run test-python ...      the Python package's tests, with pytest's options
#   ./run nibkern ...          the tool
#   ./run bench ...            the benchmark
#   ./run llama ...            the example engine
#   ./run check-matmul ...     nbk_matmul on a checkpoint's weights
#   ./run check-attention ...  nbk_attention on a model's Q, K and V
#   ./run test-comm ...        the multi-GPU tests; this and the next two need the host's NCCL
#   ./run bench-comm [RANKS]   the multi-GPU benchmark
#   ./run scatter-layer ...    the example that scatters a checkpoint's layer
set -euo pipefail

bundle=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
export LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export NBK_TEST_REQUIRE_GPU=1

absolute() { if [[ $1 == /* || $1 == - ]]; then echo "$1"; else echo "$PWD/$1"; fi; }

# run_tests PROGRAM OPTION...: the tests find their data and programs from the bundle's folder, so
# the paths that the user gave for their output are made absolute first.
run_tests() {
  local options=() option name previous=
  for option in "${@:2}"; do
    case $previous$option in
      -O*:* | --output*:*) option=${option%%:*}:$(absolute "${option#*:}") ;;
      --xml=?* | --json=?* | --tap=?*) option=${option%%=*}=$(absolute "${option#*=}") ;;
    esac
    options+=("$option")
    previous=
    if [[ $option == -O || $option == --output ]]; then previous=$option; fi
  done
  for name in XML_OUTPUT_FILE TEST_TMPDIR TMPDIR; do
    if [[ -n ${!name:-} ]]; then export "$name=$(absolute "${!name}")"; fi
  done
  cd "$bundle"
  exec "$1" "${options[@]}"
}

command=${1:-}
shift || true
case $command in
  test) run_tests tests/gpu_test "$@" ;;
  sanitize) NBK_SANITIZE_TOOLS=$* run_tests tests/sanitize.sh tests/gpu_test ;;
  test-python)
    exec "$bundle/tests/python/run.sh" "$bundle/dist/libnibkern.so.1" -m "not headers" "$@"
    ;;
  nibkern) exec "$bundle/tools/nibkern" "$@" ;;
  bench) exec "$bundle/bench/bench" "$@" ;;
  llama) exec "$bundle/examples/llama/llama" "$@" ;;
  check-attention) exec "$bundle/tests/models/check_attention" "$@" ;;
  check-matmul) exec "$bundle/tests/models/check_matmul" "$@" ;;
  test-comm) run_tests tests/comm/nccl_test "$@" ;;
  bench-comm) exec "$bundle/bench/comm" "$@" ;;
  scatter-layer) exec "$bundle/examples/scatter_layer" "$@" ;;
  *)
    sed -n '2,14s/^# \?//p' "$0" >&2
    exit 2
    ;;
esac
