// One quantized weight of a safetensors checkpoint: the stored tensors that make it up.
#ifndef CPP_IO_LAYER_H
#define CPP_IO_LAYER_H

#include <nibkern/io/safetensors.h>
#include <nibkern/tensor/quantized.h>
#include <nibkern/tensor/tensor.h>

#include "cpp/io/scheme.h"

typedef struct nbk_layer {
  const nbk_scheme *scheme;
  const nbk_safetensors_entry *parts[NBK_PARTS];  // NULL where absent.
  int32_t rank;                                   // 2, or 3 with an axis of experts.
  int64_t shape[3];
  int64_t group[2];   // As in nbk_quantized, for N and K.
  int64_t groups[2];  // How many there are along each.
  bool shares_scale;  // One for all its experts.
  bool zeros_less_one;
  bool reordered;  // It has a group index that differs from the plain order.
} nbk_layer;

// The length of the layer's name if `tensor` would hold its codes under `scheme`, and otherwise -1.
int64_t nbk_layer_name_bytes(const nbk_scheme *scheme, const nbk_safetensors_entry *tensor);

// Finds the other tensors of the layer whose codes these are, and checks them all against the
// scheme. After a failure, layer->parts still shows those that were found.
nbk_status nbk_match_layer(nbk_layer *layer, const char *path, const nbk_safetensors *checkpoint,
                           const nbk_scheme *scheme, const nbk_safetensors_entry *codes);

// As nbk_model_load, for a range that is known to be inside the layer.
nbk_status nbk_load_layer(nbk_quantized *out, nbk_tensor *backing,
                          const nbk_safetensors *checkpoint, const nbk_layer *layer, int64_t first,
                          int64_t count);

void nbk_evict_layer(const nbk_safetensors *checkpoint, const nbk_layer *layer);

static inline bool nbk_is_transposed(const nbk_scheme *scheme) {
  return scheme->layout == NBK_LAYOUT_GPTQ_WORDS || scheme->layout == NBK_LAYOUT_AWQ_WORDS;
}

// E8M0 is usually saved as plain bytes.
static inline nbk_dtype nbk_scale_type(const nbk_layer *layer) {
  const nbk_dtype stored = layer->parts[NBK_PART_SCALES]->dtype;
  return stored == NBK_U8 ? NBK_F8_E8M0 : stored;
}

static inline int32_t nbk_codes_per_word(const nbk_scheme *scheme) {
  return 32 / nbk_dtype_bits(scheme->codes);
}

static inline uint32_t nbk_word_at(const nbk_safetensors_entry *tensor, int64_t index) {
  uint32_t word;
  __builtin_memcpy(&word, (const uint8_t *)tensor->data + 4 * index, sizeof word);
  return word;
}

#endif  // CPP_IO_LAYER_H
