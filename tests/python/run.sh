#!/usr/bin/env bash
# run.sh LIBRARY [OPTION...]: makes a wheel of a built libnibkern.so.1 and the libnibkern_io.so.1
# beside it, and runs pytest on it with those options.
# $NBK_TEST_TOOL is the nibkern program, by default ../tools/nibkern from the library's folder.
# $PYTHON, or python3, needs pip, pytest, NumPy, PyTorch, transformers and JAX, and
# on a GPU CuPy and accelerate. With NBK_TEST_REQUIRE_GPU=1, a test that would skip fails.
set -euo pipefail

root=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../..
library=$(readlink -e "${1:?name a libnibkern.so.1}")
shift
export NBK_TEST_TOOL=${NBK_TEST_TOOL:-${library%/*/*}/tools/nibkern}
python=${PYTHON:-python3}
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT

"$python" -m pip install --quiet --no-index --no-build-isolation --root-user-action=ignore \
  --disable-pip-version-check --target "$site" --config-settings "library=$library" "$root"
PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH} "$python" -m pytest -p no:cacheprovider \
  "$root/tests/python" "$@"
