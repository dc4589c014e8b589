// Sizes past 32 bits and past a grid's short dimensions. Runs of elements spread over the output,
// and those around each 2^31, are held to the oracle.
#include <inttypes.h>

#include "tests/kernels/convert/fill/call.h"

TestSuite(large_fill, .init = test_require_backend);

enum { RUN = 2048, SPREAD_RUNS = 61 };

typedef struct large_case {
  fill_recipe recipe;
  int64_t shape[2];  // The output is contiguous.
  int64_t index_strides[2];
} large_case;

static void check_run(const large_case *test, const nbk_view *flat, uint64_t seed, int64_t first) {
  nbk_view run;
  first = nbk_min(first, flat->shape[0] - RUN) / 8 * 8;
  REQUIRE_OK(nbk_view_slice(&run, flat, 0, first, nbk_min(RUN + 8, flat->shape[0] - first), 1));
  nbk_tensor got = copy_to_host(&run);
  for (int64_t i = first; i < first + run.shape[0]; ++i) {
    const int64_t index =
        i / test->shape[1] * test->index_strides[0] + i % test->shape[1] * test->index_strides[1];
    REQUIRE(test_get(&got.view, i - first) == oracle_fill(&test->recipe, seed, 0, index),
            "%s: element %" PRId64 " is wrong", nbk_dtype_name(flat->dtype), i);
  }
  nbk_tensor_destroy(&got);
}

static void check(large_case test) {
  // Each case has its own seed, so what an earlier one left in that memory cannot pass.
  static uint64_t seed;
  const nbk_fill_options options = {sizeof options, .seed = ++seed,
                                    .index_strides = test.index_strides};
  const int64_t count = test.shape[0] * test.shape[1];
  nbk_tensor out;
  nbk_view flat;
  REQUIRE_OK(nbk_tensor_create(&out, test.recipe.dtype, test_device(), 2, test.shape, NULL));
  REQUIRE_OK(nbk_view_reshape(&flat, &out.view, 1, &count));
  REQUIRE_OK(run_recipe(&test.recipe, NULL, &out.view, &options));
  for (int i = 0; i <= SPREAD_RUNS; ++i) check_run(&test, &flat, seed, count * i / SPREAD_RUNS);
  for (int64_t edge = INT64_C(1) << 31; edge < count; edge += INT64_C(1) << 31) {
    check_run(&test, &flat, seed, edge - RUN / 2);
  }
  nbk_tensor_destroy(&out);
}

Test(large_fill, more_rows_than_a_grid_has) {
  check((large_case){usual_recipe(NORMAL, NBK_BF16), {65537, 128}, {161, 1}});
  check((large_case){usual_recipe(UNIFORM, NBK_F4_E2M1), {65537, 128}, {160, 1}});
}

Test(large_fill, around_two_to_the_31) {
  if (!test_on_gpu()) {
    check((large_case){usual_recipe(CONSTANT, NBK_I4), {32769, 65536}, {65536, 1}});
    return;
  }
  for (int64_t rows = 32767; rows <= 32769; ++rows) {
    check((large_case){usual_recipe(UNIFORM, NBK_F16), {rows, 65536}, {65536, 1}});
  }
}

Test(large_fill, each_kernel_family_past_32_bits) {
  // Two rows, far apart in the stream.
  check((large_case){usual_recipe(BITS, NBK_U8), {2, 9999}, {(INT64_C(1) << 40) + 5, 1}});
  if (!test_on_gpu()) return;
  check((large_case){usual_recipe(UNIFORM, NBK_I8), {65537, 65536}, {65536, 1}});
  check((large_case){usual_recipe(NORMAL, NBK_F8_E4M3), {65537, 65536}, {65539, 1}});
  check((large_case){usual_recipe(BITS, NBK_U8), {65537, 65536}, {1, 65537}});
  // More threads than 32 bits can count, one for each row.
  check((large_case){usual_recipe(BITS, NBK_U4), {(INT64_C(1) << 32) + 4, 2}, {3, 1}});
}
