// Casts against the oracle, over formats and layouts.
#include <fenv.h>
#include <stdio.h>

#include "cpp/kernels/convert/cast/plan.h"
#include "tests/kernels/convert/cast/call.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

TestSuite(cast, .init = test_require_backend);

typedef struct pair {
  nbk_dtype from;
  nbk_dtype to;
} pair;

#define PAIR(from, to) {NBK_##from, NBK_##to},
static const pair variants[] = {NBK_CAST_VARIANTS(PAIR)};

// Each element size on each side of the general kernel.
static const pair others[] = {PAIR(U1, F32) PAIR(I2, F64) PAIR(I4, BF16) PAIR(F6_E2M3, I8) PAIR(
    I8, U1) PAIR(F16, U2) PAIR(F32, F4_E2M1) PAIR(F64, F6_E3M2) PAIR(I64, I16) PAIR(U4, U4)
                                  PAIR(F6_E3M2, F6_E3M2) PAIR(F8_E4M3FNUZ, TF32)};

static void check(pair formats, const test_layouts *layouts, nbk_overflow overflow,
                  nbk_rounding rounding, void (*way)(const test_call *, uint64_t)) {
  cast_call cast;
  cast_call_init(&cast, formats.to, formats.from, layouts, overflow, rounding);
  way(&cast.call, (uint64_t)formats.from * 100 + (uint64_t)formats.to);
  cast_call_destroy(&cast);
}

static void check_battery(const pair *pairs, int count) {
  for (int i = 0; i < count; ++i) {
    for (const test_layouts *layouts = test_layout_battery; layouts->name; ++layouts) {
      if (layouts->needs_whole_bytes && oracle_bits(pairs[i].to) < 8) continue;
      check(pairs[i], layouts, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN, test_every_way);
    }
  }
}

Test(cast, every_variant_in_every_layout) { check_battery(variants, COUNT_OF(variants)); }

// One pair of formats that no kernel is specialised for, for each pair of sizes.
Test(cast, every_size_variant_in_every_layout) {
#define SIZES(from, to) \
  {nbk_int_dtype(from, true), (to) == 64 ? NBK_F64 : nbk_int_dtype(to, false)},
  const pair pairs[] = {NBK_CAST_SIZE_VARIANTS(SIZES)};
  check_battery(pairs, COUNT_OF(pairs));
}

Test(cast, every_element_size_in_every_layout) { check_battery(others, COUNT_OF(others)); }

Test(cast, every_pair_under_every_rule) {
  // One takes whole packets where it can, the other goes element by element.
  const test_layouts layouts[] = {{"flat", CONTIGUOUS(523), CONTIGUOUS(523), false},
                                  {"strided", CONTIGUOUS(259), {1, {259}, {2}, 1, 0}, false}};
  for (nbk_dtype from = 1; from < NBK_DTYPE_END; ++from) {
    for (nbk_dtype to = 1; to < NBK_DTYPE_END; ++to) {
      for (int i = 0; i < 3 * COUNT_OF(layouts); ++i) {
        const nbk_overflow overflow = i % 3;
        check((pair){from, to}, &layouts[i / 3], overflow, overflow == NBK_OVERFLOW_NONFINITE,
              test_directly);
      }
    }
  }
}

Test(cast, transposing_variants_keep_the_overflow_rule) {
  const test_layouts layouts = {
      "transposed", CONTIGUOUS(32, 32), {2, {32, 32}, {1, 32}, 0, 0}, false};
  for (int i = 0; i < COUNT_OF(variants); ++i) {
    check(variants[i], &layouts, NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN, test_directly);
    check(variants[i], &layouts, NBK_OVERFLOW_NONFINITE, NBK_ROUND_NEAREST_EVEN, test_directly);
  }
}

Test(cast, each_pointer_shifted) {
  const pair pairs[] = {PAIR(BF16, F32) PAIR(F16, F8_E4M3) PAIR(U8, U8) PAIR(I4, F6_E2M3)};
  for (int i = 0; i < COUNT_OF(pairs); ++i) {
    for (int shifts = 0; shifts < 64; ++shifts) {
      const test_layouts layouts = {
          "shifted", {1, {75}, {1}, shifts / 8, 0}, {1, {75}, {1}, shifts % 8, 0}, false};
      check(pairs[i], &layouts, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN, test_directly);
    }
  }
}

Test(cast, random_layouts) {
  uint64_t random = 1;
  for (int i = 0; i < 1500; ++i) {
    pair formats = {random_int(&random, 1, NBK_DTYPE_END - 1),
                    random_int(&random, 1, NBK_DTYPE_END - 1)};
    if (i % 2) formats = variants[random_int(&random, 0, COUNT_OF(variants) - 1)];
    char name[32];
    snprintf(name, sizeof name, "random layout %d", i);
    test_layouts layouts = test_random_layouts(oracle_bits(formats.to), &random);
    layouts.name = name;
    const nbk_overflow overflow = random_int(&random, 0, 2);
    check(formats, &layouts, overflow, random_int(&random, 0, 1), test_directly);
  }
}

Test(cast, in_place) {
  const pair pairs[] = {PAIR(BF16, F16) PAIR(F32, I32) PAIR(F32, TF32) PAIR(TF32, F32)
                            PAIR(I64, F64) PAIR(F8_E5M2, F8_E4M3) PAIR(I4, F4_E2M1) PAIR(F16, F16)};
  const test_layout layout = {2, {5, 1003}, {1008, 1}, 8, 0};
  for (int i = 0; i < COUNT_OF(pairs); ++i) {
    uint64_t random = 2;
    test_tensor tensor = test_tensor_create(pairs[i].to, layout);
    test_tensor_scramble(&tensor, &random);
    test_tensor_upload(&tensor);
    for (int64_t j = 0; j < nbk_view_count(&tensor.view); ++j) {
      const long double value = oracle_value(pairs[i].from, test_get(&tensor.expected, j));
      test_set(&tensor.expected, j,
               oracle_code(pairs[i].to, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
    }
    nbk_view in = tensor.view;
    in.dtype = pairs[i].from;
    REQUIRE_OK(nbk_cast(NULL, &tensor.view, &in, NULL));
    test_tensor_verify(&tensor, nbk_dtype_name(pairs[i].to));
    test_tensor_destroy(&tensor);
  }
}

Test(cast, two_threads) {
  const test_layouts flat = {"flat", CONTIGUOUS(20011), CONTIGUOUS(20011), false};
  cast_call first;
  cast_call second;
  cast_call_init(&first, NBK_F32, NBK_BF16, &flat, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN);
  cast_call_init(&second, NBK_I4, NBK_F16, &flat, NBK_OVERFLOW_DEFAULT, NBK_ROUND_TOWARD_ZERO);
  test_in_two_threads(&first.call, &second.call);
  cast_call_destroy(&first);
  cast_call_destroy(&second);
}

Test(cast, equal_formats_keep_nan_payloads) {
  const uint16_t codes[] = {0x7C01, 0xFD55, 0x7FFF, 0x8000};
  nbk_view in;
  REQUIRE_OK(nbk_view_init(&in, codes, NBK_F16, nbk_cpu(), 1, (int64_t[]){4}, NULL));
  nbk_tensor out = cast_on_backend(NBK_F16, &in, NBK_OVERFLOW_DEFAULT);
  cr_assert_arr_eq(out.view.data, codes, sizeof codes);
  nbk_tensor_destroy(&out);
}

Test(cast, e4m3_overflow) {
  const float values[] = {464, 465, 1000};
  const uint8_t expected[][3] = {[NBK_OVERFLOW_DEFAULT] = {0x7E, 0x7E, 0x7E},
                                 [NBK_OVERFLOW_SATURATE] = {0x7E, 0x7E, 0x7E},
                                 [NBK_OVERFLOW_NONFINITE] = {0x7E, 0x7F, 0x7F}};
  nbk_view in;
  REQUIRE_OK(nbk_view_init(&in, values, NBK_F32, nbk_cpu(), 1, (int64_t[]){3}, NULL));
  for (nbk_overflow overflow = 0; overflow < COUNT_OF(expected); ++overflow) {
    nbk_tensor out = cast_on_backend(NBK_F8_E4M3, &in, overflow);
    cr_assert_arr_eq(out.view.data, expected[overflow], 3);
    nbk_tensor_destroy(&out);
  }
}

static nbk_status run_in_hostile_mode(const test_call *call, const nbk_exec *exec) {
  const cast_call *self = call->parameters;
  fesetround(FE_UPWARD);
#ifdef __x86_64__
  const unsigned flush_subnormals = 0x8040;
  _mm_setcsr(_mm_getcsr() | flush_subnormals);
#endif
  const nbk_status status = nbk_cast(exec, &self->out.view, &self->in.view, &self->options);
  const bool mode_kept = fegetround() == FE_UPWARD;
  fesetenv(FE_DFL_ENV);
  cr_assert(mode_kept);
  return status;
}

Test(cast, ignores_the_callers_floating_point_mode) {
  const pair pairs[] = {PAIR(F64, F32) PAIR(F32, F64) PAIR(F32, I8) PAIR(I64, F64)};
  const test_layouts flat = {"flat", CONTIGUOUS(4000), CONTIGUOUS(4000), false};
  for (int i = 0; i < COUNT_OF(pairs); ++i) {
    cast_call cast;
    cast_call_init(&cast, pairs[i].to, pairs[i].from, &flat, NBK_OVERFLOW_DEFAULT,
                   NBK_ROUND_NEAREST_EVEN);
    cast.call.run = run_in_hostile_mode;
    test_directly(&cast.call, 3);
    cast_call_destroy(&cast);
  }
}
