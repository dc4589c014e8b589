// Compares sampled rows of an attention case with double-precision sums over the gathered cache.
#include <math.h>
#include <stdio.h>

#include "bench/attention/attention.h"

// The check gathers about this many elements of K.
enum { CHECK_BUDGET = 1 << 24, FEWEST_SAMPLES = 3, MOST_SAMPLES = 12, LARGEST_VALUE = 512 };

// About this many elements of out are searched for one that was not written.
enum { SEARCH_BUDGET = 1 << 23 };

// Of a row's norm, since its elements shrink as the context grows. Rounding the weights and the
// result to bf16 costs 0.0023. Losing 16 tokens of 131,072 costs 0.011.
static const double tolerance = 0.005;

typedef struct sample {
  int set;
  int64_t request;
  int64_t query;
  int64_t head;  // Of q.
} sample;

static nbk_view one_index(nbk_view view, int32_t axis, int64_t index) {
  require(nbk_view_slice(&view, &view, axis, index, 1, 1));
  return view;
}

// The request's tokens of one KV head, as f32 on the host.
static nbk_tensor gather(const attention_state *self, int k_or_v, sample at) {
  const attention_parameters *which = &self->which;
  nbk_cache cache = cache_of_set(self, k_or_v, at.set);
  nbk_view *parts[] = {&cache.data, &cache.scales, &cache.zero_points, &cache.tail};
  const int64_t head = at.head / (which->query_heads / which->heads);
  for (int i = 0; i < CACHE_PARTS; ++i) {
    if (parts[i]->rank == 4) *parts[i] = one_index(*parts[i], 2, head);
  }
  nbk_page_table table = table_of_set(self, at.set);
  table.lengths = one_index(table.lengths, 0, at.request);
  if (which->is_csr) {
    require(nbk_view_slice(&table.indptr, &table.indptr, 0, at.request, 2, 1));
  } else {
    table.pages = one_index(table.pages, 0, at.request);
  }
  const int64_t shape[] = {1, request_length(which, at.request), 1,
                           k_or_v ? which->v_size : which->head_size};
  nbk_tensor gathered;
  require(nbk_tensor_create(&gathered, NBK_F32, self->device, 4, shape, NULL));
  require(nbk_cache_gather(NULL, &gathered.view, &cache, &table, NULL));
  const nbk_tensor on_host = copy_to(nbk_cpu(), &gathered.view);
  nbk_tensor_destroy(&gathered);
  return on_host;
}

static int64_t count_queries(const attention_parameters *which, int64_t request) {
  return first_query(which, request + 1) - first_query(which, request);
}

// Scores are a few units at most, so their exponentials need no shift.
static void attend(const attention_state *self, sample at, const float *q, double sink,
                   double *out) {
  const attention_parameters *which = &self->which;
  const int64_t size = which->head_size;
  const int64_t first_new = request_length(which, at.request) - count_queries(which, at.request);
  const int64_t end = first_new + at.query + 1;
  nbk_tensor keys = gather(self, 0, at);
  nbk_tensor values = gather(self, 1, at);
  double total = exp(sink);
  for (int64_t token = which->window ? nbk_max(end - which->window, 0) : 0; token < end; ++token) {
    if (which->has_tree && token >= first_new && !is_on_path(at.query, token - first_new)) continue;
    const float *k = (const float *)keys.view.data + token * size;
    const float *v = (const float *)values.view.data + token * which->v_size;
    double score = 0;
    for (int64_t i = 0; i < size; ++i) score += (double)q[i] * k[i];
    score /= sqrt((double)size);
    const double weight =
        exp(which->soft_cap ? which->soft_cap * tanh(score / which->soft_cap) : score);
    total += weight;
    for (int64_t i = 0; i < which->v_size; ++i) out[i] += weight * v[i];
  }
  for (int64_t i = 0; i < which->v_size; ++i) out[i] /= total;
  nbk_tensor_destroy(&keys);
  nbk_tensor_destroy(&values);
}

// Of q or out, as f32 on the host.
static nbk_tensor read_row(const attention_state *self, const nbk_tensor *tensor, sample at) {
  const nbk_view set = of_set(tensor, at.set);
  const nbk_view token = view_at(&set, 0, first_query(&self->which, at.request) + at.query);
  const nbk_view row = view_at(&token, 0, at.head);
  return floats_on_host(&row);
}

static bool is_row_correct(const attention_state *self, sample at, const float *sinks) {
  const attention_parameters *which = &self->which;
  nbk_tensor q = read_row(self, &self->q, at);
  nbk_tensor out = read_row(self, &self->out, at);
  double wanted[LARGEST_VALUE] = {0};
  attend(self, at, q.view.data, which->has_sinks ? sinks[at.head] : -INFINITY, wanted);
  const double error = relative_error(out.view.data, wanted, which->v_size);
  nbk_tensor_destroy(&q);
  nbk_tensor_destroy(&out);
  if (error <= tolerance) return true;
  fprintf(stderr, "bench: head %d of query %d of request %d of set %d is off by %.3g of its norm\n",
          (int)at.head, (int)at.query, (int)at.request, at.set, error);
  return false;
}

static bool is_status_clear(const attention_state *self) {
  nbk_tensor copy = copy_to(nbk_cpu(), &self->status.view);
  const uint32_t status = *(const uint32_t *)copy.view.data;
  nbk_tensor_destroy(&copy);
  if (status) fprintf(stderr, "bench: the status word is %u\n", status);
  return !status;
}

// A long prefill has too much to bring to the host, so of that it takes some columns of every row.
static bool is_out_finite(const attention_state *self) {
  nbk_view some = self->out.view;
  const int64_t step = nbk_div_ceil(nbk_view_count(&some), SEARCH_BUDGET);
  require(nbk_view_slice(&some, &some, 3, 0, nbk_div_ceil(some.shape[3], step), step));
  nbk_tensor packed = create_on_device(self, some.dtype, 4, some.shape);
  require(nbk_cast(NULL, &packed.view, &some, NULL));
  nbk_tensor floats = floats_on_host(&packed.view);
  const bool is_good = is_finite(&floats.view);
  nbk_tensor_destroy(&packed);
  nbk_tensor_destroy(&floats);
  return is_good;
}

bool is_attention_correct(void *state) {
  const attention_state *self = state;
  const attention_parameters *which = &self->which;
  nbk_tensor sinks = floats_on_host(&self->sinks.view);
  const int64_t affordable = CHECK_BUDGET / (which->length * which->head_size);
  const int last = (int)nbk_max(nbk_min(affordable, MOST_SAMPLES), FEWEST_SAMPLES) - 1;
  bool correct = is_status_clear(self) && is_out_finite(self);
  for (int i = 0; correct && i <= last; ++i) {
    // The second request is where a ragged batch has its middle length.
    const int64_t request = i == 1 ? 1 % which->batch : i * (which->batch - 1) / last;
    const sample at = {i * (self->sets - 1) / last, request,
                       i * (count_queries(which, request) - 1) / last,
                       (last - i) * (which->query_heads - 1) / last};
    correct = is_row_correct(self, at, sinks.view.data);
  }
  nbk_tensor_destroy(&sinks);
  return correct;
}
