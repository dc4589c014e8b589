// Times nbk_append_attention on a decode step with RoPE, beside the two calls that it stands for.
// The caches, tables and outputs are those of an attention case, whose q is the rotated one.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/attention/attention.h"

typedef struct parameters {
  attention_parameters attention;  // First, for prepare_attention.
  bool has_norms;
  bool is_apart;
} parameters;

// Request b is at position b.
enum { QKV, SLOTS, POSITIONS, ANGLES, NORM, TENSORS };

typedef struct state {
  bench_job attention;
  const parameters *which;
  nbk_tensor tensors[TENSORS];  // The first axis of QKV and SLOTS is the set.
} state;

// It points into itself.
typedef struct append {
  nbk_view k;
  nbk_view v;
  nbk_rope rope;
  nbk_cache_append_options options;
} append;

static void describe(append *out, const state *self, const nbk_tensor *tensors, int set,
                     nbk_view q_out) {
  const attention_parameters *which = &((const attention_state *)self->attention.state)->which;
  const nbk_view qkv = of_set(&tensors[QKV], set);
  const nbk_view *norm = self->which->has_norms ? &tensors[NORM].view : NULL;
  *out = (append){nbk_view_range(qkv, 1, which->query_heads, which->heads),
                  nbk_view_range(qkv, 1, which->query_heads + which->heads, which->heads),
                  {sizeof out->rope, .positions = tensors[POSITIONS].view,
                   .cos = of_set(&tensors[ANGLES], 0), .sin = of_set(&tensors[ANGLES], 1),
                   .q = nbk_view_range(qkv, 1, 0, which->query_heads), .q_out = q_out},
                  {sizeof out->options, NBK_APPEND_CONSTANT_INDICES, &out->rope, norm, norm,
                   .epsilon = norm ? 1e-6F : 0}};
}

static void run(void *given, const nbk_exec *exec, int set) {
  const state *self = given;
  const attention_state *base = self->attention.state;
  const nbk_exec whole = attention_exec(base, exec);
  const nbk_view out = of_set(&base->out, set);
  const nbk_view slots = of_set(&self->tensors[SLOTS], set);
  attention_inputs in = inputs_of_set(base, set);
  // An earlier run of this set can only write what its slots already hold.
  in.options.flags |= NBK_ATTENTION_CONSTANT_CACHE;
  append step;
  describe(&step, self, self->tensors, set, in.q);
  if (self->which->is_apart) {
    require(nbk_cache_append(&whole, &in.k, &in.v, &step.k, &step.v, &slots, &step.options));
    require(nbk_attention(&whole, &out, &in.q, &in.k, &in.v, &in.table, &in.options));
  } else {
    require(nbk_append_attention(&whole, &out, &in.k, &in.v, &step.k, &step.v, &slots, &in.q,
                                 &in.table, &step.options, &in.options));
  }
}

// `wanted` is contiguous bf16 on the host.
static bool has_bits(const nbk_view *view, const nbk_view *wanted) {
  nbk_tensor got = copy_to(nbk_cpu(), view);
  const bool is_same = memcmp(got.view.data, (const uint16_t *)wanted->data + wanted->offset,
                              (size_t)nbk_view_count(wanted) * sizeof(uint16_t)) == 0;
  nbk_tensor_destroy(&got);
  return is_same;
}

// Against the CPU's append to caches that have a page of one token for each request.
static bool is_append_correct(const state *self, const nbk_tensor *on_host, int set) {
  const attention_state *base = self->attention.state;
  const attention_parameters *which = &base->which;
  const attention_inputs in = inputs_of_set(base, set);
  const int64_t shape[] = {2, which->batch, 1, which->heads, which->head_size};
  nbk_tensor q;
  nbk_tensor pages;
  require(nbk_tensor_create(&q, NBK_BF16, nbk_cpu(), 3, in.q.shape, NULL));
  require(nbk_tensor_create(&pages, NBK_BF16, nbk_cpu(), 5, shape, NULL));
  const nbk_cache caches[] = {{sizeof *caches, .data = of_set(&pages, 0)},
                              {sizeof *caches, .data = of_set(&pages, 1)}};
  append step;
  describe(&step, self, on_host, set, q.view);
  require(nbk_cache_append(NULL, &caches[0], &caches[1], &step.k, &step.v, &step.rope.positions,
                           &step.options));
  bool is_correct = has_bits(&in.q, &q.view);
  for (int64_t i = 0; i < 2 * which->batch; ++i) {
    const int32_t slot = ((const int32_t *)on_host[SLOTS].view.data)[set * which->batch + i / 2];
    const nbk_view page = view_at(i % 2 ? &in.v.data : &in.k.data, 0, slot / which->page_size);
    const nbk_view got = view_at(&page, 0, slot % which->page_size);
    const nbk_view wanted = view_at(&caches[i % 2].data, 0, i / 2);
    is_correct &= has_bits(&got, &wanted);
  }
  nbk_tensor_destroy(&q);
  nbk_tensor_destroy(&pages);
  if (!is_correct) fprintf(stderr, "bench: q or a new token of set %d is wrong\n", set);
  return is_correct;
}

static bool is_correct(void *given) {
  const state *self = given;
  nbk_tensor on_host[TENSORS];
  for (int i = 0; i < TENSORS; ++i) on_host[i] = copy_to(nbk_cpu(), &self->tensors[i].view);
  const bool is_good = is_append_correct(self, on_host, 0) &&
                       is_append_correct(self, on_host, self->attention.sets - 1) &&
                       is_attention_correct(self->attention.state);
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&on_host[i]);
  return is_good;
}

static void release(void *given) {
  state *self = given;
  self->attention.release(self->attention.state);
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&self->tensors[i]);
  free(self);
}

// Of each request's last token.
static nbk_tensor create_slots(const attention_state *base) {
  const attention_parameters *which = &base->which;
  nbk_tensor ids = copy_to(nbk_cpu(), &base->page_ids.view);
  int32_t *slots = allocate((size_t)(base->sets * which->batch) * sizeof *slots);
  for (int64_t i = 0; i < base->sets * which->batch; ++i) {
    const int64_t last = request_length(which, i % which->batch) - 1;
    const int32_t *pages = (const int32_t *)ids.view.data + i * ids.view.shape[2];
    slots[i] =
        (int32_t)(pages[last / which->page_size] * which->page_size + last % which->page_size);
  }
  nbk_tensor_destroy(&ids);
  return upload_indices(base->device, slots, 2, (int64_t[]){base->sets, which->batch});
}

static bench_job prepare(const bench_case *given) {
  state *self = allocate(sizeof *self);
  self->which = given->parameters;
  self->attention = prepare_attention(given);
  const attention_state *base = self->attention.state;
  const attention_parameters *which = &base->which;
  nbk_tensor *tensors = self->tensors;
  const int64_t heads = which->query_heads + 2 * which->heads;
  tensors[QKV] = create_on_device(base, NBK_BF16, 4,
                                  (int64_t[]){base->sets, which->batch, heads, which->head_size});
  tensors[ANGLES] =
      create_on_device(base, NBK_F32, 3, (int64_t[]){2, which->batch, which->head_size / 2});
  tensors[NORM] = create_on_device(base, NBK_BF16, 1, &which->head_size);
  tensors[SLOTS] = create_slots(base);
  int32_t *positions = allocate((size_t)which->batch * sizeof *positions);
  for (int32_t i = 0; i < which->batch; ++i) positions[i] = i;
  tensors[POSITIONS] = upload_indices(base->device, positions, 1, &which->batch);
  fill_normal(&tensors[QKV].view, 0, 3);
  require(nbk_fill_uniform(NULL, &tensors[ANGLES].view, -1, 1, NULL));
  require(nbk_fill_uniform(NULL, &tensors[NORM].view, 1.2, 1.3, NULL));
  return (bench_job){self, base->sets, self->attention.bytes, run, is_correct, release, NULL};
}

static const cache_scheme bf16 = {.data = NBK_BF16};

#define CASE(name, norms, apart, ...)                                               \
  {                                                                                 \
    "other/append_attention/" name, NBK_DEVICE_CUDA, prepare, &(const parameters) { \
      {{&bf16, &bf16}, __VA_ARGS__}, norms, apart                                   \
    }                                                                               \
  }
#define TWINS(name, norms, ...)                      \
  CASE(name "/one_call", norms, false, __VA_ARGS__), \
      CASE(name "/two_calls", norms, true, __VA_ARGS__)
// There are 32 query heads.
#define BY_KV_HEADS(b, s, suffix, ...)                                                           \
  TWINS("kv8/b" #b "/s" #s suffix, false, .batch = (b), .length = (s), .heads = 8, __VA_ARGS__), \
      TWINS("kv4/b" #b "/s" #s suffix, false, .batch = (b), .length = (s), .heads = 4,           \
            __VA_ARGS__)

static const bench_case cases[] = {
    BY_KV_HEADS(1, 1024, "/d64", .head_size = 64),
    BY_KV_HEADS(1, 1024, "", .head_size = 128),
    BY_KV_HEADS(1, 1024, "/d256", .head_size = 256),
    TWINS("kv8/b1/s1024/norms", true, .batch = 1, .length = 1024),
    BY_KV_HEADS(1, 8192, "", .head_size = 128),
    BY_KV_HEADS(1, 32768, "", .head_size = 128),
    BY_KV_HEADS(4, 1024, "", .head_size = 128),
    BY_KV_HEADS(16, 1024, "", .head_size = 128),
    BY_KV_HEADS(16, 8192, "/ragged", .is_ragged = true),
    {0},
};
BENCH_CASES(cases)
