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

// The one kernel has none of these.
#define APART_FEATURES                                                                          \
  (WITH(CSR) | WITH(WIDE_INDICES) | WITH(QUERY_STARTS) | WITH(ROTARY_OFFSET) | WITH(SECTIONS) | \
   WITH(F32_OUT))

// The options nearest to the case's that the one kernel has.
static fused_case suited(fused_case which) {
  which.features &= ((UINT64_C(1) << COMMON_FEATURES) - 1) & ~APART_FEATURES;
  if (which.rotation == Q_UNROTATED) which.rotation = Q_APART;
  if (which.angles && which.angles != NBK_F32) which.angles = HAS(&which, F16) ? NBK_F16 : NBK_BF16;
  return which;
}

// For a short decode, which must be one kernel if its options suit that. A smaller card may find it
// too large.
static void check_short(fused_case which, int ways) {
  enum { H100_MULTIPROCESSORS = 132 };
  const int kernels = fused_check(which, ways);
  const fused_case near = suited(which);
  if (near.features != which.features || near.rotation != which.rotation ||
      near.angles != which.angles)
    return;
  if (!test_runs_sm90a() || test_multiprocessors() < H100_MULTIPROCESSORS) return;
  EXPECT(kernels == 1, "seed %d, whose first length is %d, takes %d kernels", (int)which.seed,
         which.lengths[0], kernels);
}

Test(append_attention, only_a_short_decode_is_one_kernel) {
  const struct {
    const char *name;
    fused_case which;
    bool is_one;
  } cases[] = {
      {"a usual call", {.room = 1024}, true},
      {"a long table with max_length", {.room = 32768, .features = WITH(MAX_LENGTH)}, true},
      {"a long table with a window", {.room = 32768, .window = 128}, true},
      {"a long table", {.room = 32768}, false},
      {"an out that aliases", {.features = WITH(OUT_OVER_Q)}, false},
      {"an fp8 cache", {.cache = NBK_F8_E4M3}, false},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    fused_case which = cases[i].which;
    which.lengths[0] = 300;
    which.features |= ALL_PROMISES;
    const int kernels = fused_check(which, TWO_WAYS);
    if (!test_on_gpu()) continue;
    EXPECT(cases[i].is_one && test_runs_sm90a() ? kernels == 1 : kernels > 1, "%s takes %d kernels",
           cases[i].name, kernels);
  }
}

// Past 2,048 tokens a block has a second segment. Heads of 256 stop at 1,280.
Test(append_attention, lengths_in_one_kernel) {
  static const int32_t lengths[] = {0,    1,    16,   17,   127,  129,  256,  257, 513,
                                    1024, 1025, 1280, 2048, 2049, 2305, 4095, 4096};
  for (int i = 0; i < COUNT_OF(lengths) * COUNT_OF(head_sizes); ++i) {
    const int32_t length = lengths[i % COUNT_OF(lengths)];
    fused_case which = {.batch = i % 5 ? 1 + i % 2 * 2 : 8,
                        .lengths = {length, edges[i % 11], edges[i % 7], 1, 0, 40, 17, 130},
                        .heads = length < 1000 ? 2 : 1,
                        .ratio = ratios[i / 2 % COUNT_OF(ratios)],
                        .head_size = head_sizes[i / COUNT_OF(lengths)],
                        .page_size = page_sizes[(i + i / 4) % COUNT_OF(page_sizes)],
                        .seed = (uint64_t)i};
    if (which.head_size == 256 && length > 1280) continue;
    // Whole pages of 7 would hold more than the limit.
    if (which.page_size == 7) which.features = WITH(MAX_LENGTH);
    check_short(suited(with_any_options(which)), i % 4 == 0 ? FROM_GRAPH : TWO_WAYS);
  }
}

// The windows span up to nine segments, or the places where segments grow.
Test(append_attention, windows_in_long_requests) {
  const fused_case cases[] = {
      {2, {6200, 300}, .head_size = 128, .window = 2000},
      {2, {8400, 2001}, .head_size = 128, .window = 500, .slots = EARLIER},
      {1, {17000}, .head_size = 64, .window = 512},
      {1, {5003}, .head_size = 64, .window = 1},
      {2, {4200, 20}, .head_size = 256, .window = 256, .slots = ANOTHERS},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    fused_case which = cases[i];
    which.heads = 1;
    which.seed = (uint64_t)i;
    check_short(suited(with_any_options(which)), i < 2 ? FROM_GRAPH : TWO_WAYS);
  }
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
    check_short(which, TWO_WAYS);
  }
  for (int i = 0; i < 9; ++i) {
    fused_case which = small_case(&count);
    which.angles = float_formats[i / 3];
    which.weights = float_formats[(i + i / 3) % 3];
    which.features |= WITH(Q_NORM) | WITH(K_NORM) | WITH(V_NORM) | WITH(SINKS);
    check_short(which, TWO_WAYS);
  }
  for (fused_rotation rotation = Q_APART; rotation < ROTATION_KINDS; ++rotation) {
    fused_case which = small_case(&count);
    which.rotation = rotation;
    which.features |= WITH(Q_NORM) | WITH(K_NORM);
    check_short(which, TWO_WAYS);
  }
  const int32_t windows[] = {1, 14, 15, 128, 257, 300};
  for (int i = 0; i < COUNT_OF(windows); ++i) {
    fused_case which = small_case(&count);
    which.window = windows[i];
    which.lengths[2] = 700;
    check_short(which, TWO_WAYS);
  }
}

Test(append_attention, slots_and_faults) {
  uint64_t count = 0;
  for (int i = 3; i < 3 * SLOT_KINDS; ++i) {
    fused_case which = small_case(&count);
    which.slots = (fused_slots)(i / 3);
    if (which.slots == SPECULATED) {
      // The new tokens straddle the end of a segment, and each request sees those before its own.
      which.batch = (const int32_t[]){5, 8, 15}[i % 3];
      for (int32_t j = 0; j < which.batch; ++j) which.lengths[j] = 254 + j;
      which.heads = 1;
    }
    const int ways = i % 3 ? TWO_WAYS : FROM_GRAPH;
    if (which.batch <= 8) {
      check_short(which, ways);
    } else {
      fused_check(which, ways);
    }
  }
  for (int i = 2; i < 2 * FAULT_KINDS; ++i) {
    fused_case which = small_case(&count);
    which.fault = (fused_fault)(i / 2);
    which.features |= WITH(LSE);
    if (i % 2) {
      which.lengths[2] = 600;
      which.features ^= ALL_PROMISES | WITH(Q_NORM) | WITH(SINKS);
    }
    check_short(which, TWO_WAYS);
    which.features |= WITH(CSR);
    if (i % 2) fused_check(which, TWO_WAYS);
  }
}

Test(append_attention, only_what_is_promised_is_read_early) {
  for (uint64_t promises = 0; promises <= ALL_PROMISES; ++promises) {
    const uint64_t features =
        WITH(Q_NORM) | WITH(K_NORM) | WITH(SINKS) | WITH(SLOPES) | WITH(GATE) | WITH(LSE);
    // The fault shows whether the status word is set before a late kernel clears it.
    fused_case which = {2,
                        {260, 20},
                        .heads = 1,
                        .head_size = head_sizes[promises % 3],
                        .rotation = promises % 2 ? Q_IN_PLACE : Q_APART,
                        .fault = promises == WITH(PROMISES_CACHE) ? BAD_LAST_PAGE : NO_FAULT,
                        .features = features | promises,
                        .seed = promises};
    check_short(which, EACH_LATE | FROM_GRAPH);
    which.features |= WITH(CSR) | WITH(QUERY_STARTS);
    if (promises % 3 == 0) fused_check(which, EACH_LATE | FROM_GRAPH);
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

Test(append_attention_sweep, any_combination_in_one_kernel) {
  enum { MOST_BLOCKS = 190 };
  for (uint64_t seed = 2000; seed < (test_on_gpu() ? 2120 : 2010); ++seed) {
    uint64_t random = ~seed;
    fused_case which = {.heads = random_int(&random, 1, 3), .seed = seed};
    which.ratio = ANY_OF(ratios, &random);
    which.head_size = ANY_OF(head_sizes, &random);
    which.page_size = ANY_OF(page_sizes, &random);
    // Whole pages of any size stay within the limit.
    const int32_t longest = random_int(&random, 1, which.head_size == 256 ? 1270 : 4090);
    const int32_t blocks =
        which.heads * nbk_div_ceil(which.ratio, 8) * nbk_min(8, nbk_div_ceil(longest + 6, 256));
    which.batch = random_int(&random, 1, nbk_min(8, MOST_BLOCKS / blocks));
    which.window = seed % 3 ? 0 : random_int(&random, 1, longest);
    which.slots = (fused_slots)nbk_max(random_int(&random, -3, SLOT_KINDS - 1), 0);
    for (int32_t i = 0; i < which.batch; ++i)
      which.lengths[i] = random_int(&random, 0, longest / (1 + i));
    check_short(suited(with_any_options(which)), TWO_WAYS);
  }
}
