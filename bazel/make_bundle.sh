#!/usr/bin/env bash
# make_bundle.sh ARCHIVE RUNNER FILE...: packs files under their workspace paths, with the shared
# libraries that a GPU host may lack.
set -euo pipefail

archive=$1 runner=$2
shift 2
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
bundle=$staging/nibkern-gpu

install -D "$runner" "$bundle/run"
mkdir "$bundle/lib"
for file in "$@"; do
  copy=$bundle/${file#bazel-out/*/bin/}
  install -D "$file" "$copy"
  [[ $file == bazel-out/* ]] || continue
  # The C and C++ runtimes and NCCL stay behind: they must match the host's loader and driver.
  ldd "$file" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|anl|nccl|gcc_s|stdc\+\+)\./ { print $3 }' |
    xargs -r cp --dereference --update --target-directory "$bundle/lib"
done
tar --create --gzip --file "$archive" --directory "$staging" nibkern-gpu
