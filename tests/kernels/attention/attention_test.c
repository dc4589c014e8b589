// Small calls that reach every GPU kernel, and every check of an index, for the sanitizers.
#include "tests/kernels/attention/call.h"

TestSuite(attention, .init = test_require_backend);

// The last four have no decode kernel.
static const attention_case kernels[] = {
    {.k = "bf16"},
    {.k = "f16"},
    {.k = "e4m3"},
    {.k = "i8 token", .q = NBK_F16},
    {.k = "u4"},
    {.k = "u4 g32"},
    {.k = "e4m3 token", .v = "u4 bytes"},
    {.k = "e4m3 head", .v = "u4 g64"},
    {.k = "e5m2 head", .v = "bf16"},
    {.k = "i8 g64 zeros", .v = "e4m3 g32"},
    {.k = "bf16", .q = NBK_F16},
    {.k = "i4 g8", .moved = MOVE_ALL},
};

// One query each or several, and heads that fill a kernel's width or fall short of it.
Test(attention, every_kernel) {
  const int32_t sizes[] = {64, 128, 256, 32, 96, 160};
  for (int i = 0; i < COUNT_OF(kernels) * COUNT_OF(sizes) * 2; ++i) {
    attention_case which = kernels[i / 2 / COUNT_OF(sizes)];
    which.requests = i % 2 ? "140:3 2:4 17:9" : "150 0 17";
    which.head_size = sizes[i / 2 % COUNT_OF(sizes)];
    which.heads = 1 + (which.head_size <= 64);
    which.gqa_ratio = 4;
    which.seed = (uint64_t)i;
    check_attention(which, test_directly);
  }
}

// clang-format off
static const attention_case classes[] = {
    {NULL, "bf16", NULL, 64, 1, 4, .flags = 0},
    {NULL, "u4", NULL, 64, 1, 2, .flags = HADAMARD},
    {NULL, "f16", NULL, 128, 1, 3, .flags = 0},
    {NULL, "e4m3 token", NULL, 128, 1, 2, .flags = HADAMARD},
    {NULL, "bf16", NULL, 192, 1, 1, .v_size = 128},
    {NULL, "i8 zeros", NULL, 136, 1, 2, HADAMARD, .v_size = 72},
    {NULL, "bf16", NULL, 256, 1, 1, .flags = 0},
    {NULL, "u4 g32", NULL, 256, 1, 1, .flags = HADAMARD},
    {NULL, "bf16", NULL, 512, 1, 1, .flags = 0},
    {NULL, "e4m3", "u4", 288, 1, 1, HADAMARD, .v_size = 264},
    {NULL, "bf16", NULL, 576, 1, 2, ALIASED, .v_size = 512, .page_size = 64},
    {NULL, "e4m3 g128", NULL, 576, 1, 2, ALIASED | ONE_ROW, .v_size = 512, .tail = 64},
    {NULL, "e4m3 head", "bf16", 72, 2, 1, .v_size = 64, .tail = 8},
};
// clang-format on

// Decode steps and a few queries, each with a request that is split, and a prompt among them.
Test(attention, every_class_of_head_sizes) {
  const char *const batches[] = {"300 17", "270:3 9:3", "260 40:34 0 3:5"};
  for (int i = 0; i < COUNT_OF(classes) * COUNT_OF(batches); ++i) {
    attention_case which = classes[i / COUNT_OF(batches)];
    which.requests = batches[i % COUNT_OF(batches)];
    which.seed = (uint64_t)i;
    check_attention(which, test_directly);
  }
}

// clang-format off
static const attention_case features[] = {
    {"5 0 3", "bf16", NULL, 64, 2, 2, .out = NBK_BF16},
    {"13", "e4m3 token", "u4", 64, 1, 1, .page_size = 4, .out = NBK_F16},
    {"40 140", "f16", NULL, 8, 3, 1, CSR | WIDE | NO_LSE, .page_size = 1},
    {"40 140", "bf16", NULL, 72, 1, 7, SINKS | BASE_2, .page_size = 17, .order = HEAD_MAJOR},
    {"40 140", "u4", NULL, 80, 2, 9, SLOPES, .page_size = UNPAGED, .order = GAPS},
    {"200:3 9", "e4m3", NULL, 64, 2, 3, CSR, .window = 150, .order = INTERLEAVED},
    {"200:2 9:0 0:2 70:8", "i8", NULL, 64, 1, 4, PADDED | SINKS, .window = 33, .soft_cap = 5},
    {"9:2 140:2", "f16", NULL, 128, 1, 2, NOT_CAUSAL, .v_size = 40},
    {"50:40", "i4 g24 fractions", NULL, 40, 1, 3, SLOPES, .v_size = 136},
    {"130 7", "bf16", NULL, 16, 1, 40, .moved = MOVE_ALL, .shift = 1},
    {"", "bf16", NULL, 16, 1, 2, .flags = PADDED},
    {"9:0 3:0", "bf16", NULL, 16, 1, 2, .flags = 0},
    {"9:0 3:0", "bf16", NULL, 16, 1, 2, .flags = PADDED | SINKS},
    {"150:20 30:9 4", "bf16", NULL, 64, 1, 4, .mask = TREE},
    {"160:140", "u4", NULL, 32, 1, 1, SINKS, .window = 50, .mask = SPANS},
    {"70:40 3:5", "f16", NULL, 136, 1, 1, PADDED, .mask = ANY_BITS, .mask_words = 1},
    {"290:20 9", "bf16", NULL, 64, 1, 2, NOT_CAUSAL, .window = 12},
    {"600 530:3", "bf16", NULL, 32, 2, 2, .flags = SMALL_WORKSPACE},
    {"600 530:3", "bf16", NULL, 32, 2, 2, .flags = NO_WORKSPACE},
    // Rows of one token that fill a block, or several.
    {"70 9", "bf16", NULL, 576, 1, 16, ALIASED, .v_size = 512},
    {"20", "bf16", NULL, 576, 1, 128, ALIASED, .v_size = 512},
    {"20*17", "bf16", NULL, 576, 1, 128, ALIASED, .v_size = 512},
    {"150:9 70:3", "bf16", NULL, 320, 1, 1, SINKS | SLOPES, .window = 90, .mask = TREE},
    // Both warpgroups have rows, on tiles that all of them see and on the diagonal.
    {"530:140", "bf16", NULL, 64, 1, 1, .flags = NO_WORKSPACE},
    {"400:20", "e4m3", NULL, 128, 1, 4, .flags = NO_WORKSPACE},
    {"30:2 9", "e4m3", NULL, 16, 1, 130, .flags = 0},
    // Many KV heads, and more requests than the scheduler counts at once.
    {"3:2*130 270 3*130 40:20", "bf16", NULL, 8, 1, 2, .flags = 0},
    {"600", "i8", NULL, 8, 130, 1, .flags = 0},
    {"3*260 140", "bf16", NULL, 8, 1, 1, .flags = CSR, .page_size = 4},
};
// clang-format on

Test(attention, every_feature) {
  for (int i = 0; i < COUNT_OF(features); ++i) {
    attention_case which = features[i];
    which.seed = (uint64_t)i;
    check_attention(which, test_directly);
  }
}

// Where shared memory is used again: in several segments of a work tile, several work tiles
// of a block and several lists of work tiles. Long requests also have partial sums.
Test(attention, long_work) {
  const char *schemes[] = {"bf16", "e4m3", "i8 token", "u4", "u4 g32"};
  for (int i = 0; i < COUNT_OF(schemes); ++i) {
    const attention_case cases[] = {
        {"1300 700:3", schemes[i], NULL, 128, 1, .gqa_ratio = 4},
        {"1300 90", schemes[i], NULL, 128, 2, .gqa_ratio = 3},
        {"640", schemes[i], NULL, 32, 130, .gqa_ratio = 1},
        {"5*10", schemes[i], NULL, 64, 60, .gqa_ratio = 1},
    };
    for (int j = 0; j < COUNT_OF(cases); ++j) check_attention(cases[j], test_directly);
  }
  check_attention((attention_case){"2*90", "e4m3", NULL, 16, 100, .gqa_ratio = 1}, test_directly);
  check_attention((attention_case){"2:2*90", "bf16", NULL, 8, 60, .gqa_ratio = 1}, test_directly);
  check_attention((attention_case){"2*16 300", "bf16", NULL, 72, 130, 1, .page_size = 1},
                  test_directly);
}

// Long requests among short ones, at sizes of V that share out the merge differently.
Test(attention, many_rows_with_partial_sums) {
  enum { QUERY_HEADS = 32 };
  const int32_t sizes[] = {32, 72, 96, 128, 256};
  for (int i = 0; i < COUNT_OF(sizes); ++i) {
    for (int32_t heads = 2; heads <= 8; heads *= 2) {
      check_attention((attention_case){"300 1*30 2400", "e4m3", NULL, 32, heads,
                                       QUERY_HEADS / heads, .v_size = sizes[i]},
                      test_directly);
    }
  }
}

Test(attention, many_rows_with_bad_indices) {
  for (attention_fault fault = PAGE_PAST_END; fault <= STARTS_REVERSED; ++fault) {
    check_attention(
        (attention_case){"300 300 520 1*29", "e4m3", NULL, 32, 2, 16, RAGGED, .fault = fault},
        test_directly);
  }
}

Test(attention, bad_indices) {
  for (attention_fault fault = PAGE_PAST_END; fault <= PAST_MAX_LENGTH; ++fault) {
    const bool needs_csr = fault >= NEGATIVE_INDPTR && fault <= INDPTR_REVERSED;
    const bool needs_starts = fault >= NEGATIVE_START && fault <= STARTS_REVERSED;
    for (unsigned form = 0; form <= (CSR | WIDE); ++form) {
      if (needs_csr && !(form & CSR)) continue;
      const unsigned turn = form + fault;
      attention_case which = kernels[turn % COUNT_OF(kernels)];
      which.requests = turn % 2 ? "20:2 150:3 9:2 140:1 30:2" : "20 150 9 140 30";
      which.head_size = 32;
      which.heads = which.gqa_ratio = 2;
      which.flags = form | (needs_starts ? RAGGED : 0) | (turn % 3 ? 0 : SINKS);
      which.page_size = turn % 4 < 2 ? 16 : 5;
      which.max_length = fault == PAST_MAX_LENGTH ? 140 : 0;
      which.fault = fault;
      which.seed = turn;
      check_attention(which, test_directly);
    }
  }
}

// Only the queries whose window reaches a bad page are lost.
Test(attention, bad_indices_in_a_prefill_and_in_every_way) {
  check_attention(
      (attention_case){"20 150:140", "f16", NULL, 32, 1, 2, .window = 24, .fault = PAGE_PAST_END},
      test_directly);
  check_attention((attention_case){"20 150:140", "bf16", NULL, 32, 1, 2, NOT_CAUSAL, .window = 24,
                                   .fault = PAGE_PAST_END},
                  test_directly);
  check_attention((attention_case){"20 150:4", "bf16", NULL, 576, 1, 4, ALIASED, .v_size = 512,
                                   .fault = PAGE_PAST_END},
                  test_directly);
  const attention_fault faults[] = {PAGE_PAST_END, LENGTH_PAST_END, START_PAST_END};
  for (int i = 0; i < COUNT_OF(faults); ++i) {
    check_attention(
        (attention_case){"20 300 9 30 5", "bf16", NULL, 32, 1, 2, RAGGED, .fault = faults[i]},
        test_every_way);
  }
}

static void leave_no_pages(attention_call *self) {
  self->k.cache.data.shape[0] = self->v.cache.data.shape[0] = 0;
  self->k.cache.data.data = self->v.cache.data.data = NULL;
}

Test(attention, a_cache_without_pages) {
  check_attention((attention_case){"20 150", "f16", NULL, 64, 2, 2, .fault = NO_GOOD_PAGE,
                                   .edit = leave_no_pages},
                  test_directly);
}

// With overlap, another kernel merges the KV splits.
Test(attention, chunks_in_every_way) {
  check_attention((attention_case){"300 20", "bf16", NULL, 64, 1, 2, .flags = SINKS},
                  test_every_way);
}
