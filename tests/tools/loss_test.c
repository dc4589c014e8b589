// `nibkern convert` and `nibkern quantize` refuse to destroy values, on each back end.
#include <math.h>
#include <stdio.h>

#include "tests/support/files.h"
#include "tests/support/harness.h"
#include "tests/support/random.h"
#include "tests/tools/models.h"
#include "tests/tools/program.h"

static void set_up(void) {
  test_require_backend();
  test_enter_scratch_folder();
}

TestSuite(tool_loss, .init = set_up, .fini = test_remove_scratch_folder);

static void expect_conversion(const char *options, int status, const char *words) {
  char command[256];
  snprintf(command, sizeof command, "rm -f out; " NIBKERN "convert m out --device $DEVICE %s",
           options);
  expect_shell(command, status, words);
  cr_expect_eq(test_count_files("."), status == 0 ? 2 : 1, "%s", options);
}

#define WRITE_VALUES(...) \
  WRITE_MODEL(NULL, {"w", NBK_F32, {COUNT_OF(((float[]){__VA_ARGS__}))}, (float[]){__VA_ARGS__}})

Test(tool_loss, overflow_is_counted_over_the_whole_model) {
  WRITE_MODEL(NULL, {"a", NBK_F32, {3}, (float[]){7e4F, 1, -7e4F}},
              {"b", NBK_F64, {1}, (double[]){1e300}});
  expect_conversion("--to f16", 1, "overflow in f16: 3 values (2 of 3 in \"a\", 1 of 1 in \"b\")");
  expect_conversion("--to f32", 1, "overflow in f32: 1 value (1 of 1 in \"b\")");
  expect_conversion("--to f16 --overflow saturate", 0, "3 values");
  EXPECT_WEIGHT("out", "a", 65504, 1, -65504);
  expect_conversion("--to f16 --lossy", 0, "3 values");
  EXPECT_WEIGHT("out", "a", INFINITY, 1, -INFINITY);
  expect_shell("rm out; " NIBKERN "convert m out/ --to f16 --device $DEVICE", 1,
               "nothing was written");
  cr_expect_eq(test_count_files("."), 1);
}

// Around the tie above each format's largest value, in a whole block and in a tail.
Test(tool_loss, overflow_starts_where_rounding_leaves_the_range) {
  static const struct {
    const char *to;
    float last, first;
  } edges[] = {{"f16", 65519.996F, 65520},
               {"f8_e4m3", 464, 464.00003F},
               {"f8_e4m3fnuz", 247.99998F, 248},
               {"f8_e5m2", -61439.996F, -61440},
               {"f4_e2m1", 6.9999995F, 7},
               {"i8", 127.49999F, 127.5F},
               {"i8", -128.5F, -128.50002F},
               {"u8", 0, -1},
               {"bf16", 0x1.fefffep127F, 0x1.ffp127F},
               {"i32", 2147483520.0F, 2147483648.0F},
               {"f8_e8m0", 0x1.7ffffep127F, 0x1.8p127F}};
  for (int i = 0; i < COUNT_OF(edges); ++i) {
    float values[258];
    char options[32];
    snprintf(options, sizeof options, "--to %s", edges[i].to);
    for (int k = 0; k < COUNT_OF(values); ++k) values[k] = edges[i].last;
    WRITE_MODEL(NULL, {"w", NBK_F32, {258}, values});
    expect_conversion(options, 0, "1 converted");
    values[7] = values[257] = edges[i].first;
    WRITE_MODEL(NULL, {"w", NBK_F32, {258}, values});
    expect_conversion(options, 1, "2 of 258");
  }
}

Test(tool_loss, values_with_no_code) {
  WRITE_VALUES(NAN, -INFINITY, 1, 2);
  expect_conversion("--to f16", 0, "1 converted");
  expect_conversion("--to f8_e4m3", 1, "overflow in f8_e4m3: 1 value");
  expect_conversion("--to i16 --overflow saturate", 1, "no code in i16: 1 value");
  expect_conversion("--to f4_e2m1 --lossy", 0, "no code in f4_e2m1: 1 value");
  WRITE_VALUES(0, -2, 1, 2);
  expect_conversion("--to f8_e8m0 --overflow saturate", 1, "no code in f8_e8m0: 2 values");
}

Test(tool_loss, trained_weights_survive_only_formats_with_their_range) {
  float values[1000];
  uint64_t random = 1;
  for (int i = 0; i < COUNT_OF(values); ++i)
    values[i] = (float)random_int(&random, 1, 999) * (i % 2 ? 1e-4F : -1e-4F);
  values[0] = 1;
  values[1] = 1e-9F;
  values[2] = 0;
  WRITE_MODEL(NULL, {"w", NBK_F32, {1000}, values});
  expect_conversion("--to f16", 0, "1 converted to f16, 0 copied, 1 tiny value rounded to zero\n");
  expect_conversion("--to f8_e4m3", 0, "1 converted");
  expect_conversion("--to i8", 1, "flushed to zero in i8: 998 values (998 of 1000 in \"w\")");
  expect_conversion("--to f4_e2m1 --overflow saturate", 1, "--lossy");
  expect_conversion("--to f6_e3m2", 1, "flushed to zero");
  expect_conversion("--to i8 --lossy", 0, "998 values");
  WRITE_VALUES(1e-9F, 1e-9F, 1);
  expect_conversion("--to f16", 1, "2 of 3");
  WRITE_MODEL(NULL, {"w", NBK_F64, {2}, (double[]){1e-300, 0}});
  expect_conversion("--to f32", 1, "1 of 2");
}

Test(tool_loss, overflow_inside_dequantizing) {
  WRITE_MODEL("{'quant_method': 'fp8'}", {"a.weight", NBK_F8_E4M3, {1, 2}, (uint8_t[]){0x7E, 0x38}},
              {"a.weight_scale", NBK_F32, {0}, (float[]){1e37F}});
  expect_conversion("--to f32", 1, "overflow in f32: 1 value (1 of 2 in \"a.weight\")");
  expect_conversion("--to f32 --overflow nonfinite", 0, "1 dequantized");
  EXPECT_WEIGHT("out", "a.weight", INFINITY, 1e37F);
}

#define QUANTIZE NIBKERN "quantize m out --device $DEVICE "

Test(tool_loss, quantized_values_stay_in_their_own_format) {
  // -65504 / 7.5 rounds to a scale of 8736, and -8 of those is beyond f16.
  WRITE_FOLDER("{}", {"h.0.a.weight", NBK_F16, {1, 2}, (uint16_t[]){0xFBFE, 0}});
  expect_shell(QUANTIZE "--scheme int4 --group-size row --symmetric", 1,
               "1 of 2 values of \"h.0.a.weight\" would overflow F16");
  WRITE_FOLDER("{}", {"h.0.a.weight", NBK_F32, {1, 2}, (float[]){1e-40F, -1e-40F}});
  expect_shell(QUANTIZE "--scheme int8", 1, "2 of 2 values of \"h.0.a.weight\" would be flushed");
  cr_expect_eq(test_count_files("."), 1);
  expect_shell(QUANTIZE "--scheme int8 --lossy", 0, "1 quantized");
  // Their scale is f16's least, and not 0.
  WRITE_FOLDER("{}", {"h.0.a.weight", NBK_F16, {1, 2}, (uint16_t[]){1, 0x8003}});
  expect_shell(QUANTIZE "--scheme int4 --group-size 2 --force", 0, "1 quantized");
  EXPECT_WEIGHT("out", "h.0.a.weight", 0x1p-24F, -0x3p-24F);
}
