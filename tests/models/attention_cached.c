// Runs a layer as an engine would. Each run of consecutive queries is a request, and all requests
// share the same pages.
#include <math.h>

#include "tests/models/attention_layer.h"
#include "tests/support/random.h"

enum { PAGE_SIZE = 16, MOST_TENSORS = 32 };

// The tensors of one run, which are destroyed together.
typedef struct pool {
  nbk_device device;
  int count;
  nbk_tensor tensors[MOST_TENSORS];
} pool;

static nbk_view create(pool *self, nbk_device device, nbk_dtype dtype, int32_t rank,
                       const int64_t *shape) {
  nbk_tensor *tensor = &self->tensors[self->count++];
  check(nbk_tensor_create(tensor, dtype, device, rank, shape, NULL));
  return tensor->view;
}

// Whatever an op fails to write, or should not read, is NaN where its format has one.
static nbk_view create_poisoned(pool *self, nbk_dtype dtype, int32_t rank, const int64_t *shape) {
  const nbk_view view = create(self, self->device, dtype, rank, shape);
  check(nbk_fill_constant(NULL, &view, NAN));
  return view;
}

static nbk_view upload(pool *self, const nbk_view *host) {
  const nbk_view copy = create(self, self->device, host->dtype, host->rank, host->shape);
  check(nbk_copy(NULL, &copy, host));
  return copy;
}

static nbk_tensor download(const nbk_view *view) {
  nbk_tensor copy;
  check(nbk_tensor_create(&copy, view->dtype, nbk_cpu(), view->rank, view->shape, NULL));
  check(nbk_copy(NULL, &copy.view, view));
  check(nbk_synchronize(view->device, NULL));
  return copy;
}

static nbk_view fitting_scales(pool *self, const nbk_view *source, cache_type type) {
  const nbk_format format = nbk_format_of(type.data);
  const float largest = nbk_decode(
      format, nbk_encode(format, INFINITY, NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN));
  const int64_t count = type.scales == PER_HEAD ? source->shape[1] : 1;
  const nbk_view scales = create(self, nbk_cpu(), NBK_F32, 1, &count);
  check(nbk_fill_constant(NULL, &scales, 0x1p-100));
  nbk_tensor values = converted(NBK_F32, source);
  for (int64_t i = 0; i < nbk_view_count(source); ++i) {
    float *scale = (float *)scales.data + i / source->shape[2] % count;
    *scale = fmaxf(*scale, fabsf(((const float *)values.view.data)[i]) / largest);
  }
  nbk_tensor_destroy(&values);
  return upload(self, &scales);
}

static nbk_cache create_cache(pool *self, const nbk_view *source, cache_type type, int64_t pages) {
  int64_t shape[] = {pages, PAGE_SIZE, source->shape[1], source->shape[2]};
  nbk_cache cache = {sizeof cache, type.flags, .group = type.group,
                     .data = create_poisoned(self, type.data, 4, shape)};
  shape[3] = type.group ? nbk_div_ceil(shape[3], type.group) : 1;
  if (type.data == NBK_U4) cache.zero_points = create_poisoned(self, NBK_F16, 4, shape);
  if (type.scales == PER_TOKEN) {
    cache.scales = create_poisoned(self, NBK_F16, 4, shape);
  } else if (type.scales != UNSCALED) {
    cache.scales = fitting_scales(self, source, type);
  }
  return cache;
}

// Fills both sides, and returns their pages in order, as [1, pages].
static nbk_view fill_caches(pool *self, const attention_layer *layer, const nbk_cache *sides) {
  const nbk_view pages = create(self, nbk_cpu(), NBK_I32, 2, (int64_t[]){1, sides->data.shape[0]});
  const nbk_view slots = create(self, nbk_cpu(), NBK_I32, 1, layer->k.shape);
  int32_t *order = pages.data;
  uint64_t random = 1;
  for (int32_t i = 0; i < pages.shape[1]; ++i) {
    const int32_t other = random_int(&random, 0, i);
    order[i] = other < i ? order[other] : i;
    order[other] = i;
  }
  for (int32_t i = 0; i < slots.shape[0]; ++i)
    ((int32_t *)slots.data)[i] = order[i / PAGE_SIZE] * PAGE_SIZE + i % PAGE_SIZE;
  const nbk_view in[] = {upload(self, &layer->k), upload(self, &layer->v), upload(self, &slots)};
  check(nbk_cache_append(NULL, &sides[0], &sides[1], &in[0], &in[1], &in[2], NULL));
  return upload(self, &pages);
}

static nbk_tensor read_back(pool *self, const nbk_cache *cache, const nbk_view *pages,
                            const int64_t *shape) {
  const nbk_page_table table = {sizeof table, 0, *pages,
                                .lengths = create(self, self->device, NBK_I32, 1, pages->shape)};
  check(nbk_fill_constant(NULL, &table.lengths, (double)shape[0]));
  nbk_view out = create_poisoned(self, NBK_F32, 4, (int64_t[]){1, shape[0], shape[1], shape[2]});
  check(nbk_cache_gather(NULL, &out, cache, &table, NULL));
  check(nbk_view_reshape(&out, &out, 3, shape));
  return download(&out);
}

static nbk_page_table find_requests(pool *self, const nbk_view *positions, const nbk_view *pages,
                                    nbk_view *query_starts) {
  const int64_t queries = positions->shape[0];
  const int32_t *position = positions->data;
  nbk_view starts = create(self, nbk_cpu(), NBK_I32, 1, (int64_t[]){queries + 1});
  nbk_view lengths = create(self, nbk_cpu(), NBK_I32, 1, &queries);
  int64_t batch = 0;
  ((int32_t *)starts.data)[0] = 0;
  for (int32_t i = 0; i < queries; ++i) {
    if (i + 1 < queries && position[i + 1] == position[i] + 1) continue;
    ((int32_t *)lengths.data)[batch] = position[i] + 1;
    ((int32_t *)starts.data)[++batch] = i + 1;
  }
  starts.shape[0] = batch + 1;
  lengths.shape[0] = batch;
  *query_starts = upload(self, &starts);
  nbk_page_table table = {sizeof table, 0, *pages, .lengths = upload(self, &lengths)};
  table.pages.shape[0] = batch;
  table.pages.strides[0] = 0;
  return table;
}

nbk_tensor attend_through_cache(const attention_layer *layer, const cache_type types[2],
                                nbk_device device, nbk_tensor stored[2]) {
  pool own = {.device = device};
  const int64_t page_count = nbk_div_ceil(layer->k.shape[0], PAGE_SIZE);
  const nbk_cache sides[] = {create_cache(&own, &layer->k, types[0], page_count),
                             create_cache(&own, &layer->v, types[1], page_count)};
  const nbk_view pages = fill_caches(&own, layer, sides);
  for (int i = 0; i < 2; ++i) stored[i] = read_back(&own, &sides[i], &pages, layer->k.shape);

  nbk_view starts;
  const nbk_page_table table = find_requests(&own, &layer->positions, &pages, &starts);
  const nbk_attention_options options = {sizeof options, .query_starts = &starts};
  const nbk_view q = upload(&own, &layer->q);
  const nbk_view out = create_poisoned(&own, NBK_F32, 3, q.shape);
  nbk_exec exec = nbk_exec_on(NULL);
  check(nbk_attention_workspace(&exec.workspace_bytes, &q, &sides[0], &sides[1], &table, &options));
  exec.workspace = create(&own, device, NBK_U8, 1, (int64_t[]){(int64_t)exec.workspace_bytes}).data;
  check(nbk_attention(&exec, &out, &q, &sides[0], &sides[1], &table, &options));
  const nbk_tensor result = download(&out);
  for (int i = 0; i < own.count; ++i) nbk_tensor_destroy(&own.tensors[i]);
  return result;
}
