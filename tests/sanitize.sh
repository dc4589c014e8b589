#!/usr/bin/env bash
# sanitize.sh TESTS [OPTION...]: runs a binary's small GPU tests under compute-sanitizer, with each
# tool in $NBK_SANITIZE_TOOLS or else with all four. --config=sanitize and the bundle both use it.
set -euo pipefail

# Every suite runs, but for those whose names say that they are too slow under a sanitizer,
slow='large_*|*_@(sweep|bits|schedule|exact|overlap|golden|curand|statistics|stream|cases)/*'
# those with calls that are meant to fail,
failing='*_refusal/*|@(runtime|tensor)/*'
# and those of whole models and other programs.
programs='@(gguf|model|llama|convert|tool)?(_*)/*|*_tool/*'
small="!($slow|$failing|$programs)"

read -ra tools <<<"${NBK_SANITIZE_TOOLS:-memcheck racecheck initcheck synccheck}"
sanitizer=$(command -v compute-sanitizer || echo /usr/local/cuda/bin/compute-sanitizer)
export NBK_TEST_EXACT_BUFFERS=1 NBK_TEST_REQUIRE_GPU=1

for tool in "${tools[@]}"; do
  echo "compute-sanitizer --tool $tool"
  # Criterion forks, and reports a pass even when the sanitizer has found errors.
  "$sanitizer" --tool "$tool" --target-processes all --error-exitcode 9 "$@" --filter "$small" || {
    status=$?
    # Its XML has that pass too. Bazel replaces a missing file with one that has the failure.
    rm -f "${XML_OUTPUT_FILE:-}"
    exit "$status"
  }
done
