// A case of nbk_attention, and the tensors that are prepared for it.
#ifndef BENCH_ATTENTION_ATTENTION_H
#define BENCH_ATTENTION_ATTENTION_H

#include "bench/bench.h"

// Per-token scales are f16, and u4 has f16 zero points too. Other scales are per tensor.
typedef struct cache_scheme {
  nbk_dtype data;
  bool is_per_token;
  int64_t group;
  bool is_rotated;  // As K, it has NBK_CACHE_HADAMARD.
} cache_scheme;

// Zeros stand for the defaults, which the comments give.
typedef struct attention_parameters {
  const cache_scheme *schemes[2];  // K and V.
  int64_t batch;
  int64_t length;       // Of the longest request.
  int64_t query_heads;  // 32
  int64_t heads;        // 8
  int64_t head_size;    // 128
  int64_t v_size;       // head_size
  int64_t page_size;    // 16, and it divides every length.
  int64_t queries;      // 1 for each request.
  int64_t decodes;      // So many of the first requests have one query, whatever the rest have.
  int64_t window;
  float soft_cap;
  bool has_sinks;
  bool has_tree;   // A mask makes up to 32 queries a binary tree.
  bool is_latent;  // V is the start of K. In fp8, a token is vLLM's row with f32 scales and a tail.
  bool is_ragged;
  bool is_head_major;
  bool is_csr;
  bool has_late_table;  // No NBK_ATTENTION_CONSTANT_TABLE.
} attention_parameters;

enum { DATA, SCALES, ZERO_POINTS, TAIL, CACHE_PARTS };

// The first axis of each tensor up to `out` is the set.
typedef struct attention_state {
  attention_parameters which;
  nbk_device device;
  int sets;
  int64_t pages;                      // Of one set.
  nbk_tensor caches[2][CACHE_PARTS];  // Those of a latent cache are views of `rows`.
  nbk_tensor rows;
  nbk_tensor page_ids;
  nbk_tensor lengths;
  nbk_tensor indptr;
  nbk_tensor q;
  nbk_tensor out;
  nbk_tensor query_starts;
  nbk_tensor mask;
  nbk_tensor sinks;
  nbk_tensor workspace;
  nbk_tensor status;
} attention_state;

typedef struct attention_inputs {
  nbk_view q;
  nbk_cache k;
  nbk_cache v;
  nbk_page_table table;
  nbk_attention_options options;
} attention_inputs;

// Absent if the tensor is.
nbk_view of_set(const nbk_tensor *tensor, int set);
nbk_tensor create_on_device(const attention_state *self, nbk_dtype dtype, int32_t rank,
                            const int64_t *shape);
void fill_normal(const nbk_view *view, double mean, uint64_t seed);

int64_t request_length(const attention_parameters *which, int64_t request);
// The first token of q that a request has, or with the batch for `request` their number.
int64_t first_query(const attention_parameters *which, int64_t request);
// Whether new token `other` is `query` or one of its ancestors in the tree.
bool is_on_path(int64_t query, int64_t other);
nbk_cache cache_of_set(const attention_state *self, int k_or_v, int set);
nbk_page_table table_of_set(const attention_state *self, int set);
attention_inputs inputs_of_set(const attention_state *self, int set);
// `exec`, or the defaults for NULL, with the case's workspace and status word.
nbk_exec attention_exec(const attention_state *self, const nbk_exec *exec);

// Makes the caches of every set, and fills them with random values.
void create_caches(attention_state *self);
// Of K and V, for one head of one token.
int64_t cached_bytes(const attention_parameters *which);

bench_job prepare_attention(const bench_case *given);
bool is_attention_correct(void *state);

#endif  // BENCH_ATTENTION_ATTENTION_H
