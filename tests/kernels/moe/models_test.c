// Layers of the sizes that models have, with fewer experts. A case
// begins with its scheme, then T, k, the routed experts, K, W and N.
#include "tests/kernels/moe/call.h"

TestSuite(large_moe, .init = test_require_backend);

static void check_layer(moe_case which) {
  const int64_t tokens[] = {1, 24, 700};
  if (!test_on_gpu()) cr_skip_test("too slow on the CPU");
  for (int i = 0; i < COUNT_OF(tokens); ++i) {
    which.tokens = tokens[i];
    check_moe(which, test_directly);
  }
}

Test(large_moe, gpt_oss) {
  check_layer((moe_case){"mxfp4", 0, 2, 3, 2880, 2880, 2880, BIASES | NORM | RESIDUAL,
                         NBK_ACTIVATION_SWIGLU_OAI, .gating = INTERLEAVED});
}

Test(large_moe, qwen3) {
  check_layer((moe_case){"u4 g128 zeros", 0, 8, 12, 2048, 768, 2048, NORM | OVER_RESIDUAL,
                         NBK_ACTIVATION_SILU, APART, .x = NBK_F16});
}

Test(large_moe, gemma) {
  check_layer(
      (moe_case){"plain", 0, 4, 6, 2816, 704, 2816, 0, NBK_ACTIVATION_GELU_TANH, .out = NBK_BF16});
}

Test(large_moe, deepseek) {
  check_layer(
      (moe_case){"e4m3 blocks", 0, 3, 4, 2048, 1408, 2048, 0, NBK_ACTIVATION_SILU, .shared = 2});
}

Test(large_moe, sizes_that_no_group_divides) {
  check_moe((moe_case){"e4m3 blocks", 3, 1, 2, 2880, 704, 2880, BIASES,
                       .activation = NBK_ACTIVATION_SILU},
            test_directly);
}

// The last chunk of a GPU's call has too few tokens for wgmma, or just enough.
Test(large_moe, several_chunks) {
  const int64_t chunk = test_on_gpu() ? 65536 : 2048;
  // clang-format off
  const moe_case cases[] = {
      {"i4 g32", chunk / 8, 8, 32, 64, 32, 40, .flags = 0},
      {"mxfp4", chunk / 8 + 1, 8, 32, 64, 32, .flags = OVER_X | OVER_RESIDUAL},
      {"plain", 2 * (chunk / 7) + 300, 6, 32, 40, 24, 40, EVERY_STEP, .shared = 1, .route = route_with_padding},
      {"u8 act-order", chunk + 9, 1, 4, 64, 40, 16, .route = route_to_the_last},
  };
  // clang-format on
  for (int i = 0; i < COUNT_OF(cases); ++i) check_moe(cases[i], test_directly);
}
