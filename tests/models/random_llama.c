#include "tests/models/random_llama.h"

#include <math.h>
#include <string.h>

#include "tests/support/random.h"

enum { ALIGNMENT = 16 };

llama_config random_llama_config(int64_t width, int64_t heads, int64_t kv_heads,
                                 int64_t mlp_width) {
  return (llama_config){.layers = 2,
                        .width = width,
                        .mlp_width = mlp_width,
                        .heads = heads,
                        .kv_heads = kv_heads,
                        .head_size = 32,
                        .vocabulary = RANDOM_VOCABULARY,
                        .max_positions = 64,
                        .dtype = NBK_BF16,
                        .epsilon = 1e-3F,
                        .rope.theta = 1e4,
                        .qkv_bias = true,
                        .output_bias = true,
                        .mlp_bias = true};
}

// Takes a view from the front of `room`, with rows of an even count of elements.
static nbk_view take(char **room, nbk_dtype dtype, int32_t rank, int64_t rows, int64_t columns) {
  const int64_t pitch = nbk_round_up(columns, 2);
  nbk_view view = {*room, 0, dtype, nbk_cpu(), rank, {rows, columns}, {pitch, 1}};
  if (rank == 1) view.strides[0] = 1;
  *room += nbk_round_up(rows * pitch * nbk_dtype_bits(dtype) / 8, ALIGNMENT);
  return view;
}

// Moves the columns among the groups in a way that depends on their count alone, as a gated pair
// needs.
static void shuffle_groups(const nbk_view *index, int64_t group) {
  int32_t *groups = index->data;
  uint64_t random = 1;
  for (int32_t i = 0; i < index->shape[0]; ++i) {
    const int32_t other = random_int(&random, 0, i);
    groups[i] = groups[other];
    groups[other] = (int32_t)(i / group);
  }
}

static bool quantize(nbk_quantized *out, const random_storage *storage, char *room) {
  const nbk_view values = out->codes;
  int64_t groups[2];
  for (int axis = 0; axis < 2; ++axis) {
    out->group[axis] = storage->group[axis];
    groups[axis] = out->group[axis] ? nbk_div_ceil(values.shape[axis], out->group[axis]) : 1;
  }
  out->codes = take(&room, storage->codes, 2, values.shape[0], values.shape[1]);
  out->scales = take(&room, storage->tensor_scale ? NBK_F8_E4M3 : NBK_F16, 2, groups[0], groups[1]);
  if (storage->zero_points) out->zero_points = take(&room, NBK_U8, 2, groups[0], groups[1]);
  if (storage->tensor_scale) out->tensor_scale = take(&room, NBK_F32, 1, 1, 1);
  TRY_NBK(nbk_quantize(NULL, out, &values, NULL));
  if (!storage->act_order) return true;
  out->group_index = take(&room, NBK_I32, 1, values.shape[1], 1);
  shuffle_groups(&out->group_index, out->group[1]);
  return true;
}

static bool load(void *context, nbk_quantized *out, nbk_tensor *backing, const char *name,
                 int32_t rank, const int64_t *shape) {
  const random_storage *storage = context;
  const int64_t columns = rank > 1 ? shape[rank - 1] : 1;
  const int64_t count = shape[0] * (rank == 3 ? shape[1] : 1) * columns;
  // Twice the values' own room is enough for their quantized form too.
  TRY_NBK(nbk_tensor_create(backing, NBK_F32, nbk_cpu(), 1, (int64_t[]){2 * count}, NULL));
  float *values = memset(backing->view.data, 0, (size_t)nbk_view_bytes(&backing->view));
  uint64_t random = 0;
  for (const char *at = name; *at; ++at) random = random * 131 + (uint8_t)*at;
  for (int64_t i = 0; i < count; ++i) {
    // Magnitudes differ along rows and columns, so that a scale from the wrong group shows.
    const float size = rank > 1 ? (float)(1 + (i / columns + i % columns / 32) % 3) : 1;
    const float unit = (float)random_int(&random, -64, 64) / 128;
    values[i] = strstr(name, "norm") ? 1 + unit : unit * size / sqrtf((float)columns);
  }
  TRY_NBK(nbk_view_init(&out->codes, values, NBK_F32, nbk_cpu(), rank, shape, NULL));
  if (!storage->codes || !strstr(name, "proj.weight")) return true;
  const nbk_quantized plain = *out;
  TRY(quantize(out, storage, (char *)(values + count)));
  if (!storage->is_dequantized) return true;
  TRY_NBK(nbk_dequantize(NULL, &plain.codes, out, NULL));
  *out = plain;
  return true;
}

llama_source random_llama_source(const random_storage *storage) {
  return (llama_source){.context = (void *)storage, .load = load};
}

double random_llama_error(const float *logits, const float *others) {
  double errors = 0;
  double squares = 0;
  for (int i = 0; i < RANDOM_VOCABULARY; ++i) {
    errors += pow(logits[i] - others[i], 2);
    squares += pow(others[i], 2);
  }
  return sqrt(errors / squares);
}
