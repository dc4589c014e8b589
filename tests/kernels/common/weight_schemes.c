// The schemes that weights are tested in.
#include "tests/kernels/common/weights.h"
#include "tests/support/oracle.h"

// clang-format off
const weight_scheme weight_schemes[] = {
    {"plain", .codes = 0},
    {"plain packed", .is_packed = true},
    {"plain many rows", .is_packed = true, .pack_flags = NBK_PACK_MANY_ROWS},
    {"e4m3 tensor", NBK_F8_E4M3, NBK_F32, .group = {0, 0}},
    {"e4m3 row", NBK_F8_E4M3, NBK_F32, .group = {1, 0}},
    {"e4m3 blocks", NBK_F8_E4M3, NBK_F32, .group = {128, 128}},
    {"e4m3 blocks e8m0", NBK_F8_E4M3, NBK_F8_E8M0, .group = {128, 128}},
    {"e4m3 g64 zeros", NBK_F8_E4M3, NBK_BF16, {1, 64}, .zero_points = NBK_I8},
    {"mxfp8", NBK_F8_E4M3, NBK_F8_E8M0, .group = {1, 32}},
    {"e5m2 row", NBK_F8_E5M2, NBK_BF16, .group = {1, 0}},
    {"e5m2 3x32", NBK_F8_E5M2, NBK_F32, .group = {3, 32}},
    {"e4m3fnuz g128", NBK_F8_E4M3FNUZ, NBK_F32, .group = {1, 128}},
    {"e5m2fnuz tensor", NBK_F8_E5M2FNUZ, NBK_BF16, {0, 0}, .tensor_scale = NBK_F16},
    {"mxfp6 e2m3", NBK_F6_E2M3, NBK_F8_E8M0, .group = {1, 32}},
    {"e3m2 row", NBK_F6_E3M2, NBK_F16, .group = {1, 0}},
    {"i8 tensor", NBK_I8, NBK_F32, .group = {0, 0}},
    {"i8 row", NBK_I8, NBK_BF16, .group = {1, 0}},
    {"i8 row zeros", NBK_I8, NBK_F32, {1, 0}, .zero_points = NBK_I8},
    {"i8 g32", NBK_I8, NBK_F16, .group = {1, 32}},
    {"i8 g16 offsets", NBK_I8, NBK_F32, {1, 16}, .offsets = NBK_BF16},
    {"i8 g100", NBK_I8, NBK_F32, .group = {1, 100}},
    {"i8 all rows g48", NBK_I8, NBK_F32, {0, 48}, .tensor_scale = NBK_F32, .divides = true},
    {"u8 g128 zeros", NBK_U8, NBK_F16, {1, 128}, .zero_points = NBK_U8},
    {"u8 g64 zeros", NBK_U8, NBK_BF16, {1, 64}, .zero_points = NBK_U8},
    {"u8 g256 signed zeros", NBK_U8, NBK_F32, {1, 256}, .zero_points = NBK_I8},
    {"u8 row float zeros", NBK_U8, NBK_F32, {1, 0}, .zero_points = NBK_F32},
    {"u8 act-order", NBK_U8, NBK_F16, {1, 32}, .zero_points = NBK_U8, .has_index = true},
    {"table8 g64", NBK_U8, NBK_F32, {1, 64}, .has_table = true},
    {"table8 row", NBK_U8, NBK_F16, {1, 0}, .has_table = true},
    {"i4 tensor", NBK_I4, NBK_F32, .group = {0, 0}},
    {"i4 row", NBK_I4, NBK_BF16, .group = {1, 0}},
    {"i4 g16", NBK_I4, NBK_F8_E4M3, .group = {1, 16}},
    {"i4 g20", NBK_I4, NBK_F16, .group = {1, 20}},
    {"i4 g24", NBK_I4, NBK_F16, .group = {1, 24}},
    {"i4 g32", NBK_I4, NBK_F16, .group = {1, 32}},
    {"i4 g48", NBK_I4, NBK_BF16, .group = {1, 48}},
    {"i4 g64 zeros", NBK_I4, NBK_F32, {1, 64}, .zero_points = NBK_I4},
    {"i4 g128", NBK_I4, NBK_F16, .group = {1, 128}},
    {"i4 many rows", NBK_I4, NBK_F16, {1, 128}, .pack_flags = NBK_PACK_MANY_ROWS},
    {"i4 g128 zeros", NBK_I4, NBK_BF16, {1, 128}, .zero_points = NBK_I8},
    {"i4 g128 float zeros", NBK_I4, NBK_F16, {1, 128}, .zero_points = NBK_BF16},
    {"i4 g256", NBK_I4, NBK_F8_E4M3, {1, 256}, .tensor_scale = NBK_BF16},
    {"i4 act-order uneven", NBK_I4, NBK_BF16, {1, 40}, .has_index = true, .spare_groups = 3},
    {"u4 g32 zeros", NBK_U4, NBK_F16, {1, 32}, .zero_points = NBK_U4},
    {"u4 g128 zeros", NBK_U4, NBK_F16, {1, 128}, .zero_points = NBK_U8},
    {"u4 g100 zeros", NBK_U4, NBK_F32, {1, 100}, .zero_points = NBK_I8},
    {"u4 row zeros", NBK_U4, NBK_F16, {1, 0}, .zero_points = NBK_U4},
    {"u4 tensor wide zeros", NBK_U4, NBK_F32, {0, 0}, .zero_points = NBK_I16},
    {"u4 g64 float zeros", NBK_U4, NBK_F16, {1, 64}, .zero_points = NBK_F16},
    {"u4 g32 offsets", NBK_U4, NBK_F32, {1, 32}, .offsets = NBK_F32},
    {"u4 g128 everything", NBK_U4, NBK_F16, {1, 128}, .zero_points = NBK_U4, .offsets = NBK_F16,
     .tensor_scale = NBK_F32},
    {"u4 act-order", NBK_U4, NBK_F16, {1, 128}, .zero_points = NBK_U8, .has_index = true},
    {"u4 act-order offsets", NBK_U4, NBK_F32, {1, 24}, .offsets = NBK_F8_E4M3, .has_index = true},
    {"i2 g16", NBK_I2, NBK_F32, .group = {1, 16}},
    {"u2 g16 offsets", NBK_U2, NBK_F32, {1, 16}, .offsets = NBK_F32},
    {"u2 g64 zeros", NBK_U2, NBK_F16, {1, 64}, .zero_points = NBK_U2},
    {"table2 g128", NBK_U2, NBK_BF16, {1, 128}, .has_table = true},
    {"u1 g32 float zeros", NBK_U1, NBK_F32, {1, 32}, .zero_points = NBK_BF16},
    {"signs g128", NBK_U1, NBK_F16, .group = {1, 128}},
    {"mxfp4", NBK_F4_E2M1, NBK_F8_E8M0, .group = {1, 32}},
    {"nvfp4", NBK_F4_E2M1, NBK_F8_E4M3, {1, 16}, .tensor_scale = NBK_F32},
    {"nvfp4 dividing", NBK_F4_E2M1, NBK_F8_E4M3, {1, 16}, .tensor_scale = NBK_F32, .divides = true},
    {"nf4", NBK_U4, NBK_F32, {1, 64}, .has_table = true},
    {"nf4 g128", NBK_U4, NBK_BF16, {1, 128}, .has_table = true},
    {"nf4 g32 zeros", NBK_U4, NBK_F16, {1, 32}, .zero_points = NBK_F32, .has_table = true},
    {0},
};
// clang-format on

const weight_scheme *weight_scheme_named(const char *name) {
  // Not in the list, since it cannot be packed.
  static const weight_scheme f32 = {"f32", .is_f32 = true};
  if (strcmp(name, f32.name) == 0) return &f32;
  const weight_scheme *found = weight_schemes;
  while (found->name && strcmp(found->name, name) != 0) ++found;
  REQUIRE(found->name, "there is no scheme \"%s\"", name);
  return found;
}

bool works_in_place(const weight_scheme *scheme) {
  if (!scheme->codes) return !scheme->is_packed;
  return oracle_bits(scheme->codes) == 8 && !scheme->has_index && scheme->group[1] % 16 == 0;
}
