// The quantization schemes that a config declares: how a layer's tensors are named and laid out.
#ifndef CPP_IO_SCHEME_H
#define CPP_IO_SCHEME_H

#include "cpp/io/safetensors_index.h"

// How the codes of an [N, K] weight are stored. A word is an I32, filled from its lowest bits.
typedef enum nbk_layout {
  NBK_LAYOUT_BYTES,       // [N, K], or U8 [N, K / 2] for fp4, perhaps after an axis of experts.
  NBK_LAYOUT_MX_BLOCKS,   // U8 [N, K / 32, 16], perhaps after an axis of experts.
  NBK_LAYOUT_ROW_WORDS,   // [N, words of K], with half the range added to codes and zero points.
  NBK_LAYOUT_GPTQ_WORDS,  // [words of K, N]. Scales and zero points have N last.
  NBK_LAYOUT_AWQ_WORDS,   // [K, words of N], interleaved. Scales and zero points have N last.
} nbk_layout;

typedef enum nbk_part {
  NBK_PART_CODES,
  NBK_PART_SCALES,
  NBK_PART_ZEROS,
  NBK_PART_TENSOR_SCALE,
  NBK_PART_GROUP_INDEX,
  NBK_PART_SHAPE,
  NBK_PARTS,
} nbk_part;

// A group of rows: the gate half or the up half of a fused projection.
enum { NBK_HALVES = -2 };

typedef struct nbk_scheme {
  const char *name;
  nbk_layout layout;
  const char *suffixes[NBK_PARTS];   // What follows the layer's name; NULL for a part it never has.
  const char *weight_suffix;         // The same for the name that is listed; NULL for ".weight".
  const char *const *scale_aliases;  // Other suffixes of the scales, up to a NULL. May be NULL.
  nbk_dtype codes;
  nbk_dtype stored_codes;  // NBK_DTYPE_NONE for the layout's usual type.
  nbk_dtype scales;        // NBK_DTYPE_NONE for any of f32, f16, bf16 and E8M0.
  uint32_t flags;          // Of nbk_quantized.
  int64_t group[2];        // As in nbk_quantized, for N and K.
  bool scales_divide;
  bool has_zeros;
  bool zeros_less_one;  // GPTQ's first version.
  bool zeros_centred;   // Symmetric: each stored zero point must be the middle code.
  bool act_order;       // The group index is required, not just allowed.
} nbk_scheme;

enum { NBK_MOST_SCHEMES = 32 };

// A config may give different schemes to different layers. Each is here once.
typedef struct nbk_schemes {
  nbk_scheme items[NBK_MOST_SCHEMES];
  int32_t count;
  bool declared;  // There is a quantization config, though perhaps only for the KV cache.
  // `nibkern quantize` wrote the model, so each tensor outside the schemes was in the original.
  bool rest_is_plain;
} nbk_schemes;

// Does nothing for a scheme that is there already. `path` is that of the config, for messages.
nbk_status nbk_add_scheme(nbk_schemes *schemes, const char *path, const nbk_scheme *scheme);

#endif  // CPP_IO_SCHEME_H
