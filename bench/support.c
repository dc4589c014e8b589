#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "bench/bench.h"

void require(nbk_status status) {
  if (status == NBK_OK) return;
  fprintf(stderr, "bench: %s\n", nbk_last_error());
  exit(EXIT_FAILURE);
}

void *allocate(size_t bytes) {
  void *memory = calloc(bytes, 1);
  if (memory) return memory;
  fputs("bench: out of memory\n", stderr);
  exit(EXIT_FAILURE);
}

// The sum of four 16-bit uniform numbers from one xorshift step, scaled to a deviation of about 1.
static float next_normal(uint64_t *state) {
  *state ^= *state << 13;
  *state ^= *state >> 7;
  *state ^= *state << 17;
  int32_t sum = 0;
  for (int i = 0; i < 4; ++i) sum += (int16_t)(*state >> 16 * i);
  return (float)sum / 37837.0F;
}

nbk_tensor random_tensor(nbk_dtype dtype, int64_t count) {
  enum { CHUNK = 4096 };
  nbk_tensor tensor;
  require(nbk_tensor_create(&tensor, dtype, nbk_cpu(), 1, &count, NULL));
  uint64_t state = 0x9E3779B97F4A7C15;
  float values[CHUNK];
  for (int64_t done = 0; done < count; done += CHUNK) {
    const int64_t length = nbk_min(count - done, CHUNK);
    for (int64_t i = 0; i < length; ++i) values[i] = next_normal(&state);
    nbk_view from;
    nbk_view to;
    require(nbk_view_init(&from, values, NBK_F32, nbk_cpu(), 1, &length, NULL));
    require(nbk_view_slice(&to, &tensor.view, 0, done, length, 1));
    require(nbk_cast(NULL, &to, &from, NULL));
  }
  return tensor;
}

nbk_view view_at(const nbk_view *view, int32_t axis, int64_t index) {
  int64_t shape[NBK_MAX_RANK] = {0};
  for (int32_t i = 0; i < view->rank - 1; ++i) shape[i] = view->shape[i + (i >= axis)];
  nbk_view result;
  require(nbk_view_slice(&result, view, axis, index, 1, 1));
  require(nbk_view_reshape(&result, &result, view->rank - 1, shape));
  return result;
}

nbk_view split_axis(nbk_view view, int32_t axis, int64_t inner) {
  int64_t shape[NBK_MAX_RANK] = {0};
  for (int32_t i = 0; i <= view.rank; ++i) shape[i] = view.shape[i > axis ? i - 1 : i];
  shape[axis] /= inner;
  shape[axis + 1] = inner;
  nbk_view result;
  require(nbk_view_reshape(&result, &view, view.rank + 1, shape));
  return result;
}

nbk_tensor copy_to(nbk_device device, const nbk_view *view) {
  nbk_tensor copy;
  require(nbk_tensor_create(&copy, view->dtype, device, view->rank, view->shape, NULL));
  require(nbk_copy(NULL, &copy.view, view));
  require(nbk_synchronize(device.kind == NBK_DEVICE_CUDA ? device : view->device, NULL));
  return copy;
}

nbk_tensor floats_on_host(const nbk_view *view) {
  nbk_tensor copy = copy_to(nbk_cpu(), view);
  nbk_tensor floats;
  require(nbk_tensor_create(&floats, NBK_F32, nbk_cpu(), view->rank, view->shape, NULL));
  require(nbk_cast(NULL, &floats.view, &copy.view, NULL));
  nbk_tensor_destroy(&copy);
  return floats;
}

nbk_tensor upload_indices(nbk_device device, int32_t *values, int32_t rank, const int64_t *shape) {
  nbk_view host;
  require(nbk_view_init(&host, values, NBK_I32, nbk_cpu(), rank, shape, NULL));
  const nbk_tensor copy = copy_to(device, &host);
  free(values);
  return copy;
}

void shuffle(int32_t *order, int64_t count, uint64_t seed) {
  for (int32_t i = 0; i < count; ++i) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    const uint64_t other = (seed >> 33) % (uint64_t)(i + 1);
    order[i] = order[other];
    order[other] = i;
  }
}

bool is_finite(const nbk_view *out) {
  const int64_t count = nbk_view_count(out);
  for (int64_t i = 0; i < count; ++i) {
    if (isfinite(((const float *)out->data)[i])) continue;
    fputs("bench: out", stderr);
    for (int32_t axis = 1; axis < out->rank; ++axis)
      fprintf(stderr, "[%d]", (int)(i / out->strides[axis] % out->shape[axis]));
    fprintf(stderr, " of set %d is not finite\n", (int)(i / out->strides[0]));
    return false;
  }
  return true;
}

double relative_error(const float *got, const double *wanted, int64_t count) {
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) {
    errors += (got[i] - wanted[i]) * (got[i] - wanted[i]);
    squares += wanted[i] * wanted[i];
  }
  return sqrt(errors / squares);
}

float round_to_bf16(float value) {
  const nbk_format bf16 = nbk_format_of(NBK_BF16);
  return nbk_decode(bf16, nbk_encode(bf16, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
}

double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, ascending);
  return values[count / 2];
}
