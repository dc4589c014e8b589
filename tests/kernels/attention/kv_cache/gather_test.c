// nbk_cache_gather against the dequantizer's oracle. Unused slots and padding hold random bits.
#include <stdio.h>

#include "tests/kernels/attention/kv_cache/caches.h"
#include "tests/kernels/common/quantize_oracle.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

enum { BATCH = 4, TOKENS = 14, MOST_ELEMENTS = 576, PAST_THE_LENGTH = -1, LOST = -2 };
enum { SOUND, BAD_PAGE, NEGATIVE_PAGE, NEGATIVE_LENGTH, TOO_LONG, PAST_THE_TABLE, FAULTS };

static const int64_t lengths[BATCH] = {5, 0, 3, 13};

typedef struct gather {
  test_cache cache;
  test_tensor out, pages, lengths, indptr;
  bool is_csr;
  int fault;  // Of the last request.
  int64_t slots[BATCH][TOKENS];
} gather;

static void spoil(gather *self, int64_t first_entry) {
  const int64_t size = self->cache.shape.page_size;
  int64_t lost = TOKENS;
  if (self->fault == BAD_PAGE || self->fault == NEGATIVE_PAGE) {
    test_set(&self->pages.expected, first_entry,
             self->fault == BAD_PAGE ? (uint64_t)self->cache.shape.pages : UINT64_MAX);
    lost = nbk_min(size, lengths[BATCH - 1]);
  } else if (self->fault == PAST_THE_TABLE && self->is_csr) {
    test_set(&self->indptr.expected, BATCH, (uint64_t)nbk_view_count(&self->pages.view) + 1);
  } else {
    const uint64_t too_long = self->is_csr ? (uint64_t)size : TOKENS + 1;
    test_set(&self->lengths.expected, BATCH - 1,
             self->fault == NEGATIVE_LENGTH ? UINT64_MAX
                                            : (self->fault == TOO_LONG ? too_long : INT32_MAX));
  }
  for (int64_t t = 0; t < lost; ++t) self->slots[BATCH - 1][t] = LOST;
}

static void fill(const test_call *call, uint64_t *random) {
  gather *self = (gather *)call->parameters;
  const cache_shape shape = self->cache.shape;
  if (self->cache.paged == 1) test_cache_draw_scales(&self->cache, random);
  int64_t entry = 0;
  int64_t first = 0;
  for (int64_t b = 0; b < BATCH; ++b) {
    first = entry = self->is_csr ? entry : b * self->pages.view.shape[1];
    int64_t page = 0;
    for (int64_t t = 0; t < TOKENS; ++t) {
      if (t < lengths[b] && t % shape.page_size == 0) {
        page = random_int(random, 0, (int32_t)shape.pages - 1);
        test_set(&self->pages.expected, entry++, (uint64_t)page);
      }
      self->slots[b][t] =
          t < lengths[b] ? page * shape.page_size + t % shape.page_size : PAST_THE_LENGTH;
    }
    test_set(&self->indptr.expected, b, (uint64_t)first);
    test_set(&self->indptr.expected, b + 1, (uint64_t)entry);
    if (!self->is_csr || lengths[b] > 0)
      test_set(&self->lengths.expected, b,
               (uint64_t)(self->is_csr ? (lengths[b] - 1) % shape.page_size + 1 : lengths[b]));
  }
  if (self->fault) spoil(self, first);
}

static void read_slot(const test_cache *cache, int64_t number, const nbk_view *heads) {
  const nbk_quantized slot = test_cache_slot(cache, number);
  const int64_t data_size = heads->shape[1] - cache->extras.tail;
  const nbk_view data = nbk_view_range(*heads, 1, 0, data_size);
  if (cache->extras.is_rotated) {
    float room[MOST_ELEMENTS] = {0};
    nbk_view values;
    REQUIRE(nbk_view_count(heads) <= MOST_ELEMENTS, "the slot is too large");
    REQUIRE_OK(nbk_view_init(&values, room, NBK_F32, nbk_cpu(), 2, heads->shape, NULL));
    oracle_dequantize(&values, &slot);
    test_cache_rotate(&values);
    for (int64_t i = 0; i < nbk_view_count(heads); ++i)
      test_set(heads, i,
               oracle_code(heads->dtype, room[i], NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN));
  } else if (slot.scales.dtype) {
    oracle_dequantize(&data, &slot);
  } else {
    test_cast(&data, &slot.codes);
  }
  if (!cache->extras.tail) return;
  const nbk_view rest = nbk_view_range(*heads, 1, data_size, cache->extras.tail);
  const nbk_view tail = test_cache_tail(cache, number);
  test_cast(&rest, &tail);
}

static void predict(const test_call *call) {
  const gather *self = call->parameters;
  for (int64_t b = 0; b < BATCH; ++b) {
    const nbk_view request = test_index(&self->out.expected, b);
    for (int64_t t = 0; t < TOKENS; ++t) {
      const nbk_view heads = test_index(&request, t);
      if (self->slots[b][t] == LOST) test_predict_fault(NBK_FAULT_INDEX);
      test_fill(&heads, self->slots[b][t] == LOST && test_poisons() ? NAN : 0);
      if (self->slots[b][t] >= 0) read_slot(&self->cache, self->slots[b][t], &heads);
    }
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const gather *self = call->parameters;
  nbk_page_table table = {sizeof table, 0, self->pages.view, .lengths = self->lengths.view};
  if (self->is_csr) table.indptr = self->indptr.view;
  return nbk_cache_gather(exec, &self->out.view, &self->cache.cache, &table, NULL);
}

static test_call create(gather *self, int scheme, cache_shape shape, nbk_dtype plain, bool is_csr,
                        int fault, cache_extras extras) {
  *self = (gather){test_cache_create_with(test_device(), cache_schemes[scheme], shape, extras),
                   .is_csr = is_csr, .fault = fault};
  const nbk_dtype index = scheme % 2 ? NBK_I64 : NBK_I32;
  const int64_t width = nbk_div_ceil(TOKENS, shape.page_size) + 1;
  test_layout out = CONTIGUOUS(BATCH, TOKENS, shape.heads, shape.head_size);
  for (int axis = 0; shape.byte_shift % 2 && axis < 4; ++axis) out.strides[axis] *= 2;
  out.byte_shift = shape.byte_shift;
  self->out = test_tensor_create(plain, out);
  self->pages =
      test_tensor_create(index, is_csr ? CONTIGUOUS(BATCH * width) : CONTIGUOUS(BATCH, width));
  self->lengths = test_tensor_create(NBK_I32, CONTIGUOUS(BATCH));
  self->indptr = test_tensor_create(index, CONTIGUOUS(BATCH + 1));
  test_call call = {
      "", self, {&self->pages, &self->lengths, &self->indptr}, {&self->out}, fill, predict, run};
  snprintf(call.label, sizeof call.label,
           "gather: scheme %d to %s, heads of %d, csr %d, fault %d, rotated %d, tail %d", scheme,
           nbk_dtype_name(plain), (int)shape.head_size, is_csr, fault, extras.is_rotated,
           (int)extras.tail);
  if (extras.tail) test_list(call.inputs, &self->cache.tail);
  for (int i = 0; i < self->cache.present; ++i) test_list(call.inputs, &self->cache.parts[i]);
  return call;
}

static void destroy(gather *self) {
  test_tensor *tensors[] = {&self->out, &self->pages, &self->lengths, &self->indptr};
  for (int i = 0; i < COUNT_OF(tensors); ++i) test_tensor_destroy(tensors[i]);
  test_cache_destroy(&self->cache);
}

static void check_with(int scheme, cache_shape shape, nbk_dtype plain, bool is_csr, int fault,
                       bool every_way, cache_extras extras) {
  gather self;
  const test_call call = create(&self, scheme, shape, plain, is_csr, fault, extras);
  (every_way ? test_every_way : test_directly)(&call, 1);
  destroy(&self);
}

static void check(int scheme, cache_shape shape, nbk_dtype plain, bool is_csr, int fault,
                  bool every_way) {
  check_with(scheme, shape, plain, is_csr, fault, every_way, (cache_extras){0});
}

Test(cache, gather_of_every_scheme) {
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    check(i, (cache_shape){6, 4, 2, 128, false, 0}, NBK_BF16, false, SOUND, false);
    check(i, (cache_shape){20, 1, 3, 72, true, 0}, NBK_F16, true, SOUND, false);
    check(i, (cache_shape){3, 16, 2, 40, true, 0}, NBK_F32, i % 2, SOUND, false);
    check(i, (cache_shape){5, 3, 2, 66, false, 1 + i % 7}, i % 3 ? NBK_F16 : NBK_F32, i % 2, SOUND,
          false);
  }
}

Test(cache, gather_with_bad_indices) {
  for (int fault = BAD_PAGE; fault < FAULTS; ++fault) {
    for (int i = 0; i < 4; ++i)
      check(i + 1, (cache_shape){6, 4, 2, 16, false, i % 2}, NBK_BF16, i / 2, fault, false);
  }
}

Test(cache, gather_in_every_way) {
  check(2, (cache_shape){6, 4, 2, 64, false, 0}, NBK_BF16, true, SOUND, true);
  check(1, (cache_shape){6, 4, 2, 20, true, 0}, NBK_F32, false, SOUND, true);
}

Test(cache, gather_in_two_threads) {
  gather both[2];
  const test_call calls[] = {create(&both[0], 2, (cache_shape){6, 4, 2, 64, false, 0}, NBK_BF16,
                                    true, SOUND, (cache_extras){0}),
                             create(&both[1], 1, (cache_shape){6, 4, 2, 20, true, 0}, NBK_F32,
                                    false, SOUND, (cache_extras){0})};
  test_in_two_threads(&calls[0], &calls[1]);
  for (int i = 0; i < 2; ++i) destroy(&both[i]);
}

static const nbk_dtype plains[] = {NBK_F32, NBK_BF16, NBK_F16};

Test(cache, gather_with_hadamard) {
  const cache_extras rotated = {.is_rotated = true};
  const int64_t sizes[] = {8, 72, 80, 96, 128, 512, 576};
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    if (cache_schemes[i].scaling == UNSCALED) continue;
    for (int j = 0; j < COUNT_OF(sizes); ++j) {
      const cache_shape shape = {6, 4, sizes[j] < 512 ? 3 : 1, sizes[j], j % 2, 0};
      check_with(i, shape, plains[(i + j) % 3], j % 2, SOUND, false, rotated);
    }
    check_with(i, (cache_shape){6, 4, 2, 96, false, 1}, plains[i % 3], false, i % FAULTS, false,
               rotated);
    check_with(i, (cache_shape){6, 4, 2, 64, false, 0}, plains[i % 3], true, i % FAULTS, i == 2,
               rotated);
  }
}

Test(cache, gather_with_a_tail) {
  for (int i = 0; i < FAULTS; ++i) {
    check_with(MLA_SCHEME, (cache_shape){6, 4, 1, 576, false, i / 3}, plains[i % 3], i % 2, i,
               i == 0, (cache_extras){.tail = 64});
    const int64_t tails[] = {1, 13, 24};
    const int64_t tail = tails[i / 2];
    check_with(i % 2 ? 1 : 3, (cache_shape){6, 4, 2, 64 + tail, true, 0}, plains[i % 3], false,
               SOUND, false, (cache_extras){.tail = tail});
  }
}

Test(cache, gather_of_long_heads) {
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    check(i, (cache_shape){6, 4, 2, 512, false, 0}, plains[i % 3], false, SOUND, false);
    check(i, (cache_shape){6, 4, 1, 576, true, 0}, NBK_BF16, true, SOUND, false);
  }
}
