// Times nbk_attention. Each set has its own cache, page table, queries and output.
#include "bench/attention/attention.h"

#include <math.h>
#include <stdlib.h>

// Spreads unit normal values over fp8's range.
static const float tensor_scale = 0.011F;

int64_t request_length(const attention_parameters *which, int64_t request) {
  if (!which->is_ragged || request == 0) return which->length;
  return which->length / (request < 4 ? 4 : 64);
}

// Absent if the tensor is.
static nbk_view of_set(const nbk_tensor *tensor, int set) {
  return tensor->view.dtype ? view_at(&tensor->view, 0, set) : tensor->view;
}

nbk_cache cache_of_set(const attention_state *self, int k_or_v, int set) {
  const nbk_tensor *parts = self->caches[k_or_v];
  return (nbk_cache){sizeof(nbk_cache), .group = self->which.schemes[k_or_v]->group,
                     .data = of_set(&parts[DATA], set), .scales = of_set(&parts[SCALES], set),
                     .zero_points = of_set(&parts[ZERO_POINTS], set)};
}

nbk_page_table table_of_set(const attention_state *self, int set) {
  return (nbk_page_table){sizeof(nbk_page_table), 0, of_set(&self->page_ids, set),
                          of_set(&self->lengths, set), of_set(&self->indptr, set)};
}

typedef struct inputs {
  nbk_view q;
  nbk_cache k;
  nbk_cache v;
  nbk_page_table table;
  nbk_attention_options options;
} inputs;

static inputs inputs_of_set(const attention_state *self, int set) {
  const attention_parameters *which = &self->which;
  return (inputs){of_set(&self->q, set),
                  cache_of_set(self, 0, set),
                  cache_of_set(self, 1, set),
                  table_of_set(self, set),
                  {.struct_size = sizeof(nbk_attention_options),
                   .flags = which->has_late_table ? 0 : NBK_ATTENTION_CONSTANT_TABLE,
                   .sinks = which->has_sinks ? &self->sinks.view : NULL,
                   .window = which->window,
                   .max_length = which->length,
                   .soft_cap = which->soft_cap}};
}

static void run(void *given, const nbk_exec *exec, int set) {
  const attention_state *self = given;
  nbk_exec whole = exec ? *exec : nbk_exec_on(NULL);
  whole.workspace = self->workspace.view.data;
  whole.workspace_bytes = (uint64_t)self->workspace.view.shape[0];
  whole.device_status = self->status.view.data;
  const inputs in = inputs_of_set(self, set);
  const nbk_view out = of_set(&self->out, set);
  require(nbk_attention(&whole, &out, &in.q, &in.k, &in.v, &in.table, &in.options));
}

static void release(void *given) {
  attention_state *self = given;
  nbk_tensor *rest[] = {&self->page_ids, &self->lengths, &self->indptr,    &self->q,
                        &self->out,      &self->sinks,   &self->workspace, &self->status};
  for (size_t i = 0; i < sizeof rest / sizeof(nbk_tensor *); ++i) nbk_tensor_destroy(rest[i]);
  for (int i = 0; i < 2 * CACHE_PARTS; ++i) nbk_tensor_destroy(&self->caches[i % 2][i / 2]);
  free(self);
}

static nbk_tensor create(const attention_state *self, nbk_dtype dtype, int32_t rank,
                         const int64_t *shape) {
  nbk_tensor tensor;
  require(nbk_tensor_create(&tensor, dtype, self->device, rank, shape, NULL));
  return tensor;
}

static void fill_normal(const nbk_view *view, double mean, uint64_t seed) {
  const nbk_fill_options options = {.struct_size = sizeof options, .seed = seed};
  require(nbk_fill_normal(NULL, view, mean, 1, &options));
}

// [sets, pages, page size, heads, columns]
static nbk_tensor create_pages(const attention_state *self, nbk_dtype dtype, int64_t columns) {
  const attention_parameters *which = &self->which;
  const int32_t place_axis = which->is_head_major ? 3 : 2;
  int64_t shape[] = {self->sets, self->pages, which->heads, which->heads, columns};
  shape[place_axis] = which->page_size;
  nbk_tensor pages = create(self, dtype, 5, shape);
  require(
      nbk_view_permute(&pages.view, &pages.view, (int32_t[]){0, 1, place_axis, 5 - place_axis, 4}));
  return pages;
}

static int64_t scales_per_head(const cache_scheme *scheme, int64_t head_size) {
  return scheme->group ? nbk_div_ceil(head_size, scheme->group) : scheme->is_per_token;
}

static void create_cache(attention_state *self, int k_or_v) {
  const cache_scheme *scheme = self->which.schemes[k_or_v];
  const int64_t groups = scales_per_head(scheme, self->which.head_size);
  nbk_tensor *parts = self->caches[k_or_v];
  parts[DATA] = create_pages(self, scheme->data, self->which.head_size);
  if (scheme->data == NBK_U4) parts[ZERO_POINTS] = create_pages(self, NBK_F16, groups);
  if (scheme->is_per_token) {
    parts[SCALES] = create_pages(self, NBK_F16, groups);
  } else if (nbk_dtype_bits(scheme->data) < 16) {
    parts[SCALES] = create(self, NBK_F32, 2, (int64_t[]){self->sets, 1});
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
  nbk_tensor values =
      create(self, self->q.view.dtype, 4, (int64_t[]){2, tokens, which->heads, which->head_size});
  const nbk_view k = of_set(&values, 0);
  const nbk_view v = of_set(&values, 1);
  for (int set = 0; set < self->sets; ++set) {
    const inputs in = inputs_of_set(self, set);
    fill_normal(&values.view, 0, 100 + (uint64_t)set);
    require(nbk_cache_append(NULL, &in.k, &in.v, &k, &v, &slots.view, NULL));
  }
  require(nbk_synchronize(self->device, NULL));
  nbk_tensor_destroy(&values);
  nbk_tensor_destroy(&slots);
}

static void create_tables(attention_state *self) {
  const attention_parameters *which = &self->which;
  const int64_t batch = which->batch;
  const int64_t widest = which->length / which->page_size;
  const int64_t entries = which->is_csr ? self->pages : batch * widest;
  int32_t *order = allocate((size_t)self->pages * sizeof *order);
  int32_t *ids = allocate((size_t)(self->sets * entries) * sizeof *ids);
  int32_t *lengths = allocate((size_t)(self->sets * batch) * sizeof *lengths);
  int32_t *indptr = allocate((size_t)(self->sets * (batch + 1)) * sizeof *indptr);
  for (int set = 0; set < self->sets; ++set) {
    shuffle(order, self->pages, 1 + (uint64_t)set);
    int32_t used = 0;
    for (int64_t request = 0; request < batch; ++request) {
      const int64_t length = request_length(which, request);
      int32_t *row = &ids[set * entries + (which->is_csr ? used : request * widest)];
      for (int64_t i = 0; i < length / which->page_size; ++i) row[i] = order[used++];
      lengths[set * batch + request] = (int32_t)(which->is_csr ? which->page_size : length);
      indptr[set * (batch + 1) + request + 1] = used;
    }
  }
  free(order);
  self->lengths = upload_indices(self->device, lengths, 2, (int64_t[]){self->sets, batch});
  if (which->is_csr) {
    self->page_ids = upload_indices(self->device, ids, 2, (int64_t[]){self->sets, entries});
    self->indptr = upload_indices(self->device, indptr, 2, (int64_t[]){self->sets, batch + 1});
  } else {
    self->page_ids = upload_indices(self->device, ids, 3, (int64_t[]){self->sets, batch, widest});
    free(indptr);
  }
}

static void create_operands(attention_state *self) {
  const attention_parameters *which = &self->which;
  const nbk_dtype dtype = which->schemes[0]->data == NBK_F16 ? NBK_F16 : NBK_BF16;
  const int64_t shape[] = {self->sets, which->batch * which->queries, which->query_heads,
                           which->head_size};
  self->q = create(self, dtype, 4, shape);
  self->out = create(self, dtype, 4, shape);
  self->sinks = create(self, NBK_F32, 1, &which->query_heads);
  self->status = create(self, NBK_U32, 0, NULL);
  fill_normal(&self->q.view, 0, 1);
  fill_normal(&self->sinks.view, 7, 2);  // As heavy as several hundred tokens, so that it shows.
  require(nbk_fill_constant(NULL, &self->out.view, NAN));
  require(nbk_fill_constant(NULL, &self->status.view, 0));
}

// Of the cached tokens that some query sees.
static int64_t bytes_read(const attention_parameters *which) {
  int64_t tokens = 0;
  for (int64_t request = 0; request < which->batch; ++request) {
    const int64_t length = request_length(which, request);
    tokens += which->window ? nbk_min(length, which->window + which->queries - 1) : length;
  }
  int64_t per_head = 0;
  for (int k_or_v = 0; k_or_v < 2; ++k_or_v) {
    const cache_scheme *scheme = which->schemes[k_or_v];
    per_head += which->head_size * nbk_dtype_bits(scheme->data) / 8 +
                scales_per_head(scheme, which->head_size) * (scheme->data == NBK_U4 ? 4 : 2);
  }
  return tokens * which->heads * per_head;
}

static attention_parameters with_defaults(attention_parameters which) {
  if (!which.query_heads) which.query_heads = 32;
  if (!which.heads) which.heads = 8;
  if (!which.head_size) which.head_size = 128;
  if (!which.page_size) which.page_size = 16;
  if (!which.queries) which.queries = 1;
  return which;
}

bench_job prepare_attention(const bench_case *given) {
  attention_state *self = allocate(sizeof *self);
  self->which = with_defaults(*(const attention_parameters *)given->parameters);
  self->device = (nbk_device){given->device, 0};
  const int64_t bytes = bytes_read(&self->which);
  self->sets = (int)nbk_div_ceil(COLD_BYTES, bytes);
  for (int64_t request = 0; request < self->which.batch; ++request)
    self->pages += request_length(&self->which, request) / self->which.page_size;
  for (int k_or_v = 0; k_or_v < 2; ++k_or_v) create_cache(self, k_or_v);
  create_tables(self);
  create_operands(self);
  fill_caches(self);

  const inputs in = inputs_of_set(self, 0);
  uint64_t workspace;
  require(nbk_attention_workspace(&workspace, &in.q, &in.k, &in.v, &in.table, &in.options));
  self->workspace = create(self, NBK_U8, 1, (int64_t[]){(int64_t)workspace});
  return (bench_job){self, self->sets, bytes, run, is_attention_correct, release, NULL};
}
