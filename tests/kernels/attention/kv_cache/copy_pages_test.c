// nbk_cache_copy_pages: between layouts, within one cache, and to and from pinned memory.
#include <stdio.h>

#include "tests/kernels/attention/kv_cache/caches.h"

enum { PAGES = 7, COPIES = 5 };
enum { APART, WITHIN, TO_HOST, FROM_HOST };

typedef struct copy {
  test_cache *out, *in;
  test_tensor out_pages, in_pages;
  bool is_bad;
  test_cache caches[2];  // What `out` and `in` point to.
} copy;

static void fill(const test_call *call, uint64_t *random) {
  const copy *self = call->parameters;
  (void)random;
  const int64_t pages[COPIES][2] = {
      {6, 0}, {-1, 99}, {2, 0}, {self->is_bad ? PAGES : 1, 5}, {3, self->is_bad ? PAGES : -2}};
  for (int i = 0; i < COPIES; ++i) {
    test_set(&self->out_pages.expected, i, (uint64_t)pages[i][0]);
    test_set(&self->in_pages.expected, i, (uint64_t)pages[i][1]);
  }
}

static void copy_part(const test_tensor *target, const test_tensor *source, int64_t to,
                      int64_t from) {
  const nbk_view out = test_index(&target->expected, to);
  const nbk_view in = test_index(&source->expected, from % PAGES);
  for (int64_t i = 0; i < nbk_view_count(&out); ++i)
    test_set(&out, i, from < PAGES ? test_get(&in, i) : UINT64_MAX);
}

static void predict(const test_call *call) {
  const copy *self = call->parameters;
  const int64_t size = self->out->shape.page_size;
  test_cache_keep_all(self->out);
  for (int i = 0; i < COPIES; ++i) {
    const int64_t to = test_get_index(&self->out_pages.expected, i);
    const int64_t from = test_get_index(&self->in_pages.expected, i);
    if (nbk_min(to, from) < 0) continue;
    if (nbk_max(to, from) >= PAGES) test_predict_fault(NBK_FAULT_INDEX);
    if (to >= PAGES || (from >= PAGES && !test_poisons())) continue;
    for (int64_t t = 0; t < size; ++t) test_cache_mark_written(self->out, to * size + t);
    for (int part = 0; part < self->out->paged; ++part)
      copy_part(&self->out->parts[part], &self->in->parts[part], to, from);
    if (self->out->extras.tail) copy_part(&self->out->tail, &self->in->tail, to, from);
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const copy *self = call->parameters;
  return nbk_cache_copy_pages(exec, &self->out->cache, &self->in->cache, &self->out_pages.view,
                              &self->in_pages.view, NULL);
}

static test_call create_with(copy *self, int scheme, int route, int32_t shift, bool is_bad,
                             int64_t size, cache_extras extras) {
  const nbk_device host = test_on_gpu() ? nbk_pinned() : nbk_cpu();
  test_cache *out = &self->caches[0];
  test_cache *in = &self->caches[1];
  *self = (copy){out, route == WITHIN ? out : in, test_tensor_create(NBK_I32, CONTIGUOUS(COPIES)),
                 test_tensor_create(NBK_I64, CONTIGUOUS(COPIES)), .is_bad = is_bad};
  *out = test_cache_create_with(route == TO_HOST ? host : test_device(), cache_schemes[scheme],
                                (cache_shape){PAGES, 3, 2, size, false, shift}, extras);
  *in = test_cache_create_with(route == FROM_HOST ? host : test_device(), cache_schemes[scheme],
                               (cache_shape){PAGES, 3, 2, size, route != TO_HOST, 0}, extras);
  test_call call = {"", self, {&self->out_pages, &self->in_pages}, {NULL}, fill, predict, run};
  snprintf(call.label, sizeof call.label, "copy: scheme %d, route %d, shift %d", scheme, route,
           shift);
  for (int i = 0; i < out->present; ++i) {
    test_list(i < out->paged ? call.outputs : call.inputs, &out->parts[i]);
    test_list(call.inputs, &in->parts[i]);
  }
  if (extras.tail) {
    test_list(call.outputs, &out->tail);
    test_list(call.inputs, &in->tail);
  }
  return call;
}

static test_call create(copy *self, int scheme, int route, int32_t shift, bool is_bad) {
  return create_with(self, scheme, route, shift, is_bad, 96, (cache_extras){0});
}

static void destroy(copy *self) {
  test_tensor_destroy(&self->out_pages);
  test_tensor_destroy(&self->in_pages);
  for (int i = 0; i < 2; ++i) test_cache_destroy(&self->caches[i]);
}

static void check(int scheme, int route, int32_t shift, bool is_bad, bool every_way) {
  copy self;
  const test_call call = create(&self, scheme, route, shift, is_bad);
  (every_way ? test_every_way : test_directly)(&call, 1);
  destroy(&self);
}

Test(cache, copy_of_every_scheme) {
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    for (int route = APART; route <= FROM_HOST; ++route) check(i, route, 0, false, false);
    check(i, APART, i + 1, true, false);
  }
}

Test(cache, copy_in_every_way) { check(2, APART, 0, false, true); }

Test(cache, copy_in_two_threads) {
  copy both[2];
  const test_call calls[] = {create(&both[0], 2, APART, 0, false),
                             create(&both[1], 0, TO_HOST, 1, false)};
  test_in_two_threads(&calls[0], &calls[1]);
  for (int i = 0; i < 2; ++i) destroy(&both[i]);
}

Test(cache, copy_of_tails_rotations_and_long_heads) {
  const struct {
    int64_t size;
    cache_extras extras;
    int scheme;
  } kinds[] = {{576, {.tail = 64}, MLA_SCHEME},
               {65, {.tail = 1}, 1},
               {512, {.is_rotated = true}, 2},
               {576, {0}, 0}};
  for (int i = 0; i < COUNT_OF(kinds); ++i) {
    for (int route = APART; route <= FROM_HOST; ++route) {
      copy self;
      const test_call call = create_with(&self, kinds[i].scheme, route, route == TO_HOST,
                                         route == APART, kinds[i].size, kinds[i].extras);
      test_directly(&call, 1);
      destroy(&self);
    }
  }
}
