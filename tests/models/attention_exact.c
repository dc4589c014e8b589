#include <math.h>

#include "tests/models/attention_layer.h"

nbk_tensor converted(nbk_dtype dtype, const nbk_view *view) {
  nbk_tensor tensor;
  check(nbk_tensor_create(&tensor, dtype, nbk_cpu(), view->rank, view->shape, NULL));
  check(nbk_cast(NULL, &tensor.view, view, NULL));
  return tensor;
}

// As f64 [heads, tokens, head size].
static nbk_tensor by_head(const nbk_view *view) {
  nbk_view permuted;
  check(nbk_view_permute(&permuted, view, (int32_t[]){1, 0, 2}));
  return converted(NBK_F64, &permuted);
}

static void attend_row(double *restrict out, double *restrict scores, const double *q,
                       const double *k, const double *v, int64_t tokens, int64_t size) {
  double peak = -INFINITY;
  for (int64_t token = 0; token < tokens; ++token) {
    double dot = 0;
    for (int64_t i = 0; i < size; ++i) dot += q[i] * k[token * size + i];
    scores[token] = dot / sqrt((double)size);
    peak = fmax(peak, scores[token]);
  }
  double total = 0;
  for (int64_t i = 0; i < size; ++i) out[i] = 0;
  for (int64_t token = 0; token < tokens; ++token) {
    const double weight = exp(scores[token] - peak);
    total += weight;
    for (int64_t i = 0; i < size; ++i) out[i] += weight * v[token * size + i];
  }
  for (int64_t i = 0; i < size; ++i) out[i] /= total;
}

nbk_tensor attend_exactly(const attention_layer *layer) {
  const int64_t *shape = layer->q.shape;
  const int64_t ratio = shape[1] / layer->k.shape[1];
  const int32_t *positions = layer->positions.data;
  nbk_tensor q = converted(NBK_F64, &layer->q);
  nbk_tensor k = by_head(&layer->k);
  nbk_tensor v = by_head(&layer->v);
  nbk_tensor scores;
  nbk_tensor out;
  check(nbk_tensor_create(&scores, NBK_F64, nbk_cpu(), 1, layer->k.shape, NULL));
  check(nbk_tensor_create(&out, NBK_F64, nbk_cpu(), 3, shape, NULL));
  for (int64_t head = 0; head < shape[1]; ++head) {
    const int64_t cached = head / ratio * k.view.strides[0];
    for (int64_t query = 0; query < shape[0]; ++query) {
      const int64_t row = (query * shape[1] + head) * shape[2];
      attend_row((double *)out.view.data + row, scores.view.data, (double *)q.view.data + row,
                 (double *)k.view.data + cached, (double *)v.view.data + cached,
                 positions[query] + 1, shape[2]);
    }
  }
  nbk_tensor_destroy(&q);
  nbk_tensor_destroy(&k);
  nbk_tensor_destroy(&v);
  nbk_tensor_destroy(&scores);
  return out;
}
