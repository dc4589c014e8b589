// The tiled kernels, which a GPU takes for many rows, against the oracle and the decode kernel's
// bits.
#include "tests/kernels/matmul/call.h"
#include "tests/kernels/matmul/tiled_cases.h"

TestSuite(matmul_many_rows, .init = test_require_backend);
TestSuite(matmul_many_rows_bits, .init = test_require_backend);

// From here on no model is asked, and the tiled kernel runs if it can.
enum { LONG = 1024 };

// The CPU has one way for any number of rows.
static int64_t many(int64_t rows) { return test_on_gpu() ? rows : nbk_min(rows, 40); }

// Rows at the start, across an edge of every size of work tile, and at the end.
static void check_against_few_rows(matmul_case which) {
  matmul_call call;
  matmul_call_init(&call, which);
  test_directly(&call.call, which.seed);
  const int64_t few = nbk_min(which.m, 8);
  expect_same_in_batch(&call, 0, 1, 1);
  expect_same_in_batch(&call, nbk_min(124, which.m - few), few, 1);
  expect_same_in_batch(&call, which.m - nbk_min(which.m, 16), nbk_min(which.m, 16), 1);
  matmul_call_destroy(&call);
}

// Small enough for the sanitizers: each kind of kernel, and each way to scale.
Test(matmul_many_rows, every_kind) {
  const matmul_case cases[] = {
      {"plain", .flags = UP | BIAS, NBK_ACTIVATION_SILU},
      {"i4 g128", .flags = RESIDUAL | CONSTANT, .x = NBK_F16, .out = NBK_F16},
      {"u4 g32 offsets", .flags = NORM},
      {"nvfp4", .flags = ACCUMULATE, .out = NBK_BF16},
      {"e4m3 blocks", .flags = IN_PLACE},
      {"u8 g64 zeros", .flags = 0},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    matmul_case which = cases[i];
    which.m = many(LONG + 5);
    which.n = 35;
    which.k = 272;
    which.seed = (uint64_t)i;
    check_matmul(which, test_directly);
  }
}

// So few rows of the weight leave a Hopper card's blocks to share K. The splits are uneven.
Test(matmul_many_rows, split_k_across_a_cluster) {
  const matmul_case cases[] = {{"i4 g128", .flags = ACCUMULATE | CONSTANT},
                               {"plain packed", .flags = UP | BIAS, NBK_ACTIVATION_SILU},
                               {"e4m3 blocks", .flags = IN_PLACE}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    matmul_case which = cases[i];
    which.flags |= NO_WORKSPACE;
    which.m = many(narrow_shape.m);
    which.n = narrow_shape.n;
    which.k = narrow_shape.k;
    check_against_few_rows(which);
  }
}

// With a workspace they need no cluster, and a second kernel adds the splits.
Test(matmul_many_rows, split_k_through_the_workspace) {
  const matmul_case cases[] = {
      {"i4 g128", .flags = ACCUMULATE | CONSTANT, .out = NBK_BF16, .rest_at = ODD_BYTES},
      {"nvfp4", .flags = EVERY_STEP, NBK_ACTIVATION_SILU, .x = NBK_F16},
      {"e4m3 blocks", .flags = IN_PLACE | BIAS}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    matmul_case which = cases[i];
    which.m = many(workspace_shapes[0].m);
    which.n = workspace_shapes[0].n;
    which.k = workspace_shapes[0].k;
    check_against_few_rows(which);
  }
}

Test(matmul_many_rows_bits, every_scheme) {
  uint64_t seed = 0;
  for (const weight_scheme *scheme = weight_schemes; scheme->name; ++scheme) {
    const int ways = scheme->codes && works_in_place(scheme) ? 4 : 2;
    for (int i = 0; i < ways; ++i) {
      ++seed;
      // Nine K tiles make uneven splits.
      matmul_case which = {scheme->name,
                           many(LONG + 3),
                           i % 2 ? 75 : 141,
                           i % 2 ? 1104 : 400,
                           (i >= 2 ? IN_PLACE : 0) | (seed % 3 ? 0 : UP | BIAS),
                           .x = (seed + seed / 2) % 2 ? NBK_F16 : NBK_BF16,
                           .seed = seed};
      check_against_few_rows(which);
    }
  }
}

Test(matmul_many_rows_bits, every_step_format_and_placement) {
  const char *const schemes[] = {"plain", "i4 g128", "e4m3 row", "u4 act-order", "nf4"};
  const unsigned steps[] = {
      BIAS, RESIDUAL, ACCUMULATE, UP, NORM, EVERY_STEP, EVERY_STEP | ACCUMULATE};
  const nbk_dtype outputs[] = {NBK_F32, NBK_BF16, NBK_F16};
  for (int i = 0; i < COUNT_OF(schemes) * COUNT_OF(steps); ++i) {
    const matmul_case which = {schemes[i % COUNT_OF(schemes)],
                               many(LONG + i),
                               131 + i,
                               200 + 8 * i,
                               steps[i % COUNT_OF(steps)] | IN_PLACE,
                               i % 4,
                               .out = outputs[i % 3],
                               .x_at = i % 2 ? PADDED : DENSE,
                               .weight_at = PADDED,
                               .out_at = i / 2 % PLACEMENTS,
                               .rest_at = i / 3 % PLACEMENTS,
                               .seed = (uint64_t)i};
    check_against_few_rows(which);
  }
}

// host/config_test.c checks that on an H100 these reach every size of tile and kind of cluster.
Test(matmul_many_rows_bits, every_config) {
  const char *const schemes[] = {"i4 g128",      "plain", "e4m3 blocks",
                                 "u4 g32 zeros", "mxfp4", "plain packed"};
  for (int i = 0; i < COUNT_OF(tiled_shapes) * (test_on_gpu() ? COUNT_OF(schemes) : 0) + 1; ++i) {
    const tiled_shape shape = tiled_shapes[i % COUNT_OF(tiled_shapes)];
    const matmul_case which = {schemes[i / COUNT_OF(tiled_shapes) % COUNT_OF(schemes)],
                               shape.m,
                               shape.n,
                               shape.k,
                               IN_PLACE | CONSTANT | NO_WORKSPACE,
                               .seed = (uint64_t)i};
    check_against_few_rows(which);
  }
}

// Likewise. The whole call is repeated with workspaces that hold fewer and fewer sums.
Test(matmul_many_rows_bits, any_size_of_workspace) {
  const char *const schemes[] = {"i4 g128", "plain packed", "e4m3 row", "u4 g32 offsets", "nf4"};
  for (int i = 0; i < (test_on_gpu() ? COUNT_OF(workspace_shapes) * COUNT_OF(schemes) : 1); ++i) {
    const tiled_shape shape = workspace_shapes[i % COUNT_OF(workspace_shapes)];
    matmul_call call;
    matmul_call_init(&call, (matmul_case){schemes[i / COUNT_OF(workspace_shapes)], many(shape.m),
                                          shape.n, shape.k, IN_PLACE | RESIDUAL,
                                          .out = i % 2 ? NBK_BF16 : NBK_F32, .seed = (uint64_t)i});
    test_directly(&call.call, call.which.seed);
    expect_same_in_batch(&call, 0, 1, 1);
    for (uint64_t bytes = (uint64_t)call.workspace.view.shape[0] / 2; bytes > 0; bytes /= 16) {
      test_tensor_verify_guards(&call.workspace, call.call.label);
      test_tensor_destroy(&call.workspace);
      call.workspace = create_scratch(ODD_BYTES, bytes);
      expect_same_in_batch(&call, 0, call.which.m, 1);
    }
    matmul_call_destroy(&call);
  }
}

Test(matmul_many_rows_bits, overlapped_and_from_a_graph) {
  const matmul_case cases[] = {{"i4 g128", .flags = RESIDUAL | BIAS | CONSTANT},
                               {"plain", .flags = EVERY_STEP},
                               {"e4m3 blocks", .flags = IN_PLACE | ACCUMULATE | CONSTANT}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    matmul_case which = cases[i];
    which.m = many(LONG);
    which.n = 300;
    which.k = 256;
    check_matmul(which, test_every_way);
    which.n = narrow_shape.n;
    which.k = narrow_shape.k;
    check_matmul(which, test_every_way);
    which.m = many(workspace_shapes[0].m);
    which.n = workspace_shapes[0].n;
    which.k = workspace_shapes[0].k;
    check_matmul(which, test_every_way);
  }
}
