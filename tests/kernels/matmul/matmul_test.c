// Few and small calls that reach every kernel, for compute-sanitizer.
#include "tests/kernels/matmul/call.h"

TestSuite(matmul, .init = test_require_backend);

// Each codec with scales for a whole step and for less, and each source of codes.
static const matmul_case kinds[] = {
    {"plain", .flags = IN_PLACE},
    {"i8 row", .flags = IN_PLACE},
    {"i8 g16 offsets", .flags = IN_PLACE},
    {"e4m3 blocks", .flags = IN_PLACE},
    {"mxfp8", .flags = IN_PLACE},
    {"e5m2 row", .flags = IN_PLACE},
    {"table8 g64", .flags = IN_PLACE},
    {"u8 g128 zeros", .flags = 0},
    {"u8 g64 zeros", .flags = 0},
    {"e4m3 row", .flags = 0},
    {"mxfp8", .flags = 0},
    {"table8 row", .flags = 0},
    {"mxfp6 e2m3", .flags = 0},
    {"plain packed", .flags = 0},
    {"i4 g128", .flags = 0},
    {"u4 g128 zeros", .flags = 0},
    {"u4 g32 zeros", .flags = 0},
    {"u4 g64 float zeros", .flags = 0},
    {"nf4 g128", .flags = 0},
    {"nvfp4", .flags = 0},
};

Test(matmul, every_codec_and_variant) {
  const int64_t tokens[] = {1, 11, 19, 37};
  uint64_t seed = 0;
  for (int i = 0; i < COUNT_OF(kinds); ++i) {
    for (int j = 0; j < 2 * COUNT_OF(tokens); ++j) {
      matmul_case which = kinds[i];
      which.m = tokens[j / 2];
      which.n = 35;
      which.k = j % 3 ? 304 : 299;
      which.x = j % 2 ? NBK_F16 : NBK_BF16;
      which.seed = ++seed;
      check_matmul(which, test_directly);
    }
  }
}

Test(matmul, steps_maps_and_geometries) {
  // clang-format off
  const matmul_case cases[] = {
      {"plain", 1, 40, 256, EVERY_STEP | VECTOR, NBK_ACTIVATION_SILU, .out = NBK_BF16},
      {"plain", 9, 21, 77, BIAS, .x_at = ODD_BYTES, .weight_at = ODD_BYTES, .out_at = ODD_BYTES, .rest_at = ODD_BYTES},
      {"plain", 3, 21, 77, UP, .x_at = PADDED, .weight_at = PADDED},
      {"i8 row zeros", 20, 33, 130, EVERY_STEP | IN_PLACE, NBK_ACTIVATION_GELU, .weight_at = TRANSPOSED},
      {"e4m3 row", 3, 33, 130, IN_PLACE | CONSTANT, .x_at = PADDED, .weight_at = PADDED},
      {"table8 row", 2, 17, 144, UP | IN_PLACE, .x = NBK_F16, .x_at = REVERSED},
      {"u4 act-order", 5, 33, 300, EVERY_STEP, NBK_ACTIVATION_GELU_TANH, NBK_F16, NBK_F16, .rest_at = STRIDED},
      {"i4 act-order uneven", 33, 17, 150, .flags = 0},
      {"i4 g24", 2, 17, 100, ACCUMULATE, .out = NBK_BF16},
      {"nf4", 64, 48, 256, .flags = UP | CONSTANT},
      {"mxfp4", 130, 19, 96, .flags = NORM},
      {"u4 g128 everything", 8, 16, 384, .flags = UP},
      {"i4 g128", 3, 20, 0, .flags = EVERY_STEP},
      {"plain packed", 1, 40, 1224, EVERY_STEP | CONSTANT, NBK_ACTIVATION_SILU, .out = NBK_F32},
      {"plain", 2, 24, 1096, EVERY_STEP | CONSTANT, NBK_ACTIVATION_SILU, .out = NBK_F32},
      {"i4 g128", 4, 24, 200, .flags = NORM | ACCUMULATE},
      {"i4 g128", 1, 17, 20608, .flags = 0},
      {"plain", 2, 17, 10304, .flags = 0},
      {"i4 g128", 2, 2100, 1152, .flags = 0},
      {"i4 many rows", 33, 2200, 1152, .flags = 0},
      {"plain many rows", 2, 8500, 200, .flags = 0},
      {"i4 g128", 9, 4200, 640, .flags = 0},
      {"i8 row", 1, 8300, 384, .flags = IN_PLACE},
      {"i4 g128", 1, 17500, 128, .flags = UP},
      {"i8 row", 32, 4096, 1153, IN_PLACE, .x_at = PADDED},
      {"i4 g32", 3, 35001, 64, .flags = 0},
  };
  // clang-format on
  for (int i = 0; i < COUNT_OF(cases); ++i) check_matmul(cases[i], test_directly);
}
