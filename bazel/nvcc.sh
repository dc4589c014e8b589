#!/usr/bin/env bash
# nvcc.sh HEADERS UNUSED ALLOWANCES NVCC OPTION...: compiles one file.
#
# UNUSED gets the lines of HEADERS that the source does not include, so that Bazel does not compile it
# again when those change. Unless ALLOWANCES is empty, a kernel that spills on sm_90 is an error.
set -euo pipefail
headers=$1 unused=$2 allowances=$3

status=0
"${@:4}" -MD -MF "$unused.d" ${allowances:+-Xptxas=--verbose} 2>"$unused.log" || status=$?
c++filt <"$unused.log" | awk -v allowances="$allowances" -f "${0%.sh}_report.awk" >&2 || status=$?
((status == 0)) || exit "$status"

# By file name alone, since one header has several paths, and to miss one would leave stale code.
awk -F/ 'NR == FNR { sub(/ *\\$/, ""); used[$NF]; next } !($NF in used)' "$unused.d" "$headers" >"$unused"
rm "$unused.d" "$unused.log"
