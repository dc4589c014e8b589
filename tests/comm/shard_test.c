#include <nibkern/comm/shard.h>

#include "tests/support/expect.h"

static nbk_view matrix(nbk_dtype dtype, int64_t rows, int64_t columns) {
  return (nbk_view){.dtype = dtype, .rank = 2, .shape = {rows, columns}};
}

static nbk_quantized plain(nbk_dtype dtype, int64_t rows, int64_t columns) {
  return (nbk_quantized){sizeof(nbk_quantized), .codes = matrix(dtype, rows, columns)};
}

static nbk_quantized shard = {.struct_size = sizeof shard};
static nbk_shard_range ranges[NBK_MAX_SECTIONS];

static nbk_status describe(nbk_quantized whole, nbk_split split, int32_t rank, int32_t ranks) {
  split.struct_size = sizeof split;
  return nbk_shard_describe(&shard, ranges, &whole, &split, rank, ranks);
}

Test(shard, ranges) {
  static const int64_t sizes[] = {0, 8, 2, 0};
  static const int64_t big = INT64_C(1) << 54;
  const struct {
    int64_t extent;
    nbk_split split;
    nbk_shard_range wanted[4];
  } cases[] = {
      {8, {0}, {{0, 2}, {2, 2}, {4, 2}, {6, 2}}},
      {10, {0}, {{0, 3}, {3, 2}, {5, 3}, {8, 2}}},
      {2, {0}, {{0, 1}, {1, 0}, {1, 1}, {2, 0}}},
      {0, {.replicated = 1}, {{0}}},
      {70, {.alignment = 16}, {{0, 32}, {32, 16}, {48, 16}, {64, 6}}},
      {16, {.alignment = 8, .replicated = 1}, {{0, 8}, {0, 8}, {8, 8}, {8, 8}}},
      {5, {.alignment = INT64_MAX, .replicated = 1}, {{0, 5}, {0, 5}, {0, 5}, {0, 5}}},
      {8, {.alignment = 2, .replicated = 1}, {{0, 2}, {2, 2}, {4, 2}, {6, 2}}},
      {10, {.alignment = 4, .sizes = sizes}, {{0, 0}, {0, 8}, {8, 2}, {10, 0}}},
      {4 * big, {0}, {{0, big}, {big, big}, {2 * big, big}, {3 * big, big}}},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    for (int32_t rank = 0; rank < 4; ++rank) {
      REQUIRE_OK(describe(plain(NBK_F16, cases[i].extent, 1), cases[i].split, rank, 4));
      const nbk_shard_range wanted = cases[i].wanted[rank];
      EXPECT(ranges[0].start == wanted.start && ranges[0].count == wanted.count &&
                 shard.codes.shape[0] == wanted.count,
             "case %d, rank %d", i, rank);
    }
  }
}

Test(shard, keeps_query_heads_with_their_kv_head) {
  const nbk_split qkv = {
      .alignment = 128, .section_count = 3, .replicated = 6, .sections = {3584, 512, 512}};
  for (int32_t rank = 0; rank < 8; ++rank) {
    REQUIRE_OK(describe(plain(NBK_BF16, 4608, 64), qkv, rank, 8));
    const int64_t head = rank / 2;
    cr_expect(ranges[1].start == 3584 + 128 * head && ranges[2].start == 4096 + 128 * head);
    cr_expect_eq(ranges[0].start / 128 / 7, head);
    cr_expect_eq((ranges[0].start + ranges[0].count - 1) / 128 / 7, head);
    cr_expect_eq(shard.codes.shape[0], (rank % 2 ? 5L : 6L) * 128);
  }
}

Test(shard, cuts_scales_with_their_groups) {
  nbk_quantized whole = plain(NBK_U4, 6, 300);
  whole.group[0] = 1;
  whole.group[1] = 128;
  whole.scales = matrix(NBK_F16, 6, 3);
  REQUIRE_OK(describe(whole, (nbk_split){.axis = 1, .alignment = 128}, 1, 2));
  cr_expect(shard.codes.shape[1] == 44 && shard.scales.shape[1] == 1 && shard.group[1] == 128);
  cr_expect(shard.codes.strides[0] == 44 && !shard.codes.data && !shard.zero_points.dtype);
  EXPECT_REFUSAL(describe(whole, (nbk_split){.axis = 1}, 0, 2), NBK_INVALID,
                 "at 150, inside a group");
  whole.group[1] = 300;
  whole.scales.shape[1] = 1;
  REQUIRE_OK(describe(whole, (nbk_split){.axis = 1}, 1, 2));
  cr_expect(shard.codes.shape[1] == 150 && shard.scales.shape[1] == 1 && shard.group[1] == 0);
}

Test(shard, refusals) {
  static const int64_t sizes[] = {3, 9, -1, 13};
  const struct {
    nbk_split split;
    const char *words;
  } cases[] = {
      {{.axis = 2}, "split->axis is 2"},
      {{.axis = -1}, "split->axis is -1"},
      {{.alignment = -1}, "split->alignment is -1"},
      {{.section_count = 9}, "split->section_count is 9"},
      {{.sections = {12}}, "split->sections[0] is 12"},
      {{.section_count = 2, .sections = {6, 5}}, "add up to 12"},
      {{.section_count = 2, .sections = {-2, 14}}, "add up to 12"},
      {{.replicated = 2}, "split->replicated is 0x2"},
      {{.replicated = 1, .sizes = sizes}, "0 with split->sizes"},
      {{.sizes = sizes + 1}, "add up to 12"},
      {{.sizes = sizes + 2}, "0 or more"},
      {{.alignment = 2, .sizes = sizes}, "gives rank 0 3 indices"},
      {{.sizes = sizes}, "at 3, inside a byte of u4"},
      {{.axis = 1}, "at 3, inside a byte of u4"},
  };
  nbk_quantized whole = plain(NBK_U4, 12, 5);
  for (int i = 0; i < COUNT_OF(cases); ++i)
    EXPECT_REFUSAL(describe(whole, cases[i].split, 0, 2), NBK_INVALID, cases[i].words);
  EXPECT_REFUSAL(describe(whole, (nbk_split){.alignment = 6, .replicated = 1}, 0, 3), NBK_INVALID,
                 "2 units must divide the 3 ranks");
  EXPECT_REFUSAL(describe(whole, (nbk_split){0}, 2, 2), NBK_INVALID, "rank is 2");
  EXPECT_REFUSAL(nbk_shard_describe(&shard, NULL, &whole, NULL, 0, 1), NBK_INVALID,
                 "split is NULL");
  EXPECT_REFUSAL(nbk_shard_describe(&shard, NULL, NULL, NULL, 0, 1), NBK_INVALID, "in is NULL");
  whole.zero_points = whole.codes;
  EXPECT_REFUSAL(describe(whole, (nbk_split){0}, 0, 1), NBK_INVALID, "in->scales");
  shard.struct_size = 0;
  EXPECT_REFUSAL(describe(whole, (nbk_split){0}, 0, 1), NBK_INVALID, "out->struct_size is 0");
}
