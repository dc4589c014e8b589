// Every checkpoint that can be imported can be multiplied.
#include "tests/support/backend.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/tools/program.h"

#define CHECK_MATMUL "\"$ROOT/tests/models/check_matmul\" --device $DEVICE "

static void set_up(void) {
  test_require_backend();
  test_enter_scratch_folder();
}

TestSuite(model_matmul, .init = set_up, .fini = test_remove_scratch_folder);

Test(model_matmul, every_checkpoint) {
  expect_shell(CHECK_MATMUL "\"$ROOT\"/tests/checkpoints/*/", 0, "All within");
}

Test(model_matmul, gguf) {
  expect_shell(CHECK_MATMUL "\"$ROOT/tests/golden/tiny.gguf\"", 0, "Q6_K");
}

Test(model_matmul, checking_nothing_is_a_failure) {
  expect_shell(CHECK_MATMUL, 2, "Usage");
  expect_shell(CHECK_MATMUL "\"$ROOT/tests/golden/float16.safetensors\"", 1, "has no matrix");
}
