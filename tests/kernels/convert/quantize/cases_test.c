// What quantization promises, on values worked out by hand and with no oracle.
#include "tests/kernels/convert/quantize/schemes.h"
#include "tests/support/oracle.h"

TestSuite(quantize_cases, .init = test_require_backend);

static scheme_tensors tensors;

static void upload(int part, const float *values) {
  uint64_t random = 1;
  const nbk_view *view = &tensors.parts[part].expected;
  test_tensor_scramble(&tensors.parts[part], &random);
  for (int64_t i = 0; i < nbk_view_count(view); ++i) {
    test_set(view, i,
             oracle_code(view->dtype, values[i], NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
  }
  test_tensor_upload(&tensors.parts[part]);
}

static void download(int part) {
  test_tensor *tensor = &tensors.parts[part];
  REQUIRE_OK(nbk_copy(NULL, &tensor->expected_buffer.view, &tensor->buffer.view));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
}

static float value_of(int part, int64_t index) {
  const nbk_view *view = &tensors.parts[part].expected;
  return (float)oracle_value(view->dtype, test_get(view, index));
}

// Quantizes one row, dequantizes it again, and leaves every part readable with value_of.
static void round_trip(const scheme *which, nbk_dtype plain, const float *values, int64_t count) {
  scheme_tensors_destroy(&tensors);
  scheme_tensors_init(&tensors, which, plain, CONTIGUOUS(1, count), CONTIGUOUS(1, count), false);
  upload(PLAIN, values);
  if (which->table) upload(TABLE, (const float[])NBK_NF4_LEVELS);
  REQUIRE_OK(as_quantize(&tensors)->run(&tensors.call, NULL));
  REQUIRE_OK(as_dequantize(&tensors)->run(&tensors.call, NULL));
  for (int part = 0; part < PARTS; ++part) {
    if (tensors.parts[part].view.dtype) download(part);
  }
}

static bool computes_everything(const scheme *which) {
  return which->rule != NBK_SCALE_SUPPLIED && !which->flags;
}

#define EXPECT_VALUES(part, ...)                                             \
  do {                                                                       \
    const float expected[] = {__VA_ARGS__};                                  \
    for (int i = 0; i < COUNT_OF(expected); ++i) {                           \
      cr_expect_eq(value_of(part, i), expected[i], "%s[%d] is %g", #part, i, \
                   (double)value_of(part, i));                               \
    }                                                                        \
  } while (0)

Test(quantize_cases, integers_and_signs) {
  round_trip(scheme_named("int4"), NBK_F32, (float[16]){14, -3, 5, 1, -14}, 16);
  EXPECT_VALUES(SCALES, 2);
  EXPECT_VALUES(CODES, 7, -2, 2, 0, -7);
  round_trip(scheme_named("uint4"), NBK_F32, (float[16]){-1.25F, 6.25F, 0}, 16);
  EXPECT_VALUES(SCALES, 0.5F);
  EXPECT_VALUES(ZERO_POINTS, 2);
  EXPECT_VALUES(PLAIN, -1, 6, 0);
  round_trip(scheme_named("uint4, fractional zero"), NBK_F32, (float[16]){-1.25F, 6.25F}, 16);
  EXPECT_VALUES(ZERO_POINTS, 2.5F);
  EXPECT_VALUES(PLAIN, -1.25F, 6.25F);
  round_trip(scheme_named("signs"), NBK_F32, (float[]){4, -1, 0, -3}, 4);
  EXPECT_VALUES(PLAIN, 2, -2, 2, -2);
  scheme_tensors_destroy(&tensors);
}

Test(quantize_cases, block_floats_and_tables) {
  round_trip(scheme_named("mxfp4"), NBK_BF16, (float[32]){7, 2.5F, -0.75F}, 32);
  EXPECT_VALUES(PLAIN, 6, 2, -1);
  round_trip(scheme_named("mxfp4, round up"), NBK_BF16, (float[32]){7, 2.5F, -0.75F}, 32);
  EXPECT_VALUES(PLAIN, 8, 2, -1);
  round_trip(scheme_named("nvfp4"), NBK_F32, (float[32]){5376, [16] = 12}, 32);
  EXPECT_VALUES(TENSOR_SCALE, 2);
  EXPECT_VALUES(SCALES, 448, 1);
  round_trip(scheme_named("nvfp4, dividing"), NBK_F32, (float[32]){5376, [16] = 12}, 32);
  EXPECT_VALUES(TENSOR_SCALE, 0.5F);
  EXPECT_VALUES(SCALES, 448, 1);
  round_trip(scheme_named("nf4"), NBK_F32, (float[16]){-2, 0, 0.9F, 1.8F}, 16);
  EXPECT_VALUES(CODES, 0, 7, 12, 15);
  scheme_tensors_destroy(&tensors);
}

Test(quantize_cases, a_hidden_nan_marks_its_block_only) {
  round_trip(scheme_named("mxfp8"), NBK_BF16, (float[64]){1, [17] = NAN, [32] = 1}, 64);
  cr_expect_eq(test_get(&tensors.parts[SCALES].expected, 0), 255);
  cr_expect(isnan(value_of(PLAIN, 0)) && value_of(PLAIN, 32) == 1);
  scheme_tensors_destroy(&tensors);
}

Test(quantize_cases, a_partial_group_ends_with_the_view) {
  float values[128];
  for (int i = 0; i < 128; ++i) values[i] = i < 65 ? 7 : 1e30F;
  round_trip(scheme_named("int4"), NBK_F32, values, 128);
  upload(PLAIN, values);
  tensors.on_backend.codes.shape[1] = tensors.parts[PLAIN].view.shape[1] = 65;
  REQUIRE_OK(as_quantize(&tensors)->run(&tensors.call, NULL));
  download(SCALES);
  EXPECT_VALUES(SCALES, 1, 1);
  scheme_tensors_destroy(&tensors);
}

Test(quantize_cases, zeros_come_back_and_finite_input_stays_finite) {
  const nbk_dtype plains[] = {NBK_F32, NBK_BF16, NBK_F16};
  for (const scheme *which = schemes; which->name; ++which) {
    for (int i = 0; computes_everything(which) && i < 4 * COUNT_OF(plains); ++i) {
      const nbk_limits limits = nbk_limits_of(nbk_format_of(plains[i / 4]));
      const double sizes[] = {0, limits.min_positive, limits.min_normal, limits.max};
      float values[64] = {0};
      for (int j = 0; j < 20; ++j)
        values[j] = (float)(sizes[i % 4] * (j % 2 ? -1 : 1) / (j < 4 ? 1 : j));
      round_trip(which, plains[i / 4], values, 64);
      for (int j = 0; j < 64; ++j) {
        REQUIRE(i % 4 == 0 ? value_of(PLAIN, j) == 0 : isfinite(value_of(PLAIN, j)),
                "%s, size %g: %g", which->name, sizes[i % 4], (double)value_of(PLAIN, j));
      }
      REQUIRE(isfinite(value_of(SCALES, 0)), "%s, size %g", which->name, sizes[i % 4]);
    }
  }
  scheme_tensors_destroy(&tensors);
}

Test(quantize_cases, empty_tensors) {
  const test_layout layouts[] = {CONTIGUOUS(0, 128), CONTIGUOUS(4, 0)};
  for (int i = 0; i < COUNT_OF(layouts); ++i) {
    scheme_tensors_init(&tensors, scheme_named("mxfp4"), NBK_BF16, layouts[i], layouts[i], false);
    test_every_way(as_quantize(&tensors), 1);
    test_every_way(as_dequantize(&tensors), 1);
    scheme_tensors_destroy(&tensors);
  }
}

static test_tensor cleared_status(void) {
  test_tensor status = test_tensor_create(NBK_U32, CONTIGUOUS(1));
  memset(status.expected_buffer.view.data, 0, (size_t)status.buffer.view.shape[0]);
  test_tensor_upload(&status);
  return status;
}

Test(quantize_cases, a_bad_group_index_touches_no_other_memory) {
  scheme_tensors_init(&tensors, scheme_named("supplied act-order"), NBK_F32, CONTIGUOUS(1, 3),
                      CONTIGUOUS(1, 3), false);
  upload(CODES, (float[]){3, 3, 3});
  upload(SCALES, (float[]){2});
  upload(ZERO_POINTS, (float[]){1});
  upload(GROUP_INDEX, (float[]){0, 2e9F, -1});
  test_tensor status = cleared_status();
  nbk_exec exec = nbk_exec_on(NULL);
  exec.device_status = status.view.data;
  if (test_on_gpu()) {
    REQUIRE_OK(as_dequantize(&tensors)->run(&tensors.call, &exec));
    download(PLAIN);
    cr_expect(value_of(PLAIN, 0) == 4 && isnan(value_of(PLAIN, 1)) && isnan(value_of(PLAIN, 2)));
    test_set(&status.expected, 0, NBK_FAULT_INDEX);
    REQUIRE_OK(as_dequantize(&tensors)->run(&tensors.call, NULL));
    EXPECT_REFUSAL(nbk_synchronize(test_device(), NULL), NBK_INVALID, "a group index");
  } else {
    EXPECT_REFUSAL(as_dequantize(&tensors)->run(&tensors.call, &exec), NBK_INVALID,
                   "in->group_index[1] is 2000000000");
  }
  test_tensor_verify(&status, "the status word");
  test_tensor_destroy(&status);
  scheme_tensors_destroy(&tensors);
}

Test(quantize_cases, dequantizing_can_overflow_to_infinity) {
  round_trip(scheme_named("int8 per tensor"), NBK_F16, (float[]){1}, 1);
  upload(SCALES, (float[]){1000});
  const nbk_dequantize_options options = {sizeof options, NBK_OVERFLOW_NONFINITE};
  REQUIRE_OK(nbk_dequantize(NULL, &tensors.parts[PLAIN].view, &tensors.on_backend, &options));
  download(PLAIN);
  EXPECT_VALUES(PLAIN, INFINITY);
  scheme_tensors_destroy(&tensors);
}

#define EXPECT_QUANTIZE_REFUSED(change, status, words)                                             \
  do {                                                                                             \
    nbk_quantized out = tensors.on_backend;                                                        \
    nbk_quantize_options options = tensors.options;                                                \
    change;                                                                                        \
    EXPECT_REFUSAL(nbk_quantize(NULL, &out, &tensors.parts[PLAIN].view, &options), status, words); \
  } while (0)

Test(quantize_cases, refusals) {
  scheme_tensors_init(&tensors, scheme_named("uint4"), NBK_F16, CONTIGUOUS(300, 256),
                      CONTIGUOUS(300, 256), false);
  EXPECT_QUANTIZE_REFUSED(out.struct_size = 8, NBK_INVALID, "out->struct_size is 8");
  EXPECT_QUANTIZE_REFUSED(out.group[1] = 64, NBK_INVALID,
                          "out->scales has shape [300, 2], and must have [300, 4]");
  EXPECT_QUANTIZE_REFUSED(out.group[2] = 1, NBK_INVALID, "group[2] is 1");
  EXPECT_QUANTIZE_REFUSED(out.codes.dtype = NBK_I16, NBK_UNSUPPORTED, "out->codes is i16");
  EXPECT_QUANTIZE_REFUSED(out.scales.dtype = NBK_I8, NBK_UNSUPPORTED, "out->scales is i8");
  EXPECT_QUANTIZE_REFUSED(out.scales = (nbk_view){0}, NBK_INVALID, "out->scales");
  EXPECT_QUANTIZE_REFUSED(out.zero_points = (nbk_view){0}, NBK_UNSUPPORTED,
                          "unsigned codes need zero points");
  EXPECT_QUANTIZE_REFUSED(out.zero_points.dtype = NBK_U4, NBK_UNSUPPORTED, "whole-byte integer");
  EXPECT_QUANTIZE_REFUSED(out.offsets = out.scales, NBK_UNSUPPORTED, "need NBK_SCALE_SUPPLIED");
  EXPECT_QUANTIZE_REFUSED(out.flags = NBK_QUANTIZED_DIVIDES, NBK_INVALID, "no out->tensor_scale");
  EXPECT_QUANTIZE_REFUSED(out.zero_points.data = out.scales.data, NBK_INVALID, "overlap");
  EXPECT_QUANTIZE_REFUSED((out.codes.strides[0] = 1, out.codes.strides[1] = 300), NBK_UNSUPPORTED,
                          "start a byte");
  EXPECT_QUANTIZE_REFUSED(options.rule = NBK_SCALE_ROUND_UP, NBK_UNSUPPORTED,
                          "needs f8_e8m0 scales");
  EXPECT_QUANTIZE_REFUSED(options.rule = NBK_SCALE_FULL_RANGE, NBK_UNSUPPORTED,
                          "needs signed codes");
  EXPECT_QUANTIZE_REFUSED(options.flags = 1, NBK_INVALID, "no out->tensor_scale");
  nbk_view integers = tensors.parts[PLAIN].view;
  integers.dtype = NBK_I16;
  EXPECT_REFUSAL(nbk_dequantize(NULL, &integers, &tensors.on_backend, NULL), NBK_UNSUPPORTED,
                 "out is i16");
  scheme_tensors_destroy(&tensors);
  scheme_tensors_init(&tensors, scheme_named("nvfp4"), NBK_F16, CONTIGUOUS(300, 256),
                      CONTIGUOUS(300, 256), false);
  if (test_on_gpu()) EXPECT_QUANTIZE_REFUSED(, NBK_INVALID, "exec->workspace has 0 bytes");
  scheme_tensors_destroy(&tensors);
}

Test(quantize_cases, a_subnormal_f16_scale_does_not_clip) {
  round_trip(scheme_named("int4"), NBK_F32, (float[16]){10 * 0x1p-24F, 8 * 0x1p-24F}, 16);
  EXPECT_VALUES(PLAIN, 10 * 0x1p-24F, 8 * 0x1p-24F);
  scheme_tensors_destroy(&tensors);
}

static void round_trip_again(const float *values) {
  upload(PLAIN, values);
  REQUIRE_OK(as_quantize(&tensors)->run(&tensors.call, NULL));
  REQUIRE_OK(as_dequantize(&tensors)->run(&tensors.call, NULL));
  download(PLAIN);
}

Test(quantize_cases, any_finite_tensor_scale_gives_finite_values) {
  const float factors[] = {0, 1e36F, 1e-38F};
  for (int i = 0; i < 2 * COUNT_OF(factors); ++i) {
    scheme_tensors_init(&tensors, scheme_named("nvfp4, calibrated"), NBK_F32, CONTIGUOUS(1, 32),
                        CONTIGUOUS(1, 32), false);
    tensors.on_backend.flags = i % 2 ? NBK_QUANTIZED_DIVIDES : 0;
    upload(TENSOR_SCALE, &factors[i / 2]);
    round_trip_again((float[32]){0, 1, 3.4e38F});
    for (int j = 0; j < 32; ++j)
      REQUIRE(j == 1 || j == 2 ? isfinite(value_of(PLAIN, j)) : value_of(PLAIN, j) == 0, "case %d",
              i);
    scheme_tensors_destroy(&tensors);
  }
}

Test(quantize_cases, nan_becomes_the_zero_point) {
  round_trip(scheme_named("uint4"), NBK_F32, (float[16]){-8, 7}, 16);
  tensors.options.rule = NBK_SCALE_SUPPLIED;
  round_trip_again((float[16]){NAN, 3});
  EXPECT_VALUES(PLAIN, 0, 3);
  scheme_tensors_destroy(&tensors);
}

Test(quantize_cases, a_table_must_ascend) {
  round_trip(scheme_named("nf4"), NBK_F32, (float[16]){1}, 16);
  upload(TABLE, (float[16]){1, -1});
  test_tensor status = cleared_status();
  nbk_exec exec = nbk_exec_on(NULL);
  exec.device_status = status.view.data;
  cr_expect_eq(as_quantize(&tensors)->run(&tensors.call, &exec),
               test_on_gpu() ? NBK_OK : NBK_INVALID);
  if (test_on_gpu()) {
    REQUIRE_OK(as_quantize(&tensors)->run(&tensors.call, NULL));
    EXPECT_REFUSAL(nbk_synchronize(test_device(), NULL), NBK_INVALID, "a code table");
  }
  test_set(&status.expected, 0, test_on_gpu() ? NBK_FAULT_CODE_TABLE : 0);
  test_tensor_verify(&status, "the status word");
  test_tensor_destroy(&status);
  scheme_tensors_destroy(&tensors);
}
