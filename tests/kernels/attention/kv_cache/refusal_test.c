// What the cache's ops refuse, and the empty and interleaved views that they accept.
#include "tests/support/harness.h"

TestSuite(cache_refusal);

typedef struct arguments {
  nbk_cache k_cache, v_cache;
  nbk_view k, v, slots, out;
  nbk_rope rope;
  nbk_page_table table;
  uint32_t flags;
  const nbk_view *q_norm, *k_norm;
  float epsilon;
  uint32_t reserved;
} arguments;

static nbk_view place(int area, int64_t offset, nbk_dtype dtype, test_layout layout) {
  static uint8_t memory[10][4096];
  nbk_view view;
  REQUIRE_OK(nbk_view_init(&view, memory[area], dtype, nbk_cpu(), layout.rank, layout.shape,
                           layout.strides));
  view.offset = offset;
  return view;
}

// Q, rotated in place, is a slice of the same tensor as K and V.
static arguments sound(void) {
  const test_layout fused = {.rank = 3, .shape = {3, 2, 16}, .strides = {96, 16, 1}};
  const test_layout scales = CONTIGUOUS(2, 4, 2, 1);
  const nbk_view indices = place(0, 0, NBK_I32, CONTIGUOUS(3));
  const nbk_view angles = place(1, 0, NBK_F32, CONTIGUOUS(5, 8));
  const nbk_view q = place(2, 0, NBK_F16, fused);
  return (arguments){
      {sizeof(nbk_cache), .data = place(3, 0, NBK_I8, CONTIGUOUS(2, 4, 2, 16)),
       .scales = place(4, 0, NBK_F32, CONTIGUOUS(2))},
      {sizeof(nbk_cache), 0, 0, place(5, 0, NBK_U4, CONTIGUOUS(2, 4, 2, 16)),
       place(6, 0, NBK_F16, scales), .zero_points = place(7, 0, NBK_U8, scales)},
      place(2, 32, NBK_F16, fused),
      place(2, 64, NBK_F16, fused),
      indices,
      place(8, 0, NBK_F32, CONTIGUOUS(3, 4, 2, 16)),
      {sizeof(nbk_rope), 0, indices, angles, angles, q, .q_out = q},
      {sizeof(nbk_page_table), 0, place(9, 0, NBK_I32, CONTIGUOUS(3, 1)), .lengths = indices},
      .flags = 0};
}

static nbk_status append(const arguments *a) {
  const nbk_cache_append_options options = {sizeof options, a->flags,   &a->rope,   a->q_norm,
                                            a->k_norm,      a->epsilon, a->reserved};
  return nbk_cache_append(NULL, &a->k_cache, &a->v_cache, &a->k, &a->v, &a->slots, &options);
}

static nbk_status apply(const arguments *a) {
  const nbk_rope_apply_options options = {sizeof options, a->flags, a->q_norm, a->epsilon,
                                          a->reserved};
  return nbk_rope_apply(NULL, &a->rope, &options);
}

static nbk_status gather(const arguments *a) {
  const nbk_cache_gather_options options = {sizeof options, a->flags};
  return nbk_cache_gather(NULL, &a->out, &a->v_cache, &a->table, &options);
}

static nbk_status copy(const arguments *a) {
  const nbk_cache_copy_pages_options options = {sizeof options, a->flags};
  return nbk_cache_copy_pages(NULL, &a->k_cache, &a->v_cache, &a->slots, &a->rope.positions,
                              &options);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `change` is a statement.
#define AFTER(change, op, status, words)   \
  do {                                     \
    arguments a = sound();                 \
    change;                                \
    EXPECT_REFUSAL(op(&a), status, words); \
  } while (0)
// NOLINTEND(bugprone-macro-parentheses)

Test(cache_refusal, caches) {
  AFTER(a.k_cache.struct_size = 8, append, NBK_INVALID, "k_cache");
  AFTER(a.k_cache.flags = 4, append, NBK_UNSUPPORTED, "k_cache->flags is 0x4");
  AFTER(a.k_cache.data.rank = 3, append, NBK_INVALID, "must have rank 4");
  AFTER(a.k_cache.data.dtype = NBK_F32, append, NBK_UNSUPPORTED, "k_cache->data is f32");
  AFTER(a.k_cache.data.dtype = NBK_F16, append, NBK_INVALID, "takes no scales");
  AFTER(a.k_cache.data.shape[1] = 0, append, NBK_INVALID, "only the number of pages");
  AFTER(a.k_cache.data.strides[3] = 2, append, NBK_UNSUPPORTED, "must be contiguous");
  AFTER(a.v_cache.data.offset = 1, append, NBK_UNSUPPORTED, "whole bytes");
  AFTER(a.k_cache.scales = (nbk_view){0}, append, NBK_INVALID, "needs scales");
  AFTER(a.k_cache.scales.shape[0] = 3, append, NBK_INVALID, "[], [1], [2] or rank 4");
  AFTER(a.k_cache.group = 8, append, NBK_INVALID, "k_cache->group is 8");
  AFTER(a.v_cache.group = 12, append, NBK_INVALID, "multiple of 8");
  AFTER(a.v_cache.group = 8, append, NBK_INVALID, "must have 2 along axis 3");
  AFTER(a.v_cache.zero_points = (nbk_view){0}, append, NBK_INVALID, "needs zero points");
  AFTER(a.v_cache.data.dtype = NBK_I4, append, NBK_UNSUPPORTED, "cannot hold every i4 code");
  AFTER(a.v_cache.data.dtype = NBK_F8_E4M3, append, NBK_UNSUPPORTED, "need integer data");
}

Test(cache_refusal, appends) {
  AFTER(a.k_cache.data.shape[0] = 1, append, NBK_INVALID, "agree in pages and page size");
  AFTER(a.slots.dtype = NBK_U32, append, NBK_UNSUPPORTED, "slots is u32");
  AFTER(a.v.shape[0] = 2, append, NBK_INVALID, "must have 3 along axis 0");
  AFTER(a.v.dtype = NBK_BF16, append, NBK_UNSUPPORTED, "one format");
  AFTER(a.v_cache.scales.strides[1] = 0, append, NBK_INVALID, "may overlap itself");
  AFTER(a.v_cache = a.k_cache, append, NBK_INVALID, "k_cache->data and v_cache->data overlap");
  AFTER(a.rope.q.offset = a.rope.q_out.offset = 1, append, NBK_INVALID, "q_out and k overlap");
  AFTER(a.rope.q.offset = 96, append, NBK_INVALID, "q_out and rope->q overlap");
  AFTER(a.rope.q = (nbk_view){0}, append, NBK_INVALID, "given together");
  AFTER(a.rope.cos.shape[1] = a.rope.sin.shape[1] = 9, append, NBK_INVALID, "9 columns");
  AFTER(a.flags = 256, append, NBK_UNSUPPORTED, "options->flags");
  AFTER(a.rope.flags = 4, append, NBK_UNSUPPORTED, "rope->flags");
  AFTER(a.k.device = nbk_cuda(0), append, NBK_INVALID, "unpinned host memory");
  EXPECT_REFUSAL(nbk_cache_append(NULL, NULL, NULL, NULL, NULL, NULL, NULL), NBK_INVALID,
                 "k_cache is NULL");
}

Test(cache_refusal, norms) {
  const nbk_view weights = place(1, 0, NBK_F32, CONTIGUOUS(16));
  const nbk_view too_few = nbk_view_range(weights, 0, 0, 8);
  const nbk_view in_q = place(2, 0, NBK_F16, CONTIGUOUS(16));
  AFTER(a.k_norm = &too_few, append, NBK_INVALID, "must have 16 along axis 0");
  AFTER(a.q_norm = &a.slots, append, NBK_UNSUPPORTED, "options->q_norm is i32");
  AFTER(a.q_norm = &in_q, append, NBK_INVALID, "overlap");
  AFTER((a.q_norm = &weights, a.rope.q = a.rope.q_out = (nbk_view){0}), append, NBK_INVALID,
        "no rope->q");
  AFTER((a.k_norm = &weights, a.epsilon = -1), append, NBK_INVALID, "options->epsilon is -1");
  AFTER(a.epsilon = 1, append, NBK_INVALID, "0 without a norm");
  AFTER(a.flags = NBK_APPEND_WEIGHT_PLUS_ONE, append, NBK_INVALID, "no norm has a weight");
  const arguments given = sound();
  const nbk_cache_append_options of_v = {sizeof of_v, .flags = NBK_APPEND_V_NORM};
  EXPECT_REFUSAL(nbk_cache_append(NULL, &given.k_cache, NULL, &given.k, NULL, &given.slots, &of_v),
                 NBK_INVALID, "v is NULL");
  AFTER(a.reserved = 1, append, NBK_INVALID, "options->reserved");
}

Test(cache_refusal, sections) {
  const nbk_view three = place(0, 0, NBK_I32, CONTIGUOUS(3, 3));
  AFTER(a.rope.positions = three, append, NBK_INVALID, "without rope->sections");
  AFTER(a.rope.sections[1] = 8, append, NBK_INVALID, "must have rank 2");
  AFTER(a.rope.sections[1] = 7, append, NBK_INVALID, "must total the 8 columns");
  AFTER((a.rope.sections[0] = -1, a.rope.sections[1] = 9), append, NBK_INVALID, "negative");
  AFTER(a.rope.flags = NBK_ROPE_INTERLEAVED_SECTIONS, append, NBK_INVALID, "rope->sections is");
}

Test(cache_refusal, rope_of_q_alone) {
  AFTER(a.flags = NBK_APPEND_V_NORM, apply, NBK_UNSUPPORTED, "options->flags");
  AFTER(a.epsilon = 1, apply, NBK_INVALID, "0 without a norm");
  AFTER(a.rope.q = (nbk_view){0}, apply, NBK_INVALID, "rope->q is absent");
  AFTER(a.rope.q.rank = 2, apply, NBK_INVALID, "must have rank 3");
  AFTER(a.rope.q_out.dtype = NBK_BF16, apply, NBK_UNSUPPORTED, "and rope->q is f16");
  AFTER(a.rope.offset = 1, apply, NBK_INVALID, "rope->offset is 1");
  EXPECT_REFUSAL(nbk_rope_apply(NULL, NULL, NULL), NBK_INVALID, "rope is NULL");
}

Test(cache_refusal, gathers_and_copies) {
  AFTER(a.flags = 256, gather, NBK_UNSUPPORTED, "options->flags");
  AFTER(a.flags = 256, copy, NBK_UNSUPPORTED, "options->flags");
  AFTER(a.out.dtype = NBK_I8, gather, NBK_UNSUPPORTED, "out is i8");
  AFTER(a.out.shape[0] = 2, gather, NBK_INVALID, "must have 3 along axis 0");
  AFTER(a.out.data = a.v_cache.data.data, gather, NBK_INVALID, "out and cache->data overlap");
  AFTER(a.table.pages.rank = 1, gather, NBK_INVALID, "must have rank 2");
  AFTER(a.table.indptr = a.slots, gather, NBK_INVALID, "must have 4 along axis 0");
  AFTER((void)0, copy, NBK_INVALID, "out->data is i8 and in->data is u4");
  AFTER(a.k_cache.data.shape[1] = 2, copy, NBK_INVALID, "page size, heads");
  AFTER((a.k_cache = a.v_cache, a.k_cache.scales.dtype = NBK_BF16), copy, NBK_INVALID,
        "formats of scales");
  AFTER((a.k_cache = a.v_cache, a.k_cache.data.offset = 2), copy, NBK_INVALID, "overlap");
}

// K is fp8 with heads of 64 and a tail of 8.
static void give_tail(arguments *a) {
  a->k_cache.data = place(3, 0, NBK_F8_E4M3, CONTIGUOUS(2, 4, 2, 64));
  a->k_cache.tail = place(8, 0, NBK_BF16, CONTIGUOUS(2, 4, 2, 8));
}

Test(cache_refusal, tails) {
  AFTER(give_tail(&a), append, NBK_INVALID, "must have 72 along axis 2");
  AFTER((give_tail(&a), a.k_cache.data.dtype = NBK_I8), append, NBK_UNSUPPORTED,
        "is i8 with heads of 64; a tail needs f8_e4m3");
  AFTER((give_tail(&a), a.k_cache.data.shape[3] = 32), append, NBK_UNSUPPORTED,
        "heads of 32; a tail needs");
  AFTER((give_tail(&a), a.k_cache.tail.dtype = NBK_F16), append, NBK_UNSUPPORTED,
        "k_cache->tail is f16");
  AFTER((give_tail(&a), a.k_cache.tail.shape[1] = 3), append, NBK_INVALID,
        "must have 4 along axis 1");
  AFTER((give_tail(&a), a.k_cache.tail.shape[3] = 0), append, NBK_INVALID,
        "only the number of pages");
  AFTER((give_tail(&a), a.k_cache.tail.strides[3] = 2), append, NBK_UNSUPPORTED,
        "last axis must be contiguous");
  AFTER((give_tail(&a), a.k_cache.flags = NBK_CACHE_HADAMARD), append, NBK_UNSUPPORTED,
        "both a tail and");
  AFTER((give_tail(&a), a.v_cache = a.k_cache), append, NBK_UNSUPPORTED, "v_cache has a tail");
  AFTER(give_tail(&a), copy, NBK_INVALID, "a tail has 8 elements in out and 0 in in");
  AFTER((give_tail(&a), a.k_cache.tail.data = a.k_cache.data.data, a.v_cache = a.k_cache), copy,
        NBK_INVALID, "out->data and out->tail overlap");
}

Test(cache_refusal, hadamard) {
  const nbk_cache plain = {sizeof plain, NBK_CACHE_HADAMARD,
                           .data = place(3, 0, NBK_F16, CONTIGUOUS(2, 4, 2, 16))};
  AFTER(a.k_cache = plain, append, NBK_UNSUPPORTED, "8 bits or fewer");
  AFTER((a.k_cache.flags = NBK_CACHE_HADAMARD, a.k_cache.data.shape[3] = 12), append,
        NBK_UNSUPPORTED, "heads of 12; NBK_CACHE_HADAMARD needs");
  AFTER(a.v_cache.flags = NBK_CACHE_HADAMARD, append, NBK_UNSUPPORTED,
        "v_cache has NBK_CACHE_HADAMARD");
  AFTER(a.v_cache.flags = NBK_CACHE_HADAMARD, copy, NBK_INVALID, "only in has NBK_CACHE_HADAMARD");
}

Test(cache_refusal, rope_offsets_and_half_a_v) {
  AFTER(a.rope.offset = -1, append, NBK_INVALID, "rope->offset is -1");
  AFTER(a.rope.offset = 1, append, NBK_INVALID, "rope->offset is 1");
  AFTER(a.rope.offset = INT64_MAX, append, NBK_INVALID, "less the rotary size, 0");
  AFTER(a.rope.q.shape[2] = 15, append, NBK_INVALID, "must have 16 along axis 2");
  arguments a = sound();
  EXPECT_REFUSAL(nbk_cache_append(NULL, &a.k_cache, NULL, &a.k, &a.v, &a.slots, NULL), NBK_INVALID,
                 "v_cache is NULL; v_cache and v");
  EXPECT_REFUSAL(nbk_cache_append(NULL, &a.k_cache, &a.v_cache, &a.k, NULL, &a.slots, NULL),
                 NBK_INVALID, "v is NULL; v_cache and v");
  a.rope.cos.shape[1] = a.rope.sin.shape[1] = 4;
  a.rope.q.shape[2] = 6;
  a.rope.offset = 4;
  EXPECT_REFUSAL(append(&a), NBK_INVALID, "must have 16 along axis 2");
  a.rope.offset = 8;
  EXPECT_REFUSAL(append(&a), NBK_INVALID, "heads of 6, less than the rotary size, 8");
  a.rope.q.shape[2] = 8;
  EXPECT_REFUSAL(append(&a), NBK_INVALID, "must have 8 along axis 2");
}

Test(cache_refusal, fields_past_the_first_sizes_are_not_read) {
  arguments a = sound();
  a.k_cache.struct_size = offsetof(nbk_cache, tail);
  a.rope.struct_size = offsetof(nbk_rope, offset);
  memset(&a.k_cache.tail, 0xFF, sizeof a.k_cache.tail);
  a.rope.offset = -1;
  REQUIRE_OK(append(&a));
}

Test(cache_refusal, fused_and_empty_views_are_accepted) {
  arguments a = sound();
  REQUIRE_OK(append(&a));
  REQUIRE_OK(gather(&a));
  nbk_view *paged[] = {&a.k_cache.data, &a.v_cache.data, &a.v_cache.scales, &a.v_cache.zero_points};
  nbk_view *tokens[] = {&a.k,
                        &a.v,
                        &a.slots,
                        &a.out,
                        &a.rope.q,
                        &a.rope.q_out,
                        &a.rope.positions,
                        &a.table.pages,
                        &a.table.lengths};
  for (int i = 0; i < COUNT_OF(paged); ++i) paged[i]->shape[0] = 0;
  EXPECT_REFUSAL(append(&a), NBK_INVALID, "slots[0] is 0, and there are 0 slots");
  REQUIRE_OK(gather(&a));
  for (int i = 0; i < COUNT_OF(tokens); ++i) tokens[i]->shape[0] = 0;
  REQUIRE_OK(append(&a));
  REQUIRE_OK(gather(&a));
  a.k_cache = a.v_cache;
  REQUIRE_OK(copy(&a));
}
