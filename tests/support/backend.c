#include "tests/support/backend.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

static bool is_missing(void) {
  int32_t gpus;
  return test_on_gpu() && nbk_cuda_count(&gpus) != NBK_OK;
}

bool test_may_skip(void) { return !getenv("NBK_TEST_REQUIRE_GPU") && is_missing(); }

bool test_runs_sm90a(void) {
  if (!test_on_gpu()) return false;
  nbk_cuda_info gpu = {.struct_size = sizeof gpu};
  if (nbk_cuda_describe(&gpu, test_device().index) != NBK_OK)
    cr_assert_fail("%s", nbk_last_error());
  const char *forces_ptx = getenv("CUDA_FORCE_PTX_JIT");
  return gpu.architecture == 90 && strstr(nbk_cuda_architectures(), "sm_90") &&
         !(forces_ptx && *forces_ptx == '1');
}

void test_require_backend(void) {
  if (test_may_skip()) cr_skip_test("%s", nbk_last_error());
  if (is_missing()) cr_assert_fail("a GPU is required: %s", nbk_last_error());
}
