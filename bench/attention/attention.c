// Times nbk_attention. Each set has its own cache, page table, queries and output.
#include "bench/attention/attention.h"

#include <math.h>
#include <stdlib.h>

// From this many queries on, q and out count among the bytes that a call moves.
enum { PROMPT_QUERIES = 64 };

int64_t request_length(const attention_parameters *which, int64_t request) {
  if (!which->is_ragged || request == 0) return which->length;
  return which->length / (request < 4 ? 4 : 64);
}

int64_t first_query(const attention_parameters *which, int64_t request) {
  const int64_t decodes = nbk_min(request, which->decodes);
  return decodes + (request - decodes) * which->queries;
}

bool is_on_path(int64_t query, int64_t other) {
  while (query > other) query = (query - 1) / 2;
  return query == other;
}

nbk_view of_set(const nbk_tensor *tensor, int set) {
  return tensor->view.dtype ? view_at(&tensor->view, 0, set) : tensor->view;
}

nbk_page_table table_of_set(const attention_state *self, int set) {
  return (nbk_page_table){sizeof(nbk_page_table), 0, of_set(&self->page_ids, set),
                          of_set(&self->lengths, set), of_set(&self->indptr, set)};
}

attention_inputs inputs_of_set(const attention_state *self, int set) {
  const attention_parameters *which = &self->which;
  return (attention_inputs){of_set(&self->q, set),
                            cache_of_set(self, 0, set),
                            cache_of_set(self, 1, set),
                            table_of_set(self, set),
                            {.struct_size = sizeof(nbk_attention_options),
                             .flags = which->has_late_table ? 0 : NBK_ATTENTION_CONSTANT_TABLE,
                             .query_starts = which->decodes ? &self->query_starts.view : NULL,
                             .sinks = which->has_sinks ? &self->sinks.view : NULL,
                             .window = which->window,
                             .max_length = which->length,
                             .soft_cap = which->soft_cap,
                             .mask = which->has_tree ? &self->mask.view : NULL}};
}

nbk_exec attention_exec(const attention_state *self, const nbk_exec *exec) {
  nbk_exec whole = exec ? *exec : nbk_exec_on(NULL);
  whole.workspace = self->workspace.view.data;
  whole.workspace_bytes = (uint64_t)self->workspace.view.shape[0];
  whole.device_status = self->status.view.data;
  return whole;
}

static void run(void *given, const nbk_exec *exec, int set) {
  const attention_state *self = given;
  const nbk_exec whole = attention_exec(self, exec);
  const attention_inputs in = inputs_of_set(self, set);
  const nbk_view out = of_set(&self->out, set);
  require(nbk_attention(&whole, &out, &in.q, &in.k, &in.v, &in.table, &in.options));
}

static void release(void *given) {
  attention_state *self = given;
  nbk_tensor *rest[] = {&self->page_ids, &self->lengths,      &self->indptr,    &self->q,
                        &self->out,      &self->sinks,        &self->workspace, &self->status,
                        &self->rows,     &self->query_starts, &self->mask};
  for (size_t i = 0; i < sizeof rest / sizeof(nbk_tensor *); ++i) nbk_tensor_destroy(rest[i]);
  for (int i = 0; i < 2 * CACHE_PARTS; ++i) nbk_tensor_destroy(&self->caches[i % 2][i / 2]);
  free(self);
}

nbk_tensor create_on_device(const attention_state *self, nbk_dtype dtype, int32_t rank,
                            const int64_t *shape) {
  nbk_tensor tensor;
  require(nbk_tensor_create(&tensor, dtype, self->device, rank, shape, NULL));
  return tensor;
}

void fill_normal(const nbk_view *view, double mean, uint64_t seed) {
  const nbk_fill_options options = {.struct_size = sizeof options, .seed = seed};
  require(nbk_fill_normal(NULL, view, mean, 1, &options));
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
  int64_t shape[] = {self->sets, first_query(which, which->batch), which->query_heads,
                     which->head_size};
  self->q = create_on_device(self, dtype, 4, shape);
  shape[3] = which->v_size;
  self->out = create_on_device(self, dtype, 4, shape);
  self->sinks = create_on_device(self, NBK_F32, 1, &which->query_heads);
  self->status = create_on_device(self, NBK_U32, 0, NULL);
  fill_normal(&self->q.view, 0, 1);
  fill_normal(&self->sinks.view, 7, 2);  // As heavy as several hundred tokens, so that it shows.
  require(nbk_fill_constant(NULL, &self->out.view, NAN));
  require(nbk_fill_constant(NULL, &self->status.view, 0));
}

static void create_query_starts(attention_state *self) {
  const int64_t count = self->which.batch + 1;
  int32_t *starts = allocate((size_t)count * sizeof *starts);
  for (int64_t i = 0; i < count; ++i) starts[i] = (int32_t)first_query(&self->which, i);
  self->query_starts = upload_indices(self->device, starts, 1, &count);
}

static void create_tree(attention_state *self) {
  const int64_t queries = self->which.queries;
  const int64_t tokens = self->which.batch * queries;
  int32_t *words = allocate((size_t)tokens * sizeof *words);
  for (int64_t i = 0; i < tokens; ++i) {
    for (int64_t j = 0; j < queries; ++j)
      words[i] |= (int32_t)((uint32_t)is_on_path(i % queries, j) << j);
  }
  self->mask = upload_indices(self->device, words, 2, (int64_t[]){tokens, 1});
}

// Of the cached tokens that some query sees.
static int64_t bytes_moved(const attention_parameters *which) {
  int64_t tokens = 0;
  for (int64_t request = 0; request < which->batch; ++request) {
    const int64_t length = request_length(which, request);
    tokens += which->window ? nbk_min(length, which->window + which->queries - 1) : length;
  }
  const int64_t rows =
      which->queries < PROMPT_QUERIES ? 0 : first_query(which, which->batch) * which->query_heads;
  return tokens * which->heads * cached_bytes(which) +
         rows * (which->head_size + which->v_size) * 2;
}

static attention_parameters with_defaults(attention_parameters which) {
  if (!which.query_heads) which.query_heads = 32;
  if (!which.heads) which.heads = 8;
  if (!which.head_size) which.head_size = 128;
  if (!which.v_size) which.v_size = which.head_size;
  if (!which.page_size) which.page_size = 16;
  if (!which.queries) which.queries = 1;
  return which;
}

bench_job prepare_attention(const bench_case *given) {
  attention_state *self = allocate(sizeof *self);
  self->which = with_defaults(*(const attention_parameters *)given->parameters);
  self->device = (nbk_device){given->device, 0};
  const int64_t bytes = bytes_moved(&self->which);
  self->sets = (int)nbk_div_ceil(COLD_BYTES, bytes);
  for (int64_t request = 0; request < self->which.batch; ++request)
    self->pages += request_length(&self->which, request) / self->which.page_size;
  create_tables(self);
  create_operands(self);
  create_caches(self);
  if (self->which.decodes) create_query_starts(self);
  if (self->which.has_tree) create_tree(self);

  const attention_inputs in = inputs_of_set(self, 0);
  uint64_t workspace;
  require(nbk_attention_workspace(&workspace, &in.q, &in.k, &in.v, &in.table, &in.options));
  self->workspace = create_on_device(self, NBK_U8, 1, (int64_t[]){(int64_t)workspace});
  return (bench_job){self, self->sets, bytes, run, is_attention_correct, release, NULL};
}
