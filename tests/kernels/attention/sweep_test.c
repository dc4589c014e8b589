// Schemes, shapes, layouts and options against the oracle.
#include <stdio.h>

#include "tests/kernels/attention/call.h"
#include "tests/support/random.h"

TestSuite(attention_sweep, .init = test_require_backend);

static const int32_t sizes[] = {8, 64, 72, 80, 96, 128, 192, 256};
static const int32_t ratios[] = {1, 3, 4, 7, 8, 9, 16, 40};
static const int32_t page_sizes[] = {1, 4, 16, 17, 256, UNPAGED};
static const nbk_dtype outs[] = {NBK_F32, NBK_BF16, NBK_F32, NBK_F16, NBK_F32};

// Larger heads have sweeps of their own.
enum { LARGEST_HEAD = 256 };

// The pairs that have kernels of their own, and one that has not.
static const char *const pairs[][2] = {
    {"bf16", "bf16"},        {"f16", "f16"},     {"e4m3", "e4m3 token"},
    {"i8 zeros", "i8 head"}, {"u4", "i4 token"}, {"u4 g32", "u4 g16"},
    {"e4m3 head", "u4"},     {"e4m3", "u4 g32"}, {"i8 token", "bf16"},
};

static int count_schemes(void) {
  int count = 0;
  while (attention_schemes[count].name) ++count;
  return count;
}

static void check_all(const attention_case *cases, int count) {
  for (int i = 0; i < count; ++i) {
    attention_case which = cases[i];
    which.seed = (uint64_t)i;
    check_attention(which, test_directly);
  }
}

static attention_case with_pair(attention_case which, int turn) {
  which.k = pairs[turn % COUNT_OF(pairs)][0];
  which.v = pairs[turn % COUNT_OF(pairs)][1];
  which.seed = (uint64_t)turn;
  return which;
}

Test(attention_sweep, every_scheme_at_every_head_size) {
  for (int i = 0; i < count_schemes() * COUNT_OF(sizes); ++i) {
    const int scheme = i / COUNT_OF(sizes);
    for (int many = 0; many < 2; ++many) {
      check_attention(
          (attention_case){many ? "131:3 20:5" : "147 33", attention_schemes[scheme].name, NULL,
                           sizes[i % COUNT_OF(sizes)], 2, 4 - 2 * many,
                           .q = (i + many + scheme / 2) % 2 ? NBK_F16 : NBK_BF16,
                           .order = (i + scheme) % ORDERS, .seed = (uint64_t)i},
          test_directly);
    }
  }
}

Test(attention_sweep, every_pair_of_schemes) {
  const int count = count_schemes();
  uint64_t random = 1;
  for (int i = 0; i < count * count; ++i) {
    attention_case which = {NULL,
                            attention_schemes[i / count].name,
                            attention_schemes[i % count].name,
                            .heads = 2,
                            .gqa_ratio = 2,
                            .order = GAPS,
                            .seed = (uint64_t)i};
    which.requests = random_int(&random, 0, 1) ? "37" : "21:3";
    which.head_size = sizes[random_int(&random, 0, COUNT_OF(sizes) - 1)];
    if (i % 3 == 0) which.v_size = sizes[random_int(&random, 0, COUNT_OF(sizes) - 1)];
    which.q = random_int(&random, 0, 1) ? NBK_F16 : NBK_BF16;
    check_attention(which, test_directly);
  }
}

Test(attention_sweep, head_sizes_and_ratios) {
  for (int i = 0; i < 2 * LARGEST_HEAD / 8; ++i) {
    const attention_case which = {i % 2 ? "135:2 18:6" : "135 18", .head_size = 8 + i / 2 * 8,
                                  .heads = 2, .gqa_ratio = 3, .order = GAPS};
    check_attention(with_pair(which, i), test_directly);
  }
  for (int i = 0; i < COUNT_OF(ratios) * 8; ++i) {
    const int32_t gqa_ratio = ratios[i / 8];
    const attention_case which = {(i + i / 8) % 2 ? "130:2 9:3" : "140 31",
                                  .head_size = gqa_ratio * (1 + i % 8) > 32 ? 32 : 64 << i % 3,
                                  .heads = 1 + i % 8, .gqa_ratio = gqa_ratio,
                                  .out = outs[i % COUNT_OF(outs)]};
    check_attention(with_pair(which, i), test_directly);
  }
}

Test(attention_sweep, pages_and_tables) {
  for (int i = 0; i < COUNT_OF(page_sizes) * ORDERS * 4; ++i) {
    const attention_case which = {i % 5 < 2 ? "272:2 0 256:4 1 17:3" : "272 0 256 1 17",
                                  .head_size = 64,
                                  .heads = 2,
                                  .gqa_ratio = 2,
                                  .flags = (unsigned)i % 4,
                                  .order = i / 4 % ORDERS,
                                  .page_size = page_sizes[i / 4 / ORDERS]};
    check_attention(with_pair(which, i), test_directly);
  }
}

Test(attention_sweep, lengths_and_queries) {
  const char *const batches[] = {
      "1 2 7 8 9 15 16 17 31 32 33 127 128 129 255 256 257 511 512 513 640 1025",
      "140:0 141:1 142:2 143:3 144:4 145:5 146:6 147:7 148:8",
      "129:8 128:8 135:8 136:8 7:8 8:8 0:8 260:8",
      "3:5 0:2 1:40 130:133",
      "200:0 150:3 9:0 0:0 300:1",  // No more tokens than requests, but several in one.
  };
  for (int i = 0; i < COUNT_OF(batches) * COUNT_OF(pairs); ++i) {
    const attention_case which = {batches[i / COUNT_OF(pairs)], .head_size = i % 4 ? 32 : 160,
                                  .heads = 1, .gqa_ratio = ratios[i % 5],
                                  .flags = (i % 3 ? 0 : PADDED) | (i % 2 ? CSR : 0)};
    check_attention(with_pair(which, i), test_directly);
  }
}

Test(attention_sweep, prefill) {
  const attention_case cases[] = {
      {"300:300", "bf16", NULL, 64, 1, 3, .flags = 0},
      {"700:301 90", "e4m3", "u4", 32, 2, 2, SINKS | CSR, .window = 100},
      {"420:290", "u4 g32", NULL, 256, 1, 1, .flags = SLOPES},
      {"100:310", "f16", NULL, 128, 1, 2, NOT_CAUSAL | PADDED, .soft_cap = 8},
      {"2200:70", "i8", NULL, 16, 1, 1, .window = 130},
      {"1100:17", "e4m3", "u4 g32", 256, 1, 256, .window = 2},
      {"1100:130", "i8 token", NULL, 16, 2, 32, .window = 40},
  };
  check_all(cases, COUNT_OF(cases));
}

Test(attention_sweep, windows) {
  const int64_t windows[] = {1, 2, 15, 16, 17, 127, 128, 129, 300, 399, 400, 401, INT64_MAX};
  for (int i = 0; i < COUNT_OF(windows) * 4; ++i) {
    const attention_case which = {i % 2 ? "400:8 143:3 16:2 5:7" : "400 143 16 1",
                                  .head_size = 64,
                                  .heads = 1,
                                  .gqa_ratio = 8,
                                  .flags = i % 4 / 2 ? CSR : 0,
                                  .page_size = page_sizes[i % 5],
                                  .window = windows[i / 4]};
    check_attention(with_pair(which, i), test_directly);
  }
}

Test(attention_sweep, every_combination_of_options) {
  for (int i = 0; i < 1 << 8; ++i) {
    attention_case which = {i & 128 ? "270:3 0:2 2:4 40" : "270 0 2 40",
                            .head_size = i % 7 ? 32 : 136, .heads = 2, .gqa_ratio = 3};
    which.flags = (i & 1 ? SINKS : 0) | (i & 2 ? SLOPES : 0) | (i & 4 ? NOT_CAUSAL : 0) |
                  (i & 8 ? BASE_2 : 0);
    which.window = i & 16 ? 150 : 0;
    which.soft_cap = i & 32 ? (i % 3 ? 3.0F : 50.0F) : 0;
    which.scale = i & 64 ? 0.11F : 0;
    if (which.flags & NOT_CAUSAL && which.flags & SLOPES) continue;
    check_attention(with_pair(which, i), test_directly);
  }
}

Test(attention_sweep, windows_without_causality) {
  const int64_t windows[] = {1, 2, 17, 64, 129, 300, INT64_MAX};
  for (int i = 0; i < COUNT_OF(windows) * 2; ++i) {
    const attention_case which = {i % 2 ? "170:170 3:9" : "400:8 143 16:2",
                                  .head_size = i % 3 ? 16 : 136,
                                  .heads = 1,
                                  .gqa_ratio = 2 - i % 2,
                                  .flags = NOT_CAUSAL,
                                  .window = windows[i / 2]};
    check_attention(with_pair(which, i), test_directly);
  }
}

// The new tokens start anywhere in a tile or before the request does, and cross tiles and segments.
Test(attention_sweep, masks) {
  const char *const batches[] = {"16:16 140:16 263:16", "300:33 0:2 5:40 64:32 9:0 70", "290:150"};
  const int kinds = MASK_KINDS - TREE;
  for (int i = 0; i < COUNT_OF(batches) * kinds * 4; ++i) {
    const int form = i % 4;
    attention_case which = {batches[i / 4 / kinds], .head_size = i % 7 ? 16 : 200, .heads = 1,
                            .gqa_ratio = 1 + i % 3, .mask = TREE + i / 4 % kinds};
    if (form == 1) which.mask_words = 1 + i / 4 % 2;
    if (form == 2) which.window = i % 3 ? 11 : 140;
    if (form == 3) {
      which.flags = SINKS | SLOPES | PADDED;
      which.mask_words = 6;
      which.moved = MOVE_LISTS;
    }
    check_attention(with_pair(which, i), test_directly);
  }
}

// Blocks of 8 to 64 elements, in every scheme that can be rotated.
Test(attention_sweep, hadamard) {
  const int32_t heads[] = {8, 48, 64, 96, 128, 200, 256, 576};
  for (int i = 0; i < 2 * count_schemes(); ++i) {
    const attention_scheme *scheme = &attention_schemes[i / 2];
    if (!scheme->cache.scales) continue;
    const int32_t size = heads[(i + i / 8) % COUNT_OF(heads)];
    check_attention(
        (attention_case){i % 2 ? "70:3 9:5" : "140 9", scheme->name, NULL, size, 1, 3, HADAMARD,
                         nbk_min(size, 256), .q = i % 3 ? NBK_BF16 : NBK_F16, .seed = (uint64_t)i},
        test_directly);
  }
  // The rotated q would be past f16's range, or below it.
  const attention_case cases[] = {
      {"140 20:3", "i8 token", NULL, 64, 1, 4, HADAMARD | AT_LIMIT, .q = NBK_F16,
       .scale = 0x1p-19F},
      {"140 20:3", "u4", NULL, 64, 1, 4, HADAMARD, .q = NBK_F16, .q_exponent = -16,
       .scale = 0x1p13F},
      {"140 20:3", "u4 bytes", NULL, 128, 1, 4, HADAMARD, .q_exponent = 100, .k_exponent = -100},
      {"140 20:3", "e4m3", NULL, 128, 1, 4, HADAMARD, .q_exponent = -100, .k_exponent = 100},
      {"4100", "i4", NULL, 64, 1, 8, .flags = HADAMARD},
  };
  check_all(cases, COUNT_OF(cases));
}

Test(attention_sweep, large_heads) {
  const int32_t heads[][2] = {{264, 264}, {320, 64}, {64, 392}, {512, 512},
                              {576, 512}, {568, 8},  {192, 136}};
  for (int i = 0; i < count_schemes(); ++i) {
    const int32_t *both = heads[i % COUNT_OF(heads)];
    check_attention(
        (attention_case){i % 2 ? "70:3 9:5" : "140 9", attention_schemes[i].name, NULL, both[0],
                         1 + i % 3 / 2, 2, .v_size = both[1], .order = i % ORDERS,
                         .moved = i % 5 ? 0 : MOVE_ALL, .seed = (uint64_t)i},
        test_directly);
  }
}

// clang-format off
static const attention_case tails[] = {
    {NULL, "e4m3 g128", NULL, 576, 1, 3, ALIASED | ONE_ROW, .v_size = 512, .tail = 64},
    {NULL, "e4m3 g128", NULL, 576, 1, 2, .v_size = 512, .tail = 64, .q = NBK_F16},
    {NULL, "e4m3", NULL, 192, 2, 2, SINKS | SLOPES, .v_size = 128, .tail = 64, .soft_cap = 9},
    {NULL, "e4m3 token", "u4", 128, 2, 2, .tail = 64, .order = HEAD_MAJOR},
    {NULL, "e4m3 head", "f16", 72, 3, 1, .tail = 8, .order = GAPS},
    {NULL, "e4m3 g32", "e5m2", 400, 1, 2, .v_size = 40, .tail = 336, .moved = MOVE_ALL},
    {NULL, "e4m3 g128", "bf16", 256, 1, 2, .tail = 64, .moved = MOVE_K, .shift = 1},
    {NULL, "e4m3 token", NULL, 128, 1, 2, .tail = 64, .q_exponent = -100, .k_exponent = 100},
};
// clang-format on

Test(attention_sweep, tails) {
  for (int i = 0; i < 2 * COUNT_OF(tails); ++i) {
    attention_case which = tails[i / 2];
    which.requests = i % 2 ? "70:3 9:5" : "270 9";
    which.seed = (uint64_t)i;
    check_attention(which, test_directly);
  }
}

Test(attention_sweep, mla) {
  const char *requests = test_on_gpu() ? "1100 70:2" : "70";
  for (int i = 0; i < 8; ++i) {
    const attention_case which = {requests,
                                  i % 2 ? "e4m3 g128" : "bf16",
                                  NULL,
                                  576,
                                  1,
                                  16 << (i / 2),
                                  ALIASED | (i % 2 ? ONE_ROW : 0),
                                  .v_size = 512,
                                  .tail = i % 2 * 64,
                                  .page_size = 64,
                                  .seed = (uint64_t)i};
    check_attention(which, test_directly);
  }
}

// With many heads, a request has few KV splits and they are long.
Test(attention_sweep, long_chunks) {
  const attention_case cases[] = {
      {"1100 513", "bf16", NULL, 8, 256, 1, .flags = 0},
      {"1700:2", "u4", NULL, 32, 65, 2, SLOPES, .page_size = 17},
      {"1200", "e4m3 token", NULL, 64, 90, 1, CSR | SINKS, .page_size = 1, .window = 1100},
      {"1030", "u4 g16", NULL, 32, 129, 1, .page_size = 256},
      {"1100:3", "i8 g64 zeros", "f16", 8, 128, 1, .flags = 0},
      {"1050", "f16", NULL, 136, 86, 1, .v_size = 8},
  };
  check_all(cases, COUNT_OF(cases));
}

// Equal terms are rounded the same way each time, so one long running sum would drift.
static void make_terms_equal(attention_call *self) {
  for (int64_t i = 0; i < nbk_view_count(&self->q.view); ++i) test_set(&self->q.expected, i, 0);
  const nbk_view *codes = &self->v.host.data;
  for (int64_t i = 0; i < nbk_view_count(codes); ++i) test_set(codes, i, (uint64_t)i % 8);
}

Test(attention_sweep, long_requests) {
  const attention_case cases[] = {
      {"131072", "f16", NULL, 8, 1, 8, .flags = 0},
      {"131071:2", "e4m3 token", NULL, 16, 1, 4, SLOPES | SINKS, .page_size = 256},
      {"131072", "i8", "i4", 8, 1, 1, .edit = make_terms_equal},
      {"8192", "bf16", NULL, 128, 2, 8, .flags = 0},
      {"8191:4 3000:2", "u4", NULL, 64, 1, 8, .flags = CSR},
      {"33000 100", "i8", "u4 g16", 32, 2, 3, .window = 20000},
      {"4100", "e4m3", NULL, 256, 1, 9, .soft_cap = 30},
      // A request of many segments among short ones.
      {"34000 1*31", "e4m3", NULL, 8, 2, 16, .v_size = 32},
      {"34000 1*31", "e4m3", NULL, 8, 4, 8, .v_size = 32},
      {"9000 1*31", "e4m3", NULL, 8, 8, 4, .v_size = 96},
  };
  check_all(cases, COUNT_OF(cases));
}

Test(attention_sweep, large_batches) {
  const attention_case cases[] = {
      {"9*255 300 0*3 17*252 140 1*130 290", "bf16", NULL, 16, 2, 2, .flags = 0},
      {"9:2*250 5:0*300 300:3 20*100 140:8", "u4", NULL, 32, 1, 4, .flags = CSR | PADDED},
      // Over 10,000 pieces of work, which is more than a grid plans in one step.
      {"3*300 260 6*400 130", "i8", NULL, 16, 16, 1, .page_size = 4},
      {"5:2*350 260:2", "f16", NULL, 8, 16, 17, CSR, .page_size = 5},
  };
  check_all(cases, COUNT_OF(cases));
}

// clang-format off
static const attention_case extremes[] = {
    {NULL, "f16", .flags = AT_LIMIT, .scale = 0x1p-35F, .k_exponent = 16},
    {NULL, "f16", .flags = AT_LIMIT, .scale = 0x1p-35F, .k_exponent = 16, .out = NBK_F16},
    {NULL, "f16", .flags = AT_LIMIT, .soft_cap = 30, .k_exponent = 16, .scale = 0x1p-29F},
    {NULL, "f16", .q_exponent = 12, .k_exponent = 15, .v_exponent = 15},
    {NULL, "f16", .flags = SMALL_CODES, .k_exponent = -14, .scale = 0x1p11F},
    {NULL, "f16", .q_exponent = -16, .scale = 0x1p13F},
    {NULL, "f16", .q = NBK_BF16, .q_exponent = 100, .scale = 0x1p-103F},
    {NULL, "bf16", .q = NBK_F16, .k_exponent = 60, .v_exponent = -60, .scale = 0x1p-63F},
    {NULL, "bf16", .q_exponent = 100, .k_exponent = -100, .v_exponent = 100},
    {NULL, "bf16", .q_exponent = -100, .k_exponent = 100, .v_exponent = -100},
    {NULL, "bf16", .q_exponent = 100, .flags = SINKS},
    {NULL, "bf16", .q_exponent = 100, .soft_cap = 20},
    {NULL, "bf16", .v_exponent = 17, .out = NBK_F16},
    {NULL, "e4m3", .q_exponent = 100},
    {NULL, "e4m3", .q_exponent = -100},
    {NULL, "e4m3", .q_exponent = 100, .k_exponent = -100, .v_exponent = 47},
    {NULL, "e4m3 token", .q_exponent = -100, .k_exponent = 100, .v_exponent = -33},
    {NULL, "e4m3 token", .flags = SMALL_CODES},
    {NULL, "e5m2 token", .flags = SMALL_CODES},
    {NULL, "i8 zeros", .q_exponent = 100, .k_exponent = -100, .v_exponent = 46, .out = NBK_F16},
    {NULL, "u4 bytes", .q_exponent = -100, .k_exponent = 100, .v_exponent = -38},
    {NULL, "u4 g16", .q_exponent = 40, .k_exponent = -40, .v_exponent = 42},
    {NULL, "u4 g16", .q_exponent = -40, .k_exponent = 40, .v_exponent = -38},
    {NULL, "e4m3 token", .flags = WILD_SCALES},
    {NULL, "u4 bytes", .flags = WILD_SCALES},
    {NULL, "e4m3 head", "i8 head", .flags = ODD_SCALES},
    {NULL, "e4m3 token", .flags = ODD_SCALES},
    {NULL, "u4", .flags = ODD_SCALES},
    {NULL, "u4 g32", .flags = ODD_SCALES},
    {NULL, "e5m2 g16", "i8 g64 zeros", .flags = ODD_SCALES},
};
// clang-format on

// 2^100 is about 1e30, and 2^40 about 1e12.
Test(attention_sweep, extreme_values) {
  for (int i = 0; i < 2 * COUNT_OF(extremes); ++i) {
    attention_case which = extremes[i / 2];
    which.requests = i % 2 ? "270:3 2:2" : "270 1 20";
    which.head_size = i % 2 ? 64 : 128;
    which.heads = 3;
    which.gqa_ratio = 4;
    which.seed = (uint64_t)i;
    check_attention(which, test_directly);
  }
}

static attention_case random_case(char *requests, size_t room, uint64_t *random) {
  const int32_t most_queries = random_int(random, 0, 1) ? 1 : 9;
  for (int count = random_int(random, 1, 4), used = 0; count > 0; --count) {
    const int32_t length = random_int(random, 0, 5 << 2 * random_int(random, 0, 3));
    used += snprintf(requests + used, room - (size_t)used, "%s%d:%d", used ? " " : "", length,
                     random_int(random, most_queries == 1, most_queries));
  }
  attention_case which = {requests, .seed = random_bits(random) % 1000};
  which.k = attention_schemes[random_int(random, 0, count_schemes() - 1)].name;
  if (random_int(random, 0, 2) == 0)
    which.v = attention_schemes[random_int(random, 0, count_schemes() - 1)].name;
  which.head_size = 8 * random_int(random, 1, LARGEST_HEAD / 8);
  if (random_int(random, 0, 3) == 0) which.v_size = 8 * random_int(random, 1, LARGEST_HEAD / 8);
  which.heads = random_int(random, 1, 3);
  which.gqa_ratio = random_int(random, 1, 10);
  which.flags = (unsigned)random_bits(random) & (CSR | WIDE | PADDED | SINKS | SLOPES | BASE_2);
  which.page_size = random_int(random, 1, 40);
  which.q = random_int(random, 0, 1) ? NBK_F16 : NBK_BF16;
  which.out = outs[random_int(random, 0, COUNT_OF(outs) - 1)];
  which.window = random_int(random, 0, 2) ? 0 : random_int(random, 1, 200);
  which.soft_cap = random_int(random, 0, 3) ? 0 : (float)random_int(random, 1, 50);
  which.order = (cache_order)random_int(random, 0, ORDERS - 1);
  which.moved = random_int(random, 0, 2) ? 0 : (unsigned)random_int(random, 0, MOVE_ALL);
  which.shift = random_int(random, 0, 3);
  return which;
}

Test(attention_sweep, random_shapes) {
  uint64_t random = 7;
  for (int i = 0; i < 200; ++i) {
    char requests[64];
    check_attention(random_case(requests, sizeof requests, &random), test_directly);
  }
}
