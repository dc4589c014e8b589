// A kernel for sm_90a runs where the build and the card allow it, and is passed over elsewhere.
#include "tests/kernels/common/device/product.h"
#include "tests/support/harness.h"
#include "tests/support/oracle.h"

TestSuite(dispatch, .init = test_require_backend);

static nbk_tensor random_matrix(int64_t rows, uint64_t seed) {
  nbk_tensor matrix;
  REQUIRE_OK(
      nbk_tensor_create(&matrix, NBK_BF16, nbk_pinned(), 2, (int64_t[]){rows, PRODUCT_K}, NULL));
  const nbk_fill_options options = {.struct_size = sizeof options, .seed = seed};
  REQUIRE_OK(nbk_fill_normal(NULL, &matrix.view, 0, 1, &options));
  return matrix;
}

typedef struct result {
  float out[PRODUCT_M * PRODUCT_N];
  int32_t architecture;
} result;

static result multiply(const nbk_tensor *a, const nbk_tensor *b, bool allows_wgmma) {
  nbk_tensor memory;
  REQUIRE_OK(
      nbk_tensor_create(&memory, NBK_U8, nbk_pinned(), 1, (int64_t[]){sizeof(result)}, NULL));
  result *written = memset(memory.view.data, 0xFF, sizeof(result));
  const product_plan plan = {written->out, a->view.data, b->view.data, &written->architecture,
                             allows_wgmma};
  const nbk_launch_context context = {.queue = {"product", NULL, test_device().index},
                                      .on_gpu = true};
  REQUIRE_OK(product_cuda_load(context.queue));
  REQUIRE_OK(product_cuda(&plan, &context));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  const result copy = *written;
  nbk_tensor_destroy(&memory);
  return copy;
}

Test(dispatch, takes_the_best_variant_that_can_run_and_all_give_the_same_bits) {
  nbk_tensor a = random_matrix(PRODUCT_M, 1);
  nbk_tensor b = random_matrix(PRODUCT_N, 2);
  const result best = multiply(&a, &b, true);
  const result portable = multiply(&a, &b, false);
  cr_log_info("the best variant is for architecture %d", best.architecture);
  cr_expect_eq(best.architecture, test_runs_sm90a() ? 90 : 0);
  cr_expect_eq(portable.architecture, 0);
  for (int64_t i = 0; i < COUNT_OF(best.out); ++i) {
    double sum = 0;
    double magnitude = 0;
    for (int64_t k = 0; k < PRODUCT_K; ++k) {
      const double term =
          oracle_double(NBK_BF16, test_get(&a.view, i / PRODUCT_N * PRODUCT_K + k)) *
          oracle_double(NBK_BF16, test_get(&b.view, i % PRODUCT_N * PRODUCT_K + k));
      sum += term;
      magnitude += fabs(term);
    }
    REQUIRE(fabs(best.out[i] - sum) <= magnitude * 0x1p-20, "element %d is %g, not %g", (int)i,
            best.out[i], sum);
    REQUIRE(nbk_f32_bits(best.out[i]) == nbk_f32_bits(portable.out[i]), "element %d differs",
            (int)i);
  }
  nbk_tensor_destroy(&a);
  nbk_tensor_destroy(&b);
}
