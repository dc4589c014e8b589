// The K and V caches of an attention case.
#include "bench/attention/attention.h"

// Spreads unit normal values over fp8's range.
static const float tensor_scale = 0.011F;

nbk_cache cache_of_set(const attention_state *self, int k_or_v, int set) {
  const nbk_tensor *parts = self->caches[k_or_v];
  const cache_scheme *scheme = self->which.schemes[k_or_v];
  return (nbk_cache){sizeof(nbk_cache),
                     .flags = k_or_v == 0 && scheme->is_rotated ? NBK_CACHE_HADAMARD : 0,
                     .group = scheme->group,
                     .data = of_set(&parts[DATA], set),
                     .scales = of_set(&parts[SCALES], set),
                     .zero_points = of_set(&parts[ZERO_POINTS], set),
                     .tail = of_set(&parts[TAIL], set)};
}

static int64_t head_size_of(const attention_parameters *which, int k_or_v) {
  return k_or_v ? which->v_size : which->head_size;
}

// [sets, pages, page size, heads, columns]
static nbk_tensor create_pages(const attention_state *self, nbk_dtype dtype, int64_t columns) {
  const attention_parameters *which = &self->which;
  const int32_t place_axis = which->is_head_major ? 3 : 2;
  int64_t shape[] = {self->sets, self->pages, which->heads, which->heads, columns};
  shape[place_axis] = which->page_size;
  nbk_tensor pages = create_on_device(self, dtype, 5, shape);
  require(
      nbk_view_permute(&pages.view, &pages.view, (int32_t[]){0, 1, place_axis, 5 - place_axis, 4}));
  return pages;
}

static int64_t scales_per_head(const cache_scheme *scheme, int64_t head_size) {
  return scheme->group ? nbk_div_ceil(head_size, scheme->group) : scheme->is_per_token;
}

int64_t cached_bytes(const attention_parameters *which) {
  if (which->is_latent) {
    if (which->schemes[0]->data == NBK_BF16) return 2 * which->head_size;
    return which->v_size + 4 * scales_per_head(which->schemes[0], which->v_size) +
           2 * (which->head_size - which->v_size);
  }
  int64_t bytes = 0;
  for (int k_or_v = 0; k_or_v < 2; ++k_or_v) {
    const cache_scheme *scheme = which->schemes[k_or_v];
    const int64_t size = head_size_of(which, k_or_v);
    bytes += size * nbk_dtype_bits(scheme->data) / 8 +
             scales_per_head(scheme, size) * (scheme->data == NBK_U4 ? 4 : 2);
  }
  return bytes;
}

static void create_cache(attention_state *self, int k_or_v) {
  const cache_scheme *scheme = self->which.schemes[k_or_v];
  const int64_t size = head_size_of(&self->which, k_or_v);
  const int64_t groups = scales_per_head(scheme, size);
  nbk_tensor *parts = self->caches[k_or_v];
  parts[DATA] = create_pages(self, scheme->data, size);
  if (scheme->data == NBK_U4) parts[ZERO_POINTS] = create_pages(self, NBK_F16, groups);
  if (scheme->is_per_token) {
    parts[SCALES] = create_pages(self, NBK_F16, groups);
  } else if (nbk_dtype_bits(scheme->data) < 16) {
    parts[SCALES] = create_on_device(self, NBK_F32, 2, (int64_t[]){self->sets, 1});
    require(nbk_fill_constant(NULL, &parts[SCALES].view, tensor_scale));
  }
}

// The values are random, so they need not go in by the page table.
static void fill_caches(const attention_state *self) {
  const attention_parameters *which = &self->which;
  const int64_t tokens = self->pages * which->page_size;
  int32_t *every_slot = allocate((size_t)tokens * sizeof *every_slot);
  for (int32_t i = 0; i < tokens; ++i) every_slot[i] = i;
  nbk_tensor slots = upload_indices(self->device, every_slot, 1, &tokens);
  nbk_tensor values[2];
  for (int i = 0; i < 2; ++i) {
    const int64_t shape[] = {tokens, which->heads, head_size_of(which, i)};
    values[i] = create_on_device(self, self->q.view.dtype, 3, shape);
  }
  for (int set = 0; set < self->sets; ++set) {
    const nbk_cache k = cache_of_set(self, 0, set);
    const nbk_cache v = cache_of_set(self, 1, set);
    for (int i = 0; i < 2; ++i) fill_normal(&values[i].view, 0, 100 + (uint64_t)(2 * set + i));
    require(nbk_cache_append(NULL, &k, &v, &values[0].view, &values[1].view, &slots.view, NULL));
  }
  require(nbk_synchronize(self->device, NULL));
  for (int i = 0; i < 2; ++i) nbk_tensor_destroy(&values[i]);
  nbk_tensor_destroy(&slots);
}

// `count` elements of each latent row, from its byte `first` on.
static nbk_view field_of_rows(const attention_state *self, nbk_dtype dtype, int64_t first,
                              int64_t count) {
  nbk_view field = self->rows.view;
  field.data = (uint8_t *)field.data + first;
  field.dtype = dtype;
  field.shape[4] = count;
  for (int32_t axis = 0; axis < 4; ++axis) field.strides[axis] /= nbk_dtype_bits(dtype) / 8;
  return field;
}

static void create_latent_cache(attention_state *self) {
  const attention_parameters *which = &self->which;
  const cache_scheme *scheme = which->schemes[0];
  nbk_tensor *k = self->caches[0];
  nbk_tensor *v = self->caches[1];
  self->rows = create_pages(self, NBK_U8, cached_bytes(which));
  v[DATA].view = field_of_rows(self, scheme->data, 0, which->v_size);
  if (scheme->data == NBK_BF16) {
    k[DATA].view = field_of_rows(self, NBK_BF16, 0, which->head_size);
  } else {
    const int64_t groups = scales_per_head(scheme, which->v_size);
    k[DATA].view = v[DATA].view;
    k[SCALES].view = v[SCALES].view = field_of_rows(self, NBK_F32, which->v_size, groups);
    k[TAIL].view =
        field_of_rows(self, NBK_BF16, which->v_size + 4 * groups, which->head_size - which->v_size);
    require(nbk_fill_uniform(NULL, &k[SCALES].view, 0.5, 1.5, NULL));
    fill_normal(&k[TAIL].view, 0, 101);
  }
  fill_normal(&k[DATA].view, 0, 100);
}

void create_caches(attention_state *self) {
  if (self->which.is_latent) {
    create_latent_cache(self);
    return;
  }
  for (int k_or_v = 0; k_or_v < 2; ++k_or_v) create_cache(self, k_or_v);
  fill_caches(self);
}
