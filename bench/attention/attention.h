// A case of nbk_attention, and the tensors that are prepared for it.
#ifndef BENCH_ATTENTION_ATTENTION_H
#define BENCH_ATTENTION_ATTENTION_H

#include "bench/bench.h"

// Per-token scales are f16, and u4 has f16 zero points too. Other scales are per tensor.
typedef struct cache_scheme {
  nbk_dtype data;
  bool is_per_token;
  int64_t group;
} cache_scheme;

// Zeros stand for the defaults, which the comments give.
typedef struct attention_parameters {
  const cache_scheme *schemes[2];  // K and V.
  int64_t batch;
  int64_t length;       // Of the longest request.
  int64_t query_heads;  // 32
  int64_t heads;        // 8
  int64_t head_size;    // 128
  int64_t page_size;    // 16, and it divides every length.
  int64_t queries;      // 1 for each request.
  int64_t window;
  float soft_cap;
  bool has_sinks;
  bool is_ragged;
  bool is_head_major;
  bool is_csr;
  bool has_late_table;  // No NBK_ATTENTION_CONSTANT_TABLE.
} attention_parameters;

enum { DATA, SCALES, ZERO_POINTS, CACHE_PARTS };

// The first axis of each tensor but the last three is the set.
typedef struct attention_state {
  attention_parameters which;
  nbk_device device;
  int sets;
  int64_t pages;  // Of one set.
  nbk_tensor caches[2][CACHE_PARTS];
  nbk_tensor page_ids;
  nbk_tensor lengths;
  nbk_tensor indptr;
  nbk_tensor q;
  nbk_tensor out;
  nbk_tensor sinks;
  nbk_tensor workspace;
  nbk_tensor status;
} attention_state;

int64_t request_length(const attention_parameters *which, int64_t request);
nbk_cache cache_of_set(const attention_state *self, int k_or_v, int set);
nbk_page_table table_of_set(const attention_state *self, int set);

bench_job prepare_attention(const bench_case *given);
bool is_attention_correct(void *state);

#endif  // BENCH_ATTENTION_ATTENTION_H
