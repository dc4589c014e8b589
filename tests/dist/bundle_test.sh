#!/usr/bin/env bash
# bundle_test.sh RUNNER: starts the GPU bundle's runner from another folder, over mock programs that
# print their folder and arguments.
set -euo pipefail

scratch=$(readlink -f "$TEST_TMPDIR")
bundle="$scratch/the bundle" away="$scratch/another folder"
install -D "$1" "$bundle/run"
mkdir "$away"
cat >"$scratch/mock" <<'MOCK'
#!/usr/bin/env bash
IFS='|'
echo "$(pwd -P)|$*${XML_OUTPUT_FILE:+|$XML_OUTPUT_FILE}"
MOCK
for program in tests/{gpu_test,sanitize.sh,comm/nccl_test,python/run.sh} tools/nibkern \
  tests/models/check_{attention,matmul} bench/{bench,comm} examples/{llama/llama,scatter_layer}; do
  install -D "$scratch/mock" "$bundle/$program"
done
cd "$away"
unset XML_OUTPUT_FILE

# expect OUTPUT ARGUMENT...
expect() { diff <(echo "$1") <("../the bundle/run" "${@:2}"); }

for command in test test-comm; do
  expect "$bundle|--filter|a/*|--tap|--json=-|--xml=/a" "$command" --filter 'a/*' --tap --json=- --xml=/a
  expect "$bundle|--xml=$away/a b|--output=tap:$away/c:d|-Oxml:$away/e|-O|json:$away/f" \
    "$command" '--xml=a b' --output=tap:c:d -Oxml:e -O json:f
  XML_OUTPUT_FILE=a expect "$bundle||$away/a" "$command"
done
expect "$bundle|tests/gpu_test" sanitize memcheck
expect "$away|$bundle/dist/libnibkern.so.1|-m|not headers|--junitxml=a" test-python --junitxml=a
for command in nibkern bench llama check-attention check-matmul bench-comm scatter-layer; do
  expect "$away|model|--json=a" "$command" model --json=a
done
