#include "tests/kernels/attention/kv_cache/caches.h"

#include <stdlib.h>

#include "tests/support/oracle.h"
#include "tests/support/random.h"

const cache_scheme cache_schemes[CACHE_SCHEMES + 1] = {
    {NBK_BF16, UNSCALED, 0, 0, 0},
    {NBK_F8_E4M3, PER_TENSOR, NBK_F32, 0, 0},
    {NBK_U4, PER_TOKEN, NBK_F16, NBK_F16, 32},
    {NBK_F8_E4M3, PER_TOKEN, NBK_F32, 0, 0},
    {NBK_I8, PER_HEAD, NBK_BF16, 0, 0},
    {NBK_F16, UNSCALED, 0, 0, 0},
    {NBK_U4, PER_TOKEN, NBK_F32, NBK_U8, 0},
    {NBK_F8_E5M2, PER_HEAD, NBK_F16, 0, 0},
    {NBK_I8, PER_TOKEN, NBK_BF16, NBK_I8, 64},
    {NBK_I4, PER_TOKEN, NBK_F16, 0, 8},
    {NBK_I8, PER_TOKEN, NBK_F16, 0, 0},
    {NBK_I4, PER_TOKEN, NBK_BF16, NBK_F32, 24},
    [MLA_SCHEME] = {NBK_F8_E4M3, PER_TOKEN, NBK_F32, 0, 128},
};

static test_layout paged_layout(cache_shape shape, int64_t last, int64_t step) {
  test_layout layout = CONTIGUOUS(shape.pages, shape.page_size, shape.heads, last);
  layout.byte_shift = shape.byte_shift;
  if (!shape.is_head_major) return layout;
  layout.strides[0] *= -step;
  layout.strides[1] = last * step;
  layout.strides[2] = last * step * shape.page_size;
  layout.strides[3] = step;
  return layout;
}

test_cache test_cache_create(nbk_device device, cache_scheme scheme, cache_shape shape) {
  return test_cache_create_with(device, scheme, shape, (cache_extras){0});
}

test_cache test_cache_create_with(nbk_device device, cache_scheme scheme, cache_shape shape,
                                  cache_extras extras) {
  test_cache self = {.scheme = scheme, .shape = shape, .extras = extras};
  const int64_t data_size = shape.head_size - extras.tail;
  self.present = 1 + (scheme.scales != 0) + (scheme.zero_points != 0);
  self.paged = scheme.scaling == PER_TOKEN ? self.present : 1;
  const int64_t groups = scheme.group ? nbk_div_ceil(data_size, scheme.group) : 1;
  test_layout scales = paged_layout(shape, groups, 2);
  if (scheme.scaling == PER_TENSOR) scales = (test_layout){.byte_shift = shape.byte_shift};
  if (scheme.scaling == PER_HEAD) scales = CONTIGUOUS(shape.heads);
  self.parts[0] = test_tensor_create_on(device, scheme.data, paged_layout(shape, data_size, 1));
  if (scheme.scales) self.parts[1] = test_tensor_create_on(device, scheme.scales, scales);
  if (scheme.zero_points) self.parts[2] = test_tensor_create_on(device, scheme.zero_points, scales);
  if (extras.tail)
    self.tail = test_tensor_create_on(device, NBK_BF16, paged_layout(shape, extras.tail, 1));
  self.cache = (nbk_cache){sizeof(nbk_cache),  extras.is_rotated ? NBK_CACHE_HADAMARD : 0,
                           scheme.group,       self.parts[0].view,
                           self.parts[1].view, self.parts[2].view,
                           self.tail.view};
  return self;
}

void test_cache_destroy(test_cache *self) {
  for (int i = 0; i < self->present; ++i) test_tensor_destroy(&self->parts[i]);
  if (self->extras.tail) test_tensor_destroy(&self->tail);
}

nbk_view test_index(const nbk_view *view, int64_t index) {
  nbk_view rest = *view;
  rest.offset += index * view->strides[0];
  --rest.rank;
  for (int32_t axis = 0; axis < rest.rank; ++axis) {
    rest.shape[axis] = view->shape[axis + 1];
    rest.strides[axis] = view->strides[axis + 1];
  }
  return rest;
}

nbk_quantized test_cache_slot(const test_cache *self, int64_t slot) {
  nbk_quantized heads = {.group = {self->scheme.scaling != PER_TENSOR, self->scheme.group}};
  nbk_view *views[] = {&heads.codes, &heads.scales, &heads.zero_points};
  for (int i = 0; i < self->paged; ++i) {
    const nbk_view page = test_index(&self->parts[i].expected, slot / self->shape.page_size);
    *views[i] = test_index(&page, slot % self->shape.page_size);
  }
  if (self->present > self->paged)
    REQUIRE_OK(nbk_view_reshape(&heads.scales, &self->parts[1].expected, 2, (int64_t[]){-1, 1}));
  return heads;
}

nbk_view test_cache_tail(const test_cache *self, int64_t slot) {
  const nbk_view page = test_index(&self->tail.expected, slot / self->shape.page_size);
  return test_index(&page, slot % self->shape.page_size);
}

void test_cache_rotate(const nbk_view *heads) {
  int64_t size = 64;
  while (heads->shape[1] % size != 0) size /= 2;
  for (int64_t first = 0; first < nbk_view_count(heads); first += size) {
    float old[64];
    float now[64];
    for (int64_t i = 0; i < size; ++i)
      now[i] = (float)oracle_double(NBK_F32, test_get(heads, first + i)) *
               (float)(1 / sqrt((double)size));
    // Sylvester's construction: the transform of twice the size, from those of the halves.
    for (int64_t half = 1; half < size; half *= 2) {
      memcpy(old, now, (size_t)size * sizeof *now);
      for (int64_t i = 0; i < size; ++i)
        now[i] = i / half % 2 ? old[i - half] - old[i] : old[i] + old[i + half];
    }
    for (int64_t i = 0; i < size; ++i) test_set_value(heads, first + i, now[i]);
  }
}

// NULL after the last.
static test_tensor *paged_part(test_cache *self, int index) {
  if (index < self->paged) return &self->parts[index];
  return index == self->paged && self->extras.tail ? &self->tail : NULL;
}

void test_cache_keep_all(test_cache *self) {
  test_tensor *part;
  for (int i = 0; (part = paged_part(self, i)); ++i) {
    const size_t count = (size_t)nbk_view_count(&part->view);
    if (!part->kept) part->kept = malloc(count + 1);
    REQUIRE(part->kept, "out of memory");
    memset(part->kept, true, count);
  }
}

void test_cache_mark_written(test_cache *self, int64_t slot) {
  test_tensor *part;
  for (int i = 0; (part = paged_part(self, i)); ++i) {
    const int64_t count = self->shape.heads * part->view.shape[3];
    memset(part->kept + slot * count, false, (size_t)count);
  }
}

void test_cache_draw_scales(const test_cache *self, uint64_t *random) {
  const nbk_view *scales = &self->parts[1].expected;
  for (int64_t i = 0; self->present > 1 && i < nbk_view_count(scales); ++i)
    test_set_value(scales, i, i == 1 ? 0 : random_int(random, 100, 999) / 9973.0);
}

void test_set_value(const nbk_view *view, int64_t index, double value) {
  test_set(view, index,
           oracle_code(view->dtype, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
}

void test_fill(const nbk_view *view, double value) {
  for (int64_t i = 0; i < nbk_view_count(view); ++i) test_set_value(view, i, value);
}

int64_t test_get_index(const nbk_view *view, int64_t index) {
  return (int64_t)oracle_value(view->dtype, test_get(view, index));
}

void test_cast(const nbk_view *out, const nbk_view *in) {
  for (int64_t i = 0; i < nbk_view_count(in); ++i)
    test_set_value(out, i, oracle_double(in->dtype, test_get(in, i)));
}

void test_list(test_tensor **list, test_tensor *tensor) {
  while (*list) ++list;
  *list = tensor;
}
