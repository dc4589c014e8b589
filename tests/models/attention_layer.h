// One layer's tensors, and attention on them: in double precision, and by nbk_attention.
#ifndef TESTS_MODELS_ATTENTION_LAYER_H
#define TESTS_MODELS_ATTENTION_LAYER_H

#include "examples/check.h"

// All are contiguous and on the host.
typedef struct attention_layer {
  nbk_view positions;  // [queries] of i32: each query sees the tokens up to its own.
  nbk_view q;          // [queries, query heads, head size] of bf16.
  nbk_view k;          // [tokens, heads, head size]
  nbk_view v;
} attention_layer;

// Scales that the caller supplies fit the largest magnitude. The others are f16, as are u4's zero
// points.
typedef enum scaling { UNSCALED, PER_TENSOR, PER_HEAD, PER_TOKEN } scaling;

typedef struct cache_type {
  nbk_dtype data;
  scaling scales;
  int64_t group;
  uint32_t flags;  // Those of nbk_cache.
} cache_type;

// A contiguous copy of a host view.
nbk_tensor converted(nbk_dtype dtype, const nbk_view *view);

// Shaped as q, and f64.
nbk_tensor attend_exactly(const attention_layer *layer);

// Appends K and V to shuffled pages and attends. Gives f32 on the host: the result, and in `stored`
// what each side of the cache holds.
nbk_tensor attend_through_cache(const attention_layer *layer, const cache_type types[2],
                                nbk_device device, nbk_tensor stored[2]);

#endif  // TESTS_MODELS_ATTENTION_LAYER_H
