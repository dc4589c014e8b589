// A quantized view: codes, and the views that turn them into numbers. Every scheme, from one scale
// for the tensor to MX, NVFP4 and K-quants, is a value of this one struct. It borrows, as views do.
//
// An element's value is computed in f32, each step rounded on its own and absent parts left out:
//
//   level = table ? table[code] : code
//   scale = scales[group] * tensor_scale, or / tensor_scale with NBK_QUANTIZED_DIVIDES
//   value = (level - zero_points[group]) * scale + offsets[group]
//
// If both factors are finite, so is the scale: it saturates, and 0 / 0 is 0.
// NBK_U1 codes with no table and no zero points are signs: 0 is -1 and 1 is +1.
#ifndef NIBKERN_TENSOR_QUANTIZED_H
#define NIBKERN_TENSOR_QUANTIZED_H

#include <nibkern/tensor/view.h>

enum { NBK_QUANTIZED_DIVIDES = 1 };

// A zeroed view is absent. All views take any strides. A "factor" format is f32, f16, bf16,
// f8_e4m3 or f8_e8m0.
typedef struct nbk_quantized {
  uint32_t struct_size;  // sizeof(nbk_quantized)
  uint32_t flags;
  // How many indices of each axis of `codes` share a scale; 0 is the whole axis. For [N, K]:
  // {0, 0} is per tensor, {1, 0} per row, {1, 128} per group and {128, 128} per block. The last
  // group of an axis may be partial.
  int64_t group[NBK_MAX_RANK];
  nbk_view codes;  // Any format of 8 bits or fewer but E8M0. Its shape is the tensor's.
  // A factor format, with the rank of `codes` and one index for each group of each axis.
  nbk_view scales;
  nbk_view zero_points;   // Shaped as `scales`. A factor format, or an integer of up to 16 bits.
  nbk_view offsets;       // Shaped as `scales`. A factor format.
  nbk_view tensor_scale;  // One element of a factor format.
  // For act-order: i32, one for each index of the last axis, saying which of that axis's groups it
  // belongs to. `scales` may then have any extent along that axis.
  nbk_view group_index;
  nbk_view table;  // f32, one level for each code of an unsigned format.
} nbk_quantized;

// The table of NF4 (Dettmers et al., 2023), with the values that bitsandbytes uses.
#define NBK_NF4_LEVELS    \
  {-1.0F,                 \
   -0.6961928009986877F,  \
   -0.5250730514526367F,  \
   -0.39491748809814453F, \
   -0.28444138169288635F, \
   -0.18477343022823334F, \
   -0.09105003625154495F, \
   0.0F,                  \
   0.07958029955625534F,  \
   0.16093020141124725F,  \
   0.24611230194568634F,  \
   0.33791524171829224F,  \
   0.44070982933044434F,  \
   0.5626170039176941F,   \
   0.7229568362236023F,   \
   1.0F}

#endif  // NIBKERN_TENSOR_QUANTIZED_H
