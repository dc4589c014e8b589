#!/usr/bin/env bash
# package_test.sh ARCHIVE MODULE VERSION ARCHITECTURES CUDA_MAJOR HELPERS: checks what the
# archive's libraries export, need and weigh, and that everything names one version.
set -euo pipefail

archive=$1 module=$2 version=$3 architectures=$4 cuda_major=$5 helpers=$6
tar --extract --file "$archive" --directory "$TEST_TMPDIR"
prefix=$TEST_TMPDIR/nibkern
major=${version%%.*}

fail() {
  echo "$*" >&2
  exit 1
}

# dynamic TAG FILE
dynamic() { readelf --dynamic "$2" | sed -n "s/.*($1).*\[\(.*\)\]/\1/p"; }

globals() { nm --extern-only --defined-only "$@" | awk 'NF == 3 { print $3 }' | sort; }

# check_library NAME NEEDS HEADER...: NEEDS matches what it may need besides the C runtime.
check_library() {
  local shared=$prefix/lib/lib$1.so declared others
  declared=$(cat "${@:3}" | sed -n 's/^NBK_API [^(]*\b\(nbk_[a-z0-9_]*\)(.*/\1/p' | sort)
  diff <(echo "$declared") <(globals --dynamic "$shared") || fail "lib$1.so: wrong exports"
  diff <(echo "$declared") <(globals "$prefix/lib/lib$1.a") || fail "lib$1.a: wrong global symbols"
  [[ $(dynamic SONAME "$shared") == "lib$1.so.$major" ]] || fail "lib$1.so: wrong soname"
  others=$(dynamic NEEDED "$shared" | grep -vE "^(lib(c|m|dl|rt|pthread|gcc_s|$2)\.so|ld-linux)" || true)
  [[ -z $others ]] || fail "lib$1.so needs $others"
}

headers=$prefix/include/nibkern
mapfile -t core_headers < <(find "$headers" -name '*.h' | grep -vE '/(io/|comm/|dlpack\.h)[^/]*$')
check_library nibkern c "${core_headers[@]}" "$helpers"
check_library nibkern_io 'nibkern|jansson' "$headers"/io/*.h
check_library nibkern_dlpack nibkern "$headers/tensor/dlpack.h"
[[ ! -d $headers/comm ]] || check_library nibkern_comm 'nibkern|nccl' "$headers"/comm/*.h

in_header=$(sed -n 's/^#define NBK_VERSION_[A-Z]* //p' "$headers/tensor/version.h" | paste -sd.)
[[ $in_header == "$version" ]] || fail "version.h has $in_header, and version.bzl $version"
grep -qx "    version = \"$version\"," "$module" || fail "MODULE.bazel's version is not $version"
[[ $("$prefix/bin/nibkern" info) == "nibkern $version"$'\n'* ]] || fail "the tool's is not $version"

bytes=$(stat --dereference --format=%s "$prefix/lib/libnibkern.so")
echo "libnibkern.so has $bytes bytes for $architectures"
# The limit is for the default architectures or CI's part of them, compressed as CUDA 13 allows.
if [[ $architectures =~ ^(sm_80,)?sm_90,compute_90$ && $cuda_major -ge 13 ]]; then
  ((bytes <= 16000000)) || fail "that is over 16 MB"
fi
