// What a matmul refuses, and that it then writes nothing.
#include <stdlib.h>

#include "tests/kernels/matmul/call.h"
#include "tests/support/op.h"

TestSuite(matmul_refusal, .init = test_require_backend);

static matmul_call call;

// Copies of the call's arguments, for a test to spoil.
static nbk_exec exec;
static nbk_view out, x, bias, up_bias, norm, residual;
static nbk_weight weight, up;
static nbk_matmul_options options;

static void reset(void) {
  exec = matmul_exec(&call, NULL);
  out = call.out.view;
  x = call.x.view;
  bias = call.biases[0].view;
  up_bias = call.biases[1].view;
  norm = call.norm.view;
  residual = call.residual.view;
  weight = call.weights[0].weight;
  up = call.weights[1].weight;
  options = (nbk_matmul_options){sizeof options, 0, &bias, &residual, &up, &up_bias, .norm = &norm};
}

static void set_up(const char *scheme) {
  matmul_call_init(&call, (matmul_case){scheme, 4, 6, 256, .flags = EVERY_STEP | IN_PLACE});
  test_directly(&call.call, 1);
  fill_with_noise(&call.out);
  reset();
}

static void check_nothing_written(void) {
  test_tensor_verify(&call.out, "a refused matmul");
  matmul_call_destroy(&call);
}

#define REFUSED(change, status, words)                                             \
  do {                                                                             \
    change;                                                                        \
    EXPECT_REFUSAL(nbk_matmul(&exec, &out, &x, &weight, &options), status, words); \
    reset();                                                                       \
  } while (0)

static void refuse_views(void) {
  EXPECT_REFUSAL(nbk_matmul(&exec, NULL, &x, &weight, NULL), NBK_INVALID, "matmul: out is NULL");
  EXPECT_REFUSAL(nbk_matmul(&exec, &out, NULL, &weight, NULL), NBK_INVALID, "x is NULL");
  REFUSED(bias.data = NULL, NBK_INVALID, "options->bias has elements, but its data is NULL");
  REFUSED(x.dtype = NBK_F32, NBK_UNSUPPORTED, "x is f32, and must be f16 or bf16");
  REFUSED(x.dtype = NBK_F16, NBK_UNSUPPORTED, "x is f16 and weight is bf16");
  REFUSED(out.dtype = NBK_I32, NBK_UNSUPPORTED, "out is i32, and must be f32, f16 or bf16");
  REFUSED(norm.dtype = NBK_F8_E4M3, NBK_UNSUPPORTED, "options->norm is f8_e4m3");
  REFUSED(residual.dtype = 99, NBK_INVALID, "options->residual has the unknown dtype 99");
  REFUSED(x.rank = 0, NBK_INVALID, "must be [M, K], [K] or [B, M, K]");
  REFUSED((x.rank = 3, x.shape[2] = 1), NBK_INVALID, "x has shape [4, 256, 1]");
  REFUSED(x.shape[1] = 255, NBK_INVALID, "x has shape [4, 255], and must have [4, 256]");
  REFUSED(out.shape[0] = 3, NBK_INVALID, "out has shape [3, 6], and must have [4, 6]");
  REFUSED(bias.shape[0] = 5, NBK_INVALID, "options->bias has shape [5], and must have [6]");
  REFUSED(up_bias.rank = 0, NBK_INVALID, "options->up_bias has shape []");
  REFUSED(norm.shape[0] = 6, NBK_INVALID, "options->norm has shape [6], and must have [256]");
  REFUSED(residual.rank = 1, NBK_INVALID, "options->residual has shape [4]");
}

static void refuse_overlaps(void) {
  REFUSED(out.strides[0] = 0, NBK_INVALID, "may overlap itself");
  REFUSED(x.data = out.data, NBK_INVALID, "out and x overlap");
  REFUSED(bias.data = out.data, NBK_INVALID, "out and options->bias overlap");
  REFUSED(up_bias.data = out.data, NBK_INVALID, "out and options->up_bias overlap");
  REFUSED(norm.data = out.data, NBK_INVALID, "out and options->norm overlap");
  REFUSED((residual = out, residual.offset = 1), NBK_INVALID, "out and options->residual overlap");
  REFUSED((residual = out, residual.dtype = NBK_F16), NBK_INVALID, "options->residual overlap");
  REFUSED((residual = out, residual.strides[0] = 0), NBK_INVALID, "options->residual overlap");
  REFUSED(out.data = call.weights[0].source.codes.data, NBK_INVALID, "out and weight overlap");
  REFUSED(out.data = call.weights[1].source.codes.data, NBK_INVALID, "out and options->up overlap");
}

static void refuse_activations(void) {
  REFUSED(options.limit = -1, NBK_INVALID, "options->limit is -1");
  REFUSED(options.limit = NAN, NBK_INVALID, "options->limit is nan");
  REFUSED((options.limit = 1, options.up = NULL), NBK_INVALID, "limit needs both a gate and an up");
  REFUSED((options.activation = NBK_ACTIVATION_SWIGLU_OAI, options.up = NULL), NBK_INVALID,
          "SWIGLU_OAI needs both a gate and an up");
  REFUSED((options.activation = NBK_ACTIVATION_SOFT_CAP, options.limit = 30), NBK_INVALID,
          "SOFT_CAP takes no up");
  REFUSED((options.activation = NBK_ACTIVATION_SOFT_CAP, options.up = NULL), NBK_INVALID,
          "limit is 0; NBK_ACTIVATION_SOFT_CAP needs");
  REFUSED(options.activation = 8, NBK_INVALID, "options->activation is 8");
  REFUSED(options.activation = -1, NBK_INVALID, "options->activation is -1");
}

static void refuse_options(void) {
  REFUSED(options.struct_size = 8, NBK_INVALID, "struct_size");
  REFUSED(options.flags = 2, NBK_UNSUPPORTED, "options->flags is 0x2");
  REFUSED(options.reserved = 1, NBK_INVALID, "options->reserved must be 0");
  REFUSED(options.epsilon = -1, NBK_INVALID, "options->epsilon is -1");
  REFUSED(options.epsilon = NAN, NBK_INVALID, "options->epsilon is nan");
  REFUSED(options.epsilon = INFINITY, NBK_INVALID, "options->epsilon is inf");
  REFUSED((options.epsilon = 1, options.norm = NULL), NBK_INVALID, "0 without options->norm");
  REFUSED(options.up = NULL, NBK_INVALID, "an options->up_bias, but no options->up");
  REFUSED(exec.flags = 2, NBK_UNSUPPORTED, "exec->flags is 0x2");
  if (!test_on_gpu()) {
    REFUSED(exec.stream = &exec, NBK_INVALID, "nothing is on a GPU");
    return;
  }
  REFUSED(x = call.x.expected, NBK_INVALID, "x in unpinned host memory");
  REFUSED(exec.workspace = NULL, NBK_INVALID, "exec->workspace has 0 bytes");
  REFUSED(--exec.workspace_bytes, NBK_INVALID, "and this call needs");
  REFUSED(exec.workspace = x.data, NBK_INVALID, "overlap");
}

static void refuse_weights(void) {
  EXPECT_REFUSAL(nbk_matmul(&exec, &out, &x, NULL, NULL), NBK_INVALID, "weight is NULL");
  REFUSED(weight = (nbk_weight){0}, NBK_INVALID, "weight was changed, or not made by");
  REFUSED(--weight.rows, NBK_INVALID, "weight was changed");
  REFUSED(--up.columns, NBK_INVALID, "options->up was changed");
  for (int i = 0; i < COUNT_OF(weight.opaque); ++i)
    REFUSED(weight.opaque[i] ^= UINT64_C(1) << i % 64, NBK_INVALID, "weight was changed");
}

static void refuse_workspace_queries(void) {
  uint64_t bytes = 7;
  EXPECT_REFUSAL(nbk_matmul_workspace(NULL, 1, &weight, NULL), NBK_INVALID, "bytes is NULL");
  EXPECT_REFUSAL(nbk_matmul_workspace(&bytes, 1, NULL, NULL), NBK_INVALID, "weight is NULL");
  EXPECT_REFUSAL(nbk_matmul_workspace(&bytes, -1, &weight, NULL), NBK_INVALID, "rows is -1");
  if (test_on_gpu()) {
    EXPECT_REFUSAL(nbk_matmul_workspace(&bytes, INT64_MAX, &weight, &options), NBK_TOO_LARGE,
                   "2^56");
  }
  cr_expect_eq(bytes, 7);
  REQUIRE_OK(nbk_matmul_workspace(&bytes, 16, &weight, NULL));
  cr_expect_eq(bytes, 0);
}

Test(matmul_refusal, bad_arguments) {
  set_up("plain");
  refuse_views();
  refuse_overlaps();
  refuse_options();
  refuse_activations();
  refuse_weights();
  refuse_workspace_queries();
  check_nothing_written();
}

Test(matmul_refusal, unlike_pairs) {
  static const char unlike[] = "must have the same formats, parts and groups";
  set_up("i8 row");
  const matmul_case others[] = {{"i8 row", .n = 7, .k = 256, IN_PLACE},
                                {"i8 row", .n = 6, .k = 255, IN_PLACE},
                                {"i8 row", .n = 6, .k = 256},
                                {"i8 g32", .n = 6, .k = 256, IN_PLACE},
                                {"i8 row zeros", .n = 6, .k = 256, IN_PLACE},
                                {"e4m3 row", .n = 6, .k = 256, IN_PLACE},
                                {"plain", .n = 6, .k = 256}};
  for (int i = 0; i < COUNT_OF(others); ++i) {
    matmul_call other;
    matmul_call_init(&other, others[i]);
    REFUSED(up = other.weights[0].weight, i < 2 ? NBK_INVALID : NBK_UNSUPPORTED,
            i < 2 ? "weight has shape [6, 256] and options->up" : unlike);
    matmul_call_destroy(&other);
  }
  check_nothing_written();
}

// These differ, but not in how a GPU tiles them. Either answer keeps the contract; a wrong sum does
// not.
Test(matmul_refusal, nearly_like_pairs_are_refused_or_right) {
  const char *const pairs[][2] = {
      {"e4m3 row", "e4m3 blocks"}, {"e4m3 blocks", "e4m3 tensor"}, {"i8 all rows g48", "i8 tensor"},
      {"nvfp4", "nvfp4 dividing"}, {"i4 row", "i4 g256"},          {"i4 g256", "i4 row"},
      {"i4 g20", "i4 g24"}};
  for (int i = 0; i < 2 * COUNT_OF(pairs); ++i) {
    matmul_case which = {pairs[i / 2][0], 3, 140, 640, .flags = i % 2 ? IN_PLACE : 0};
    if (i / 2 == COUNT_OF(pairs) - 1) which.k = 40;  // Two groups of either size.
    matmul_call_init(&call, which);
    matmul_call other;
    which.scheme = pairs[i / 2][1];
    matmul_call_init(&other, which);
    uint64_t bytes;
    call.options.up = &other.weights[0].weight;
    const nbk_status status =
        nbk_matmul_workspace(&bytes, 3, &call.weights[0].weight, &call.options);
    matmul_call_destroy(&other);
    matmul_call_destroy(&call);
    if (status == NBK_UNSUPPORTED) continue;
    which.scheme = pairs[i / 2][0];
    which.up_scheme = pairs[i / 2][1];
    which.flags |= UP;
    check_matmul(which, test_directly);
  }
}
