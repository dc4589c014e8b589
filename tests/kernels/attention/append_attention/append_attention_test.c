// nbk_append_attention gives the bits of the two calls, whichever kernels it takes.
#include "tests/kernels/attention/append_attention/rig.h"
#include "tests/support/op.h"
#include "tests/support/random.h"

TestSuite(append_attention, .init = test_require_backend);
TestSuite(append_attention_sweep, .init = test_require_backend);

static const int32_t head_sizes[] = {64, 128, 256};
static const int32_t ratios[] = {1, 3, 4, 8, 12};
static const int32_t page_sizes[] = {16, 64, 256, 7};
// Around the ends of a page, of a tile, of a segment, of the large heads' short segments, and of
// eight segments.
static const int32_t edges[] = {0,   1,   15,   16,   17,   127,  128,  129,  255,
                                256, 257, 1023, 1024, 1025, 2047, 2048, 2049, 5003};

#define ANY_OF(array, random) (array)[random_int(random, 0, COUNT_OF(array) - 1)]

// Draws each common feature, and the settings that go with them. Most cases have all promises.
static fused_case with_any_options(fused_case which) {
  uint64_t random = which.seed;
  for (int i = 0; i < COMMON_FEATURES; ++i)
    which.features |= (uint64_t)(random_int(&random, 0, 3) == 0) << i;
  if (random_int(&random, 0, 2)) which.features |= ALL_PROMISES;
  which.angles = ANY_OF(float_formats, &random);
  which.weights = ANY_OF(float_formats, &random);
  which.rotation = (fused_rotation)nbk_max(random_int(&random, -2, ROTATION_KINDS - 1), 0);
  return which;
}

Test(append_attention, lengths) {
  for (int i = 0; i < COUNT_OF(edges) * COUNT_OF(head_sizes); ++i) {
    const int32_t length = edges[i % COUNT_OF(edges)];
    const fused_case which = {.batch = 1 + i % 4 / 2 * 2,
                              .lengths = {length, edges[i % 11], edges[i % 7]},
                              .heads = length < 1000 ? 2 : 1,
                              .ratio = ratios[i % COUNT_OF(ratios)],
                              .head_size = head_sizes[i / COUNT_OF(edges)],
                              .page_size = page_sizes[(i + i / 4) % COUNT_OF(page_sizes)],
                              .seed = (uint64_t)i};
    fused_check(with_any_options(which), i % 7 == 0 ? FROM_GRAPH : TWO_WAYS);
  }
  // Segments grow at 8,192 and again at 16,384.
  fused_check(
      (fused_case){.lengths = {20000}, .heads = 1, .head_size = 64, .features = ALL_PROMISES},
      TWO_WAYS);
  fused_check((fused_case){16,
                           {300, 0, 1, 2100, 17, 256, 5, 0, 129, 64, 513, 2, 16, 33, 257, 90},
                           .head_size = 64,
                           .features = ALL_PROMISES},
              FROM_GRAPH);
}

// Each call has the next head size, and each sixth the other format.
static fused_case small_case(uint64_t *count) {
  const uint64_t seed = ++*count;
  return (fused_case){3,
                      {270, 9, 40},
                      .head_size = head_sizes[seed % 3],
                      .features = ALL_PROMISES | (seed / 6 % 2 ? WITH(F16) : 0),
                      .seed = seed};
}

Test(append_attention, each_option_alone) {
  uint64_t count = 0;
  for (int feature = FEATURE_HEAD_MAJOR; feature < FEATURES; ++feature) {
    fused_case which = small_case(&count);
    which.features |= UINT64_C(1) << feature;
    if (feature == FEATURE_LATENT) which.head_size = 576;
    fused_check(which, TWO_WAYS);
  }
  for (int i = 0; i < 9; ++i) {
    fused_case which = small_case(&count);
    which.angles = float_formats[i / 3];
    which.weights = float_formats[(i + i / 3) % 3];
    which.features |= WITH(Q_NORM) | WITH(K_NORM) | WITH(V_NORM) | WITH(SINKS);
    fused_check(which, TWO_WAYS);
  }
  for (fused_rotation rotation = Q_APART; rotation < ROTATION_KINDS; ++rotation) {
    fused_case which = small_case(&count);
    which.rotation = rotation;
    which.features |= WITH(Q_NORM) | WITH(K_NORM);
    fused_check(which, TWO_WAYS);
  }
  const int32_t windows[] = {1, 14, 15, 128, 257, 300};
  for (int i = 0; i < COUNT_OF(windows); ++i) {
    fused_case which = small_case(&count);
    which.window = windows[i];
    which.lengths[2] = 700;
    fused_check(which, TWO_WAYS);
  }
}

Test(append_attention, slots_and_faults) {
  uint64_t count = 0;
  for (int i = 3; i < 3 * SLOT_KINDS; ++i) {
    fused_case which = small_case(&count);
    which.slots = (fused_slots)(i / 3);
    if (which.slots == SPECULATED) {
      // The new tokens straddle the end of a segment, and each request sees those before its own.
      which.batch = 5 + i % 3 * 5;
      for (int32_t j = 0; j < which.batch; ++j) which.lengths[j] = 254 + j;
      which.heads = 1;
    }
    fused_check(which, i % 3 ? TWO_WAYS : FROM_GRAPH);
  }
  for (int i = 2; i < 2 * FAULT_KINDS; ++i) {
    fused_case which = small_case(&count);
    which.fault = (fused_fault)(i / 2);
    which.features |= WITH(LSE);
    if (i % 2) {
      which.lengths[2] = 600;
      which.features ^= ALL_PROMISES | WITH(CSR) | WITH(Q_NORM) | WITH(SINKS);
    }
    fused_check(which, TWO_WAYS);
  }
}

Test(append_attention, only_what_is_promised_is_read_early) {
  for (uint64_t promises = 0; promises <= ALL_PROMISES; ++promises) {
    const uint64_t features = WITH(Q_NORM) | WITH(K_NORM) | WITH(SINKS) | WITH(SLOPES) |
                              WITH(GATE) | WITH(LSE) |
                              (promises % 3 ? 0 : WITH(CSR) | WITH(QUERY_STARTS));
    // The fault shows whether the status word is set before a late kernel clears it.
    fused_check((fused_case){2,
                             {260, 20},
                             .heads = 1,
                             .head_size = head_sizes[promises % 3],
                             .rotation = promises % 2 ? Q_IN_PLACE : Q_APART,
                             .fault = promises == WITH(PROMISES_CACHE) ? BAD_LAST_PAGE : NO_FAULT,
                             .features = features | promises,
                             .seed = promises},
                EACH_LATE | FROM_GRAPH);
  }
}

Test(append_attention, other_shapes_and_formats) {
  const fused_case cases[] = {
      {2, {300, 20}, .cache = NBK_F8_E4M3},
      {2, {300, 20}, .cache = NBK_I8},
      {2, {300, 20}, .cache = NBK_F16},
      {2, {300, 20}, .head_size = 80},
      {2, {300, 20}, .head_size = 512, .heads = 1},
      {2, {300, 20}, .queries = 2},
      {2, {300, 70}, .queries = 70, .head_size = 64},
      {17, {300, 20, 1, 0, 16, [16] = 33}, .head_size = 64},
      {20, {20, [19] = 300}, .head_size = 64},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    fused_case which = cases[i];
    which.features = ALL_PROMISES;
    which.seed = (uint64_t)i;
    fused_check(which, FROM_GRAPH);
  }
}

Test(append_attention_sweep, any_combination) {
  for (uint64_t seed = 1000; seed < (test_on_gpu() ? 1120 : 1020); ++seed) {
    uint64_t random = ~seed;
    fused_case which = {.batch = random_int(&random, 1, seed % 4 ? 4 : 16), .seed = seed};
    which.heads = random_int(&random, 1, 3);
    which.ratio = ANY_OF(ratios, &random);
    which.head_size = ANY_OF(head_sizes, &random);
    which.page_size = ANY_OF(page_sizes, &random);
    which.window = seed % 3 ? 0 : random_int(&random, 1, 1500);
    which.slots = (fused_slots)nbk_max(random_int(&random, -3, SLOT_KINDS - 1), 0);
    // About 2 MB of K and V.
    const int32_t longest = (1 << 20) / (which.batch * which.heads * which.head_size);
    for (int32_t i = 0; i < which.batch; ++i) which.lengths[i] = random_int(&random, 0, longest);
    fused_check(with_any_options(which), TWO_WAYS);
  }
}
