// A batch is the blocks on the diagonal of the product of all of x and all of the weight, bit for
// bit.
#include "tests/kernels/matmul/call.h"

TestSuite(matmul_batch, .init = test_require_backend);
TestSuite(matmul_batch_sweep, .init = test_require_backend);

// Entry i starts at row i * rows and column i * step of a matrix.
static nbk_view entries_of(const nbk_view *matrix, int64_t batch, int64_t columns, int64_t step) {
  const int64_t rows = matrix->shape[0] / batch;
  nbk_view view = *matrix;
  view.rank = 3;
  memcpy(view.shape, (int64_t[]){batch, rows, columns}, 3 * sizeof *view.shape);
  memcpy(view.strides,
         (int64_t[]){rows * matrix->strides[0] + step * matrix->strides[1], matrix->strides[0],
                     matrix->strides[1]},
         3 * sizeof *view.strides);
  return view;
}

// The case has one entry's M and N.
static void check_batch(int64_t batch, matmul_case which) {
  const int64_t m = which.m;
  const int64_t n = which.n;
  which.m *= batch;
  which.n *= batch;
  matmul_call whole;
  matmul_call_init(&whole, which);
  test_directly(&whole.call, which.seed);

  // Tokens first, as attention's heads lie.
  test_tensor out = test_tensor_create(
      whole.which.out,
      (test_layout){3, {batch, m, n}, {n, batch * n, 1}, which.out_at == SHIFTED, 0});
  surround(&out, 0);
  test_tensor_upload(&out);
  const nbk_view x = entries_of(&whole.x.view, batch, which.k, 0);
  nbk_matmul_options options = whole.options;
  nbk_view residual;
  if (options.residual) {
    residual = entries_of(options.residual, batch, n, n);
    options.residual = &residual;
  }
  const nbk_exec exec = matmul_exec(&whole, NULL);
  REQUIRE(nbk_matmul(&exec, &out.view, &x, &whole.weights[0].weight, &options) == NBK_OK, "%s: %s",
          whole.call.label, nbk_last_error());
  const nbk_view wanted = entries_of(&whole.out.expected, batch, n, n);
  for (int64_t i = 0; i < nbk_view_count(&wanted); ++i)
    test_set(&out.expected, i, test_get(&wanted, i));
  test_tensor_verify(&out, whole.call.label);
  test_tensor_destroy(&out);
  matmul_call_destroy(&whole);
}

Test(matmul_batch, small_calls) {
  check_batch(3, (matmul_case){"plain", 5, 48, 128, .out = NBK_BF16});
  check_batch(2, (matmul_case){"i4 g128", 20, 32, 272, UP | BIAS | RESIDUAL, .seed = 1});
  check_batch(3, (matmul_case){"u4 act-order", 2, 16, 300, NORM, .seed = 2});
}

Test(matmul_batch_sweep, schemes_steps_and_placements) {
  const char *const schemes[] = {"plain", "plain packed",   "e4m3 blocks", "i8 row", "u4 g32 zeros",
                                 "nvfp4", "i8 g16 offsets", "i4 g24",      "f32"};
  const int64_t shapes[][4] = {
      {16, 1, 512, 128}, {16, 3, 128, 512}, {5, 70, 144, 208}, {1, 9, 21, 77}, {2, 130, 16, 1104}};
  const unsigned steps[] = {0, BIAS | RESIDUAL, EVERY_STEP, UP | CONSTANT};
  for (int i = 0; i < COUNT_OF(schemes) * COUNT_OF(shapes) * 2; ++i) {
    const int64_t *shape = shapes[i % COUNT_OF(shapes)];
    const bool is_dense = i < COUNT_OF(schemes) * COUNT_OF(shapes);
    check_batch(
        shape[0],
        (matmul_case){schemes[i % COUNT_OF(schemes)], shape[1], shape[2], shape[3],
                      steps[i % COUNT_OF(steps)] | IN_PLACE, i / 4 % 4, i % 2 ? NBK_F16 : NBK_BF16,
                      i % 3 ? NBK_BF16 : NBK_F32, .x_at = is_dense ? DENSE : i % PLACEMENTS,
                      .out_at = is_dense ? DENSE : SHIFTED,
                      .rest_at = is_dense ? DENSE : i / 2 % PLACEMENTS, .seed = (uint64_t)i});
  }
}

Test(matmul_batch, wrong_shapes_are_refused_and_an_empty_batch_succeeds) {
  matmul_call call;
  matmul_call_init(&call, (matmul_case){"plain", 4, 48, .k = 64});
  const nbk_weight *weight = &call.weights[0].weight;
  nbk_view x = entries_of(&call.x.view, 2, 64, 0);
  nbk_view out = entries_of(&call.out.view, 2, 48, 0);
  EXPECT_REFUSAL(nbk_matmul(NULL, &out, &x, weight, NULL), NBK_INVALID,
                 "to use one matrix for all of x, reshape it");
  out.shape[2] = 24;
  EXPECT_REFUSAL(nbk_matmul(NULL, &out, &x, weight, NULL), NBK_UNSUPPORTED,
                 "has 24 rows, which must be a multiple of 16");
  x.shape[0] = out.shape[0] = 0;
  cr_expect_eq(nbk_matmul(NULL, &out, &x, weight, NULL), NBK_OK);
  matmul_call_destroy(&call);
}
