// f32 weights, as routers have.
#include "tests/kernels/matmul/call.h"

TestSuite(matmul_f32, .init = test_require_backend);
TestSuite(matmul_f32_sweep, .init = test_require_backend);

Test(matmul_f32, small_calls) {
  check_matmul((matmul_case){"f32", 1, 8, .k = 2048}, test_directly);
  check_matmul((matmul_case){"f32", 11, 7, 1031, EVERY_STEP, NBK_ACTIVATION_SILU, .x = NBK_F16},
               test_directly);
}

Test(matmul_f32_sweep, steps_and_placements_give_a_row_the_same_bits) {
  const int64_t shapes[][3] = {{20, 128, 2048}, {9, 30, 7168}, {33, 1, 1}, {8, 61, 333}, {4, 5, 0}};
  const unsigned steps[] = {0, BIAS, RESIDUAL | NORM, EVERY_STEP};
  for (int i = 0; i < 40; ++i) {
    const int64_t *shape = shapes[i % COUNT_OF(shapes)];
    matmul_call call;
    matmul_call_init(
        &call,
        (matmul_case){"f32", shape[0], shape[1], shape[2], steps[i % COUNT_OF(steps)], i / 3 % 4,
                      i % 2 ? NBK_F16 : NBK_BF16, i % 3 ? NBK_F32 : NBK_BF16, i / 2 % PLACEMENTS,
                      i % PLACEMENTS, i / 3 % PLACEMENTS, i / 5 % PLACEMENTS, .seed = (uint64_t)i});
    (i % 8 ? test_directly : test_every_way)(&call.call, 1);
    expect_same_in_batch(&call, 3, 1, 1);
    expect_same_in_batch(&call, 1, shape[0] - 1, 1);
    matmul_call_destroy(&call);
  }
}
