// Every view that leaves here has contiguous rows, which is what copies and kernels are fast at.
#include <nibkern/types/arithmetic.h>
#include <nibkern/types/scalar.h>
#include <string.h>

#include "cpp/io/layer.h"

enum {
  ALIGNMENT = 256,
  BAND_WORDS = 16,            // One cache line of each output row.
  RESIDENT_BYTES = 64 << 20,  // How much a transposition reads before it gives the pages back.
};

// The rows of the scales and zero points that a range of the weight uses.
typedef struct scale_rows {
  int64_t first;  // Of the weight.
  int64_t size;   // Weight rows in a stored group.
  int64_t count;
  bool expanded;  // One for each row of the weight, because the range starts inside a group.
} scale_rows;

static scale_rows find_scale_rows(const nbk_layer *layer, int64_t first, int64_t count) {
  const int64_t size = layer->rank == 3 ? !layer->shares_scale : layer->group[0];
  if (size == 0) return (scale_rows){0, 1, 1, false};
  const bool expanded = first % size != 0;
  return (scale_rows){first, size, expanded ? count : nbk_div_ceil(count, size), expanded};
}

static int64_t stored_row(const scale_rows *rows, int64_t row) {
  return rows->expanded ? (rows->first + row) / rows->size : rows->first / rows->size + row;
}

// From its lowest nibble, an AWQ word holds columns 0, 2, 4, 6, 1, 3, 5, 7.
static uint32_t awq_code(uint32_t word, int64_t column) {
  return word >> (column % 8 / 2 * 4 + column % 2 * 16) & 0xF;
}

static uint32_t word_of_row(const nbk_layer *layer, int64_t n, int64_t index) {
  const nbk_safetensors_entry *codes = layer->parts[NBK_PART_CODES];
  const int64_t pitch = codes->shape[1];
  if (layer->scheme->layout == NBK_LAYOUT_GPTQ_WORDS) return nbk_word_at(codes, index * pitch + n);
  const int64_t count = nbk_min(layer->shape[1] - 8 * index, 8);
  uint32_t word = 0;
  for (int64_t i = 0; i < count; ++i)
    word |= awq_code(nbk_word_at(codes, (8 * index + i) * pitch + n / 8), n) << 4 * i;
  return word;
}

static int64_t words_per_row(const nbk_layer *layer) {
  return nbk_div_ceil(layer->shape[1], nbk_codes_per_word(layer->scheme));
}

// Even a few rows of the weight touch every page of the stored tensor.
static void transpose_codes(uint32_t *out, const nbk_safetensors *checkpoint,
                            const nbk_layer *layer, int64_t first, int64_t count) {
  const int64_t words = words_per_row(layer);
  const int64_t word_bytes = 4 * layer->shape[0];
  const uint8_t *stored = layer->parts[NBK_PART_CODES]->data;
  int64_t evicted = 0;
  for (int64_t band = 0; band < words; band += BAND_WORDS) {
    if (band * word_bytes - evicted >= RESIDENT_BYTES) {
      nbk_safetensors_evict(checkpoint, stored + evicted, (uint64_t)(band * word_bytes - evicted));
      evicted = band * word_bytes;
    }
    const int64_t end = nbk_min(band + BAND_WORDS, words);
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t i = band; i < end; ++i)
        out[row * words + i] = word_of_row(layer, first + row, i);
    }
  }
}

// A quantized view only multiplies by its scales.
static void store_reciprocal(uint8_t *out, nbk_dtype dtype, const uint8_t *scale) {
  uint32_t code = 0;
  memcpy(&code, scale, (size_t)nbk_dtype_bits(dtype) / 8);
  const float reciprocal = 1 / nbk_decode(nbk_format_of(dtype), code);
  memcpy(out, &reciprocal, sizeof reciprocal);
}

static void gather_scales(uint8_t *out, const nbk_layer *layer, const scale_rows *rows) {
  const nbk_safetensors_entry *scales = layer->parts[NBK_PART_SCALES];
  const int64_t bytes = nbk_dtype_bits(scales->dtype) / 8;
  const bool flip = nbk_is_transposed(layer->scheme);
  const bool divide = layer->scheme->scales_divide;
  for (int64_t row = 0; row < rows->count; ++row) {
    const int64_t n = stored_row(rows, row);
    for (int64_t g = 0; g < layer->groups[1]; ++g, out += divide ? 4 : bytes) {
      const int64_t index = flip ? g * layer->groups[0] + n : n * layer->groups[1] + g;
      const uint8_t *scale = (const uint8_t *)scales->data + index * bytes;
      if (divide) {
        store_reciprocal(out, nbk_scale_type(layer), scale);
      } else {
        memcpy(out, scale, (size_t)bytes);
      }
    }
  }
}

// As a byte with the signedness of the codes.
static uint8_t zero_point(const nbk_layer *layer, int64_t n, int64_t g) {
  const nbk_scheme *scheme = layer->scheme;
  const nbk_safetensors_entry *zeros = layer->parts[NBK_PART_ZEROS];
  const int32_t bits = scheme->codes == NBK_U4 ? 4 : 8;
  const int32_t per_word = 32 / bits;
  const uint32_t mask = (1U << bits) - 1;
  const uint32_t middle = scheme->layout == NBK_LAYOUT_ROW_WORDS ? 1U << (bits - 1) : 0;
  if (!scheme->has_zeros) return (uint8_t)middle;
  if (zeros->dtype == NBK_I8)
    return (uint8_t)(((const uint8_t *)zeros->data)[n * layer->groups[1] + g] + middle);
  uint32_t word = nbk_word_at(
      zeros, nbk_is_transposed(scheme) ? g * nbk_div_ceil(layer->groups[0], per_word) + n / per_word
                                       : n / per_word * layer->groups[1] + g);
  if (scheme->layout == NBK_LAYOUT_AWQ_WORDS) return (uint8_t)awq_code(word, n);
  // GPTQModel subtracts the ones from the whole word, so a zero point of 0 borrows from the next.
  if (layer->zeros_less_one) word += UINT32_MAX / mask;
  return (uint8_t)(word >> (n % per_word * bits) & mask);
}

static void gather_zeros(uint8_t *out, const nbk_layer *layer, const scale_rows *rows) {
  for (int64_t row = 0; row < rows->count; ++row) {
    const int64_t n = stored_row(rows, row);
    for (int64_t g = 0; g < layer->groups[1]; ++g) *out++ = zero_point(layer, n, g);
  }
}

// The whole weight, in the file. That is wrong for the parts that must be rearranged, but for
// their shapes and types.
static nbk_status view_whole(nbk_quantized *out, const nbk_layer *layer) {
  const nbk_scheme *scheme = layer->scheme;
  const nbk_safetensors_entry *const *parts = layer->parts;
  const int32_t rank = layer->rank;
  *out = (nbk_quantized){
      .struct_size = sizeof *out, .flags = scheme->flags, .group = {!layer->shares_scale}};
  memcpy(out->group + rank - 2, layer->group, sizeof layer->group);
  NBK_TRY(nbk_view_init(&out->codes, parts[NBK_PART_CODES]->data, scheme->codes, nbk_cpu(), rank,
                        layer->shape, NULL));
  if (parts[NBK_PART_CODES]->dtype == NBK_I32)
    out->codes.strides[0] = words_per_row(layer) * nbk_codes_per_word(scheme);
  const int64_t shape[] = {layer->shares_scale ? 1 : layer->shape[0], layer->groups[0],
                           layer->groups[1]};
  NBK_TRY(nbk_view_init(&out->scales, parts[NBK_PART_SCALES]->data, nbk_scale_type(layer),
                        nbk_cpu(), rank, shape + 3 - rank, NULL));
  if (parts[NBK_PART_TENSOR_SCALE]) {
    NBK_TRY(nbk_view_init(&out->tensor_scale, parts[NBK_PART_TENSOR_SCALE]->data,
                          parts[NBK_PART_TENSOR_SCALE]->dtype, nbk_cpu(), 0, NULL, NULL));
  }
  if (!layer->reordered) return NBK_OK;
  return nbk_view_init(&out->group_index, parts[NBK_PART_GROUP_INDEX]->data, NBK_I32, nbk_cpu(), 1,
                       &layer->shape[1], NULL);
}

// Rows are whole bytes, so the pointer can move and the offset stay 0.
static void keep_rows(nbk_view *view, int64_t first, int64_t count) {
  view->data = (uint8_t *)view->data + first * view->strides[0] * nbk_dtype_bits(view->dtype) / 8;
  view->shape[0] = count;
}

nbk_status nbk_load_layer(nbk_quantized *out, nbk_tensor *backing,
                          const nbk_safetensors *checkpoint, const nbk_layer *layer, int64_t first,
                          int64_t count) {
  const nbk_scheme *scheme = layer->scheme;
  const scale_rows rows = find_scale_rows(layer, first, count);
  nbk_quantized range;
  NBK_TRY(view_whole(&range, layer));
  keep_rows(&range.codes, first, count);
  keep_rows(&range.scales, stored_row(&rows, 0), rows.count);
  if (rows.expanded) range.group[0] = 1;
  if (scheme->scales_divide) range.scales.dtype = NBK_F32;

  const bool move_codes = nbk_is_transposed(scheme);
  const bool move_scales = move_codes || rows.expanded || scheme->scales_divide;
  const bool make_zeros = scheme->has_zeros || scheme->layout == NBK_LAYOUT_ROW_WORDS;
  const int64_t scales_at =
      move_codes ? nbk_round_up(4 * count * words_per_row(layer), ALIGNMENT) : 0;
  const int64_t zeros_at =
      scales_at + (move_scales ? nbk_round_up(nbk_view_bytes(&range.scales), ALIGNMENT) : 0);
  const int64_t bytes = zeros_at + (make_zeros ? nbk_view_count(&range.scales) : 0);
  if (bytes > 0) {
    NBK_TRY(nbk_tensor_create(backing, NBK_U8, nbk_cpu(), 1, &bytes, NULL));
    uint8_t *room = backing->view.data;
    if (move_codes) {
      range.codes.data = room;
      transpose_codes(range.codes.data, checkpoint, layer, first, count);
    }
    if (move_scales) {
      range.scales.data = room + scales_at;
      gather_scales(range.scales.data, layer, &rows);
    }
    if (make_zeros) {
      range.zero_points = range.scales;
      range.zero_points.data = room + zeros_at;
      range.zero_points.dtype = scheme->codes == NBK_I8 ? NBK_I8 : NBK_U8;
      gather_zeros(range.zero_points.data, layer, &rows);
    }
  }
  *out = range;
  return NBK_OK;
}

void nbk_evict_layer(const nbk_safetensors *checkpoint, const nbk_layer *layer) {
  for (int part = 0; part < NBK_PARTS; ++part) {
    const nbk_safetensors_entry *tensor = layer->parts[part];
    if (tensor) nbk_safetensors_evict(checkpoint, tensor->data, tensor->bytes);
  }
}
