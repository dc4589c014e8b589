#include "tests/support/backend.h"

#include <criterion/criterion.h>
#include <stdlib.h>

static bool is_missing(void) {
  int32_t gpus;
  return test_on_gpu() && nbk_cuda_count(&gpus) != NBK_OK;
}

bool test_may_skip(void) { return !getenv("NBK_TEST_REQUIRE_GPU") && is_missing(); }

void test_require_backend(void) {
  if (test_may_skip()) cr_skip_test("%s", nbk_last_error());
  if (is_missing()) cr_assert_fail("a GPU is required: %s", nbk_last_error());
}
