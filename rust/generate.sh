#!/usr/bin/env bash
# generate.sh [FILE]: writes the raw declarations, by default to src/sys/generated.rs.
# It needs rustfmt, and installs Debian's bindgen if there is none.
set -euo pipefail
output=$(realpath "${1:-$(dirname "$0")/src/sys/generated.rs}")
cd "$(dirname "$0")/.."
# shellcheck source=tools/setup/install.sh
source tools/setup/install.sh
have bindgen || apt_install bindgen

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
ln -s "$PWD/cpp" "$scratch/nibkern"
printf '#include <nibkern/%s.h>\n' tensor/exported_helpers nibkern io/{model,safetensors} comm/comm \
  >"$scratch/all.h"
exported=$(grep -rhoP --include='*.h' '^NBK_API [^(]*\b\Knbk_\w+(?=\()' cpp | paste -sd'|')

bindgen "$scratch/all.h" --allowlist-function "$exported" --allowlist-var 'NBK_.*[^_]' \
  --generate-inline-functions --no-layout-tests --no-doc-comments --ctypes-prefix ::std::ffi \
  --rustfmt-configuration-file "$PWD/rust/rustfmt.toml" -- -std=c11 -I"$scratch" |
  awk -f rust/tidy.awk | rustfmt --config-path rust >"$scratch/generated.rs"
cp "$scratch/generated.rs" "$output"
