// What a cast refuses, and that it then writes nothing.
#include "tests/support/harness.h"

static test_tensor target;
static test_tensor source;
static nbk_view out;
static nbk_view in;

static void set_up(void) {
  test_require_backend();
  uint64_t random = 1;
  target = test_tensor_create(NBK_F32, CONTIGUOUS(4, 6));
  source = test_tensor_create(NBK_BF16, CONTIGUOUS(4, 6));
  test_tensor_scramble(&target, &random);
  test_tensor_upload(&target);
  out = target.view;
  in = source.view;
}

// Criterion ignores assertions in a suite's fini, so each test ends with this.
static void check_nothing_written(void) {
  test_tensor_verify(&target, "a refused cast");
  test_tensor_destroy(&target);
  test_tensor_destroy(&source);
}

TestSuite(cast_refusal, .init = set_up);

#define EXPECT_CAST_REFUSED(change, status, words)                  \
  do {                                                              \
    change;                                                         \
    EXPECT_REFUSAL(nbk_cast(NULL, &out, &in, NULL), status, words); \
    out = target.view;                                              \
    in = source.view;                                               \
  } while (0)

Test(cast_refusal, bad_views) {
  EXPECT_REFUSAL(nbk_cast(NULL, NULL, &in, NULL), NBK_INVALID, "nbk_cast: out is NULL");
  EXPECT_CAST_REFUSED(in.data = NULL, NBK_INVALID, "in has elements, but its data is NULL");
  EXPECT_CAST_REFUSED(in.dtype = 99, NBK_INVALID, "in has the unknown dtype 99");
  EXPECT_CAST_REFUSED(out.rank = 9, NBK_TOO_LARGE, "out has rank 9");
  EXPECT_CAST_REFUSED(in.shape[1] = -6, NBK_INVALID, "[4, -6]");
  EXPECT_CAST_REFUSED(in.shape[1] = 5, NBK_INVALID, "out has shape [4, 6] and in has [4, 5]");
  EXPECT_CAST_REFUSED(in.strides[0] = INT64_MIN, NBK_TOO_LARGE, "2^56");
  EXPECT_CAST_REFUSED(in.offset = INT64_MAX, NBK_TOO_LARGE, "2^56");
  EXPECT_CAST_REFUSED(in.device.kind = 7, NBK_INVALID, "unknown device kind 7");
  check_nothing_written();
}

Test(cast_refusal, overlap) {
  EXPECT_CAST_REFUSED(out.strides[0] = 0, NBK_INVALID, "may overlap itself");
  EXPECT_CAST_REFUSED(out.strides[0] = 5, NBK_INVALID, "may overlap itself");
  EXPECT_CAST_REFUSED(in.data = out.data, NBK_INVALID, "out and in overlap");
  EXPECT_CAST_REFUSED((in = out, in.offset = 23), NBK_INVALID, "out and in overlap");
  EXPECT_CAST_REFUSED((in = out, in.strides[0] = 1, in.strides[1] = 4), NBK_INVALID, "overlap");
  check_nothing_written();
}

Test(cast_refusal, sub_byte_output_that_shares_bytes) {
  EXPECT_CAST_REFUSED((out.dtype = NBK_I4, out.strides[0] = 7), NBK_UNSUPPORTED, "start a byte");
  EXPECT_CAST_REFUSED((out.dtype = NBK_I4, out.strides[0] = 8, out.offset = 1), NBK_UNSUPPORTED,
                      "start a byte");
  check_nothing_written();
}

Test(cast_refusal, mixed_devices) {
  EXPECT_CAST_REFUSED((out.device = nbk_cuda(0), in.device = nbk_cpu()), NBK_INVALID, "unpinned");
  EXPECT_CAST_REFUSED((out.device = nbk_cuda(0), in.device = nbk_cuda(1)), NBK_INVALID, "device 1");
  EXPECT_CAST_REFUSED(out.device = in.device = nbk_cuda(4096), NBK_UNAVAILABLE, "nbk_cast: ");
  const nbk_exec exec = nbk_exec_on(&out);
  out.device = in.device = nbk_cpu();
  EXPECT_REFUSAL(nbk_cast(&exec, &out, &in, NULL), NBK_INVALID, "a stream was given");
  check_nothing_written();
}

Test(cast_refusal, options) {
  const uint32_t size = sizeof(nbk_cast_options);
  EXPECT_REFUSAL(nbk_cast(NULL, &out, &in, &(nbk_cast_options){0}), NBK_INVALID,
                 "options->struct_size is 0");
  EXPECT_REFUSAL(nbk_cast(NULL, &out, &in, &(nbk_cast_options){size, 3, 0}), NBK_INVALID,
                 "overflow is 3");
  EXPECT_REFUSAL(nbk_cast(NULL, &out, &in, &(nbk_cast_options){size, 0, -1}), NBK_INVALID,
                 "rounding is -1");
  EXPECT_REFUSAL(nbk_cast(NULL, &out, &in, &(nbk_cast_options){size, 0, NBK_ROUND_TOWARD_ZERO}),
                 NBK_UNSUPPORTED, "out is f32");
  out.dtype = NBK_I32;
  EXPECT_REFUSAL(nbk_cast(NULL, &out, &in, &(nbk_cast_options){size, NBK_OVERFLOW_NONFINITE, 0}),
                 NBK_INVALID, "i32 has no infinity or NaN");
  nbk_exec exec = nbk_exec_on(NULL);
  exec.flags = 6;
  EXPECT_REFUSAL(nbk_cast(&exec, &out, &in, NULL), NBK_UNSUPPORTED, "exec->flags is 0x6");
  check_nothing_written();
}

Test(cast_refusal, options_of_a_newer_caller_only_if_it_uses_them) {
  struct {
    nbk_cast_options known;
    int32_t added;
  } newer = {{.struct_size = sizeof newer}, 1};
  out.shape[0] = in.shape[0] = 0;
  EXPECT_REFUSAL(nbk_cast(NULL, &out, &in, &newer.known), NBK_UNSUPPORTED, "newer version");
  newer.added = 0;
  cr_expect_eq(nbk_cast(NULL, &out, &in, &newer.known), NBK_OK);
  check_nothing_written();
}
