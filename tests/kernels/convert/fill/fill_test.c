// Every fill against the oracle, bit for bit, on shapes small enough for the sanitizers.
#include <fenv.h>
#include <float.h>

#include "cpp/kernels/convert/fill/plan.h"
#include "tests/kernels/convert/fill/call.h"
#include "tests/support/layouts.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

TestSuite(fill, .init = test_require_backend);

// SCALED is what the usual integers need, and MASKED what a usual uniform integer format does.
#define SCALED INTEGERS
#define VARIANT(method, dtype) {method, NBK_##dtype},
static const struct {
  fill_kind kind;
  nbk_dtype dtype;
} kernels[] = {NBK_FILL_VARIANTS(VARIANT){CONSTANT, NBK_BF16},
               {CONSTANT, NBK_I4},
               {BITS, NBK_U1},
               {BITS, NBK_F6_E2M3},
               {UNIFORM, NBK_I8},
               {UNIFORM, NBK_I64},
               {NORMAL, NBK_F64}};

static fill_recipe recipe_of_kernel(int i) {
  return usual_recipe(kernels[i].kind, kernels[i].dtype);
}

static void check_flat(fill_recipe recipe, int64_t count, uint64_t offset) {
  fill_call fill;
  fill_call_init(&fill, recipe, CONTIGUOUS(count), "flat");
  fill.options.offset = offset;
  test_directly(&fill.call, 1);
  fill_call_destroy(&fill);
}

Test(fill, every_kind_in_every_format) {
  for (nbk_dtype dtype = 1; dtype < NBK_DTYPE_END; ++dtype) {
    for (fill_kind kind = 0; kind < FILL_KINDS; ++kind) {
      check_flat(usual_recipe(kind, dtype), 1031, 0);
    }
  }
}

Test(fill, every_kernel_on_every_layout) {
  for (int i = 0; i < COUNT_OF(kernels); ++i) {
    for (const test_layouts *layouts = test_layout_battery; layouts->name; ++layouts) {
      if (layouts->needs_whole_bytes && oracle_bits(kernels[i].dtype) < 8) continue;
      fill_call fill;
      fill_call_init(&fill, recipe_of_kernel(i), layouts->out, layouts->name);
      test_directly(&fill.call, 2);
      fill_call_destroy(&fill);
    }
  }
}

Test(fill, every_kernel_at_every_alignment_and_place_in_a_block) {
  for (int i = 0; i < COUNT_OF(kernels); ++i) {
    for (int shift = 0; shift < 16; ++shift) {
      test_layout layout = CONTIGUOUS(300);
      layout.offset = shift / 2;
      fill_call fill;
      fill_call_init(&fill, recipe_of_kernel(i), layout, "shifted");
      fill.options.offset = (uint64_t)shift / 4;
      fill.options.first_index = shift % 3;
      test_directly(&fill.call, 3);
      fill_call_destroy(&fill);
    }
  }
}

// Whole warps of whole packets take a loop of their own.
Test(fill, every_kernel_with_no_ragged_edge) {
  for (int i = 0; i < COUNT_OF(kernels); ++i) {
    check_flat(recipe_of_kernel(i), 8192, 4);
    fill_call fill;
    fill_call_init(&fill, recipe_of_kernel(i), CONTIGUOUS(19, 256), "whole rows");
    fill.options.index_strides = (const int64_t[]){1024, 1};
    test_directly(&fill.call, 3);
    fill_call_destroy(&fill);
  }
}

// Each replay finds another offset on the device, and must draw that offset's values.
Test(fill, every_kernel_every_way_with_a_device_offset) {
  for (int i = 0; i < COUNT_OF(kernels); ++i) {
    fill_call fill;
    fill_call_init(&fill, recipe_of_kernel(i), CONTIGUOUS(3, 211), "device offset");
    fill_call_add_device_offset(&fill, i % 3);
    fill.options.offset = UINT64_C(1) << 63;
    test_every_way(&fill.call, (uint64_t)i);
    fill_call_destroy(&fill);
  }
}

Test(fill, empty_outputs_launch_nothing) {
  for (fill_kind kind = 0; kind < FILL_KINDS; ++kind) {
    fill_call fill;
    fill_call_init(&fill, usual_recipe(kind, NBK_F16), CONTIGUOUS(4, 0), "empty");
    test_every_way(&fill.call, 4);
    fill_call_destroy(&fill);
  }
}

Test(fill, counters_carry_and_indices_are_wide) {
  for (int i = 0; i < COUNT_OF(kernels); ++i) {
    check_flat(recipe_of_kernel(i), 700, (UINT64_C(4) << 32) - 9);
    check_flat(recipe_of_kernel(i), 700, UINT64_MAX - 6);
    fill_call fill;
    fill_call_init(&fill, recipe_of_kernel(i), CONTIGUOUS(700), "last indices");
    fill.options.first_index = (INT64_C(1) << 55) - 700;
    test_directly(&fill.call, 5);
    fill_call_destroy(&fill);
  }
}

// Rows, columns, interleaved and reversed, each found by slicing a view of the whole.
Test(fill, shards_equal_their_part_of_the_whole) {
  static const int64_t slices[][4] = {{0, 3, 4, 1},  {1, 64, 64, 1}, {1, 33, 71, 1},
                                      {1, 1, 50, 3}, {0, 6, 3, -2},  {1, 150, 40, -1}};
  for (int i = 0; i < COUNT_OF(kernels); ++i) {
    for (int j = 0; j < COUNT_OF(slices); ++j) {
      const int64_t *slice = slices[j];
      nbk_view place;
      REQUIRE_OK(nbk_view_init(&place, slices, NBK_U8, nbk_cpu(), 2, (int64_t[]){7, 157}, NULL));
      REQUIRE_OK(nbk_view_slice(&place, &place, (int32_t)slice[0], slice[1], slice[2], slice[3]));
      fill_call fill;
      fill_call_init(&fill, recipe_of_kernel(i), contiguous(2, place.shape), "shard");
      fill.options.first_index = place.offset;
      fill.options.index_strides = place.strides;
      test_directly(&fill.call, 6);
      fill_call_destroy(&fill);
    }
  }
}

Test(fill, random_layouts_and_indices) {
  uint64_t random = 7;
  for (int i = 0; i < 400; ++i) {
    const nbk_dtype dtype = random_int(&random, 1, NBK_DTYPE_END - 1);
    const fill_kind kind = (fill_kind)random_int(&random, 0, FILL_KINDS - 1);
    const test_layouts layouts = test_random_layouts(oracle_bits(dtype), &random);
    fill_call fill;
    fill_call_init(&fill, usual_recipe(kind, dtype), layouts.out, "random");
    fill.options.seed = random_bits(&random);
    fill.options.offset = random_bits(&random);
    fill.options.first_index = random_int(&random, 1 << 24, 1 << 30);
    if (i % 2) fill.options.index_strides = i % 4 == 1 ? layouts.in.strides : layouts.out.strides;
    test_directly(&fill.call, (uint64_t)i);
    fill_call_destroy(&fill);
  }
}

Test(fill, extreme_parameters) {
  static const fill_recipe recipes[] = {
      {CONSTANT, NBK_F16, INFINITY, 0},
      {CONSTANT, NBK_F8_E4M3, NAN, 0},
      {CONSTANT, NBK_F32, -0.0, 0},
      {CONSTANT, NBK_I8, 1e9, 0},
      {UNIFORM, NBK_F32, -FLT_MAX, FLT_MAX},
      {UNIFORM, NBK_F64, -DBL_MAX, DBL_MAX},
      {UNIFORM, NBK_F32, -3e-45, 6e-45},
      {UNIFORM, NBK_F32, 1, 1 + 1e-9},
      {UNIFORM, NBK_F64, 1, 1 + 0x1p-51},
      {UNIFORM, NBK_TF32, -1.002, -1},
      {UNIFORM, NBK_F16, -65536, 65536},
      {UNIFORM, NBK_F16, -2e-7, 0},
      {UNIFORM, NBK_F16, -5e-8, 2e-7},
      {UNIFORM, NBK_F16, -2e-7, 1e-8},
      {UNIFORM, NBK_BF16, 255, 258.5},
      {UNIFORM, NBK_F8_E4M3, -480, 480},
      {UNIFORM, NBK_F8_E5M2FNUZ, -1e-4, 0},
      {UNIFORM, NBK_F8_E8M0, 0, 1},
      {UNIFORM, NBK_F4_E2M1, -8, 8},
      {UNIFORM, NBK_I8, -2.5, 3.5},
      {UNIFORM, NBK_I64, -0x1p63, 0x1p63},
      {UNIFORM, NBK_U64, 0x1p62, 0x1p64},
      {INTEGERS, NBK_I64, INT64_MAX, INT64_MAX},
      {INTEGERS, NBK_I64, INT64_MIN + 1, INT64_MAX},
      {INTEGERS, NBK_U64, 0, UINT64_MAX},
      {INTEGERS, NBK_U32, 1, UINT32_MAX},
      {INTEGERS, NBK_I4, -8, 7},
      {INTEGERS, NBK_I8, -127, 127},
      {INTEGERS, NBK_BF16, -256, 255},
      {INTEGERS, NBK_F64, -0x1p53, 0x1p53},
      {NORMAL, NBK_F32, 0, FLT_MAX},
      {NORMAL, NBK_BF16, 0, FLT_MAX},
      {NORMAL, NBK_F64, 0, DBL_MAX},
      {NORMAL, NBK_F16, 0, 1e5},
      {NORMAL, NBK_F8_E5M2, 0, 1e5},
      {NORMAL, NBK_F32, 0, 1e-42},
      {NORMAL, NBK_F16, 3, 0},
  };
  for (int i = 0; i < COUNT_OF(recipes); ++i) check_flat(recipes[i], 1000, 0);
}

Test(fill, ignores_the_rounding_mode) {
  const fill_recipe recipe = usual_recipe(UNIFORM, NBK_F32);
  cr_assert_eq(fesetround(FE_UPWARD), 0);
  nbk_tensor got = fill_on_backend(recipe, 1000, 8, 0);
  cr_assert_eq(fegetround(), FE_UPWARD);
  cr_assert_eq(fesetround(FE_TONEAREST), 0);
  for (int i = 0; i < 1000; ++i) {
    REQUIRE(test_get(&got.view, i) == oracle_fill(&recipe, 8, 0, i), "element %d differs", i);
  }
  nbk_tensor_destroy(&got);
}

Test(fill, two_threads) {
  fill_call first;
  fill_call second;
  fill_call_init(&first, usual_recipe(NORMAL, NBK_BF16), CONTIGUOUS(5000), "first thread");
  fill_call_init(&second, usual_recipe(INTEGERS, NBK_I4), CONTIGUOUS(5001), "second thread");
  test_in_two_threads(&first.call, &second.call);
  fill_call_destroy(&first);
  fill_call_destroy(&second);
}
