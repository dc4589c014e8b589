// What a fill refuses, and that it then writes nothing.
#include "tests/kernels/convert/fill/call.h"

static test_tensor target;

static void set_up(void) {
  test_require_backend();
  uint64_t random = 1;
  target = test_tensor_create(NBK_U64, CONTIGUOUS(4, 6));
  test_tensor_scramble(&target, &random);
  test_tensor_upload(&target);
}

// Criterion ignores assertions in a suite's fini, so each test ends with this.
static void check_nothing_written(void) {
  test_tensor_verify(&target, "a refused fill");
  test_tensor_destroy(&target);
}

TestSuite(fill_refusal, .init = set_up);

Test(fill_refusal, bad_parameters) {
  static const struct {
    fill_recipe recipe;
    const char *words;
  } cases[] = {
      {{UNIFORM, NBK_F32, 1, 1}, "nbk_fill_uniform: [low, high) is [1, 1), which holds no value"},
      {{UNIFORM, NBK_F32, NAN, 1}, "holds no value"},
      {{UNIFORM, NBK_BF16, 256.5, 258}, "holds no value of bf16"},
      {{UNIFORM, NBK_F4_E2M1, 6.5, 8}, "holds no value"},
      {{UNIFORM, NBK_F8_E8M0, 0, 0x1p-127}, "holds no value"},
      {{UNIFORM, NBK_I8, 0.25, 1}, "holds no value of i8"},
      {{UNIFORM, NBK_F64, 0, INFINITY}, "leaves the range of f64"},
      {{UNIFORM, NBK_F32, -1e39, 0}, "leaves the range"},
      {{UNIFORM, NBK_F16, 0, 65537}, "leaves the range"},
      {{UNIFORM, NBK_F8_E8M0, -1, 1}, "leaves the range"},
      {{UNIFORM, NBK_I8, 0, 128.5}, "leaves the range"},
      {{UNIFORM, NBK_U4, -1, 3}, "leaves the range"},
      {{INTEGERS, NBK_I32, 1, 0}, "nbk_fill_integers: low is 1 and max 0"},
      {{INTEGERS, NBK_U64, -1, 5}, "as u64, low is greater"},
      {{INTEGERS, NBK_I4, 0, 8}, "only from -8 to 7"},
      {{INTEGERS, NBK_U32, -1, 8}, "only from 0 to 4294967295"},
      {{INTEGERS, NBK_BF16, 0, 257}, "only from -256 to 256"},
      {{INTEGERS, NBK_F6_E2M3, -8, 0}, "only from -7 to 7"},
      {{INTEGERS, NBK_F8_E8M0, 0, 2}, "only from 1 to 2"},
      {{NORMAL, NBK_F32, 0, -1}, "nbk_fill_normal: mean is 0 and deviation -1"},
      {{NORMAL, NBK_F64, NAN, 1}, "finite in f64"},
      {{NORMAL, NBK_F16, 0, 1e39}, "finite in f32"},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    nbk_view out = target.view;
    out.dtype = cases[i].recipe.dtype;
    EXPECT_REFUSAL(run_recipe(&cases[i].recipe, NULL, &out, NULL), NBK_INVALID, cases[i].words);
  }
  check_nothing_written();
}

#define EXPECT_FILL_REFUSED(change, status, words)                      \
  do {                                                                  \
    nbk_view out = target.view;                                         \
    nbk_fill_options options = {.struct_size = sizeof options};         \
    change;                                                             \
    EXPECT_REFUSAL(nbk_fill_bits(NULL, &out, &options), status, words); \
  } while (0)

Test(fill_refusal, bad_outputs) {
  EXPECT_REFUSAL(nbk_fill_constant(NULL, NULL, 0), NBK_INVALID, "nbk_fill_constant: out is NULL");
  EXPECT_FILL_REFUSED(out.dtype = 99, NBK_INVALID, "unknown dtype 99");
  EXPECT_FILL_REFUSED(out.strides[0] = 0, NBK_INVALID, "may overlap itself");
  EXPECT_FILL_REFUSED((out.dtype = NBK_I4, out.strides[0] = 7), NBK_UNSUPPORTED, "start a byte");
  EXPECT_FILL_REFUSED(out.device = nbk_cuda(4096), NBK_UNAVAILABLE, "nbk_fill_bits: ");
  check_nothing_written();
}

Test(fill_refusal, bad_options) {
  const int64_t backwards[] = {6, -1};
  const int64_t huge[] = {INT64_MAX, 1};
  EXPECT_FILL_REFUSED(options.struct_size = 40, NBK_INVALID, "struct_size");
  EXPECT_FILL_REFUSED(options.flags = 1, NBK_UNSUPPORTED, "flags is 1");
  EXPECT_FILL_REFUSED(options.first_index = -1, NBK_INVALID, "first_index is -1");
  EXPECT_FILL_REFUSED(options.index_strides = backwards, NBK_INVALID, "[6, -1]");
  EXPECT_FILL_REFUSED(options.index_strides = huge, NBK_TOO_LARGE, "2^55");
  EXPECT_FILL_REFUSED(options.first_index = (INT64_C(1) << 55) - 23, NBK_TOO_LARGE, "2^55");
  check_nothing_written();
}

Test(fill_refusal, bad_device_offsets) {
  nbk_view one = target.view;
  one.rank = 0;
  EXPECT_FILL_REFUSED(options.device_offset = &out, NBK_INVALID, "u64 of shape [4, 6]");
  EXPECT_FILL_REFUSED(options.device_offset = &one, NBK_INVALID, "overlap");
  one.dtype = NBK_U32;
  EXPECT_FILL_REFUSED(options.device_offset = &one, NBK_INVALID, "must be one u64 or i64");
  one.dtype = NBK_U64;
  one.device = nbk_cpu();
  EXPECT_FILL_REFUSED((options.device_offset = &one, out.device = nbk_cuda(0)), NBK_INVALID,
                      "options->device_offset in unpinned host memory");
  check_nothing_written();
}
