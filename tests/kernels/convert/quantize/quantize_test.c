// Both ops against the oracle, over schemes and layouts.
#include "tests/kernels/convert/quantize/schemes.h"
#include "tests/support/layouts.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

TestSuite(quantize, .init = test_require_backend);
TestSuite(quantize_sweep, .init = test_require_backend);

typedef void (*way)(const test_call *, uint64_t);

// A plain layout that is also fit for an output is dequantized into.
static void check(const scheme *which, nbk_dtype plain, test_layout plain_layout,
                  test_layout code_layout, bool scattered, bool dequantizes, way run,
                  uint64_t seed) {
  scheme_tensors tensors;
  scheme_tensors_init(&tensors, which, plain, plain_layout, code_layout, scattered);
  run(as_quantize(&tensors), seed);
  if (dequantizes) run(as_dequantize(&tensors), seed);
  scheme_tensors_destroy(&tensors);
}

static void check_contiguous(const scheme *which, nbk_dtype plain, test_layout layout, way run,
                             uint64_t seed) {
  check(which, plain, layout, layout, false, true, run, seed);
}

Test(quantize, every_scheme_from_every_packed_format) {
  const nbk_dtype plains[] = {NBK_BF16, NBK_F16, NBK_F32};
  uint64_t seed = 0;
  for (const scheme *which = schemes; which->name; ++which) {
    for (int i = 0; i < COUNT_OF(plains); ++i) {
      check_contiguous(which, plains[i], CONTIGUOUS(5, 208), test_directly, ++seed);
      check_contiguous(which, plains[i], CONTIGUOUS(3, 37), test_directly, ++seed);
    }
  }
}

// Groups that a warp, a block, the largest block, a looping block and several blocks take.
Test(quantize, every_size_of_group_in_every_way) {
  check_contiguous(scheme_named("mxfp4"), NBK_BF16, CONTIGUOUS(3, 512), test_every_way, 1);
  check_contiguous(scheme_named("supplied act-order"), NBK_F16, CONTIGUOUS(3, 70), test_every_way,
                   2);
  check_contiguous(scheme_named("int8 with zero points"), NBK_BF16, CONTIGUOUS(3, 1552),
                   test_every_way, 3);
  check_contiguous(scheme_named("fp8 blocks"), NBK_BF16, CONTIGUOUS(130, 144), test_every_way, 4);
  check_contiguous(scheme_named("fp8 per row"), NBK_F32, CONTIGUOUS(2, 32784), test_directly, 5);
  check_contiguous(scheme_named("int8 per row"), NBK_F16, CONTIGUOUS(2, 32768), test_directly, 8);
  check_contiguous(scheme_named("signs per tensor"), NBK_F16, CONTIGUOUS(5, 64), test_directly, 9);
  check_contiguous(scheme_named("uint2, odd groups"), NBK_F16, CONTIGUOUS(50, 130), test_every_way,
                   10);
  check_contiguous(scheme_named("nvfp4"), NBK_BF16, CONTIGUOUS(257, 256), test_every_way, 6);
  check_contiguous(scheme_named("signs per tensor"), NBK_F16, CONTIGUOUS(257, 257), test_every_way,
                   7);
}

Test(quantize_sweep, every_kind_of_data) {
  for (const scheme *which = schemes; which->name; ++which) {
    for (uint64_t seed = 0; seed < 24; ++seed) {
      check_contiguous(which, seed % 3 ? NBK_F32 : NBK_BF16, CONTIGUOUS(6, 576), test_directly,
                       seed);
    }
  }
}

Test(quantize_sweep, groups_in_shares) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    check_contiguous(scheme_named("int8 with zero points"), NBK_BF16, CONTIGUOUS(2, 65552),
                     test_directly, seed);
    check_contiguous(scheme_named("uint4 per tensor"), NBK_F32, CONTIGUOUS(3, 7, 3301),
                     test_directly, seed);
    check_contiguous(scheme_named("signs per tensor"), NBK_BF16, CONTIGUOUS(260, 256),
                     test_directly, seed);
  }
}

Test(quantize_sweep, stacked_matrices) {
  for (const scheme *which = schemes; which->name; ++which) {
    check_contiguous(which, NBK_BF16, CONTIGUOUS(3, 4, 64), test_directly, 1);
    check_contiguous(which, NBK_BF16, CONTIGUOUS(2, 1, 2, 5, 96), test_directly, 2);
  }
  check_contiguous(scheme_named("fp8 blocks"), NBK_BF16, CONTIGUOUS(2, 256, 128), test_directly, 3);
}

Test(quantize_sweep, every_layout) {
  const char *names[] = {"int8 per row", "uint4", "mxfp6",
                         "nvfp4",        "signs", "supplied, with offsets"};
  for (int i = 0; i < COUNT_OF(names); ++i) {
    const scheme *which = scheme_named(names[i]);
    for (const test_layouts *layouts = test_layout_battery; layouts->name; ++layouts) {
      if (layouts->in.rank > 0 &&
          layouts->in.shape[0] * layouts->in.shape[layouts->in.rank - 1] == 0)
        continue;
      const int32_t last = nbk_max(layouts->out.rank - 1, 0);
      const bool suits = oracle_bits(which->codes) == 8 ||
                         (!layouts->needs_whole_bytes && layouts->out.strides[last] == 1);
      const test_layout codes =
          suits ? layouts->out : contiguous(layouts->out.rank, layouts->out.shape);
      check(which, NBK_F16, layouts->in, codes, true, false, test_directly, (uint64_t)i);
      scheme_tensors tensors;
      scheme_tensors_init(&tensors, which, NBK_BF16, layouts->out, layouts->in, i % 2);
      test_directly(as_dequantize(&tensors), 1);
      scheme_tensors_destroy(&tensors);
    }
  }
}

Test(quantize_sweep, random_layouts_and_formats) {
  const nbk_dtype plains[] = {NBK_BF16, NBK_F16, NBK_F32, NBK_F64, NBK_F8_E5M2, NBK_I16, NBK_I64};
  int count = 0;
  while (schemes[count].name) ++count;
  uint64_t random = 1;
  for (int i = 0; i < 600; ++i) {
    const scheme *which = &schemes[i % count];
    const nbk_dtype plain = plains[random_int(&random, 0, COUNT_OF(plains) - 1)];
    const test_layouts layouts = test_random_layouts(8, &random);
    test_layout codes = contiguous(layouts.in.rank, layouts.in.shape);
    codes.offset = random_int(&random, 0, 1) ? random_int(&random, 0, 9) : 0;
    const bool is_float = nbk_format_of(plain).kind == NBK_KIND_FLOAT;
    check(which, plain, layouts.in, oracle_bits(which->codes) == 8 ? layouts.out : codes, i % 2,
          false, test_directly, random);
    check(which, plain, layouts.out, codes, i % 3 == 0, is_float, test_directly, random);
  }
}

Test(quantize_sweep, two_threads) {
  scheme_tensors first;
  scheme_tensors second;
  scheme_tensors_init(&first, scheme_named("nvfp4"), NBK_BF16, CONTIGUOUS(40, 256),
                      CONTIGUOUS(40, 256), false);
  scheme_tensors_init(&second, scheme_named("uint4"), NBK_F16, CONTIGUOUS(40, 256),
                      CONTIGUOUS(40, 256), false);
  test_in_two_threads(as_quantize(&first), as_dequantize(&second));
  scheme_tensors_destroy(&first);
  scheme_tensors_destroy(&second);
}
