// How a tensor is divided among ranks. This is arithmetic alone: it touches no tensor's memory,
// does not allocate or block, and needs neither NCCL nor a GPU.
//
// A plain tensor is an nbk_quantized with `codes` alone, in any format, as nbk_model_load gives it.
// Of a quantized one, the scales, zero points and offsets are cut where the codes are, and a cut
// through a group is refused. Every rank gets them whole if one group spans the axis, or if the
// axis has a group index, which is then cut instead. Every rank gets the tensor scale and the
// table. A cut through a byte of the codes, counted along their packed rows, is refused.
#ifndef NIBKERN_COMM_SHARD_H
#define NIBKERN_COMM_SHARD_H

#include <nibkern/tensor/quantized.h>

NBK_BEGIN_C

#define NBK_MAX_SECTIONS 8

// The axis is a row of sections, such as Q, K and V. Each is divided on its own, and a shard is its
// range of each, joined in order. A section is divided in units of `alignment` indices, of which
// the last may be partial. Of U units and R ranks, rank r's start at ceil(r * U / R).
typedef struct nbk_split {
  uint32_t struct_size;  // sizeof(nbk_split)
  int32_t axis;
  int64_t alignment;      // A head or a group. 0 means 1.
  int32_t section_count;  // 0 means that the axis is one section.
  // Bit s: if section s has fewer units than ranks, each goes to R / U consecutive ranks, as KV
  // heads must. U must then divide R. Without the bit, some ranks get none of that section.
  uint32_t replicated;
  int64_t sections[NBK_MAX_SECTIONS];  // Extents, which add up to the axis's.
  // Optional: sizes[s * R + r] is how many indices of section s rank r gets. They add up to the
  // section's extent and keep the alignment. `replicated` must be 0.
  const int64_t *sizes;
} nbk_split;

// Indices of the whole tensor's axis. This layout is frozen.
typedef struct nbk_shard_range {
  int64_t start;
  int64_t count;
} nbk_shard_range;

// Describes one rank's shard of `in`, whose pointers and strides are not read. The views of `out`
// are contiguous, have the devices of `in`, and have no data. The caller sets out->struct_size.
// `ranges` is NULL, or gets one range for each section. A split that is refused for one rank is
// refused for all.
NBK_API nbk_status nbk_shard_describe(nbk_quantized *out, nbk_shard_range *ranges,
                                      const nbk_quantized *in, const nbk_split *split, int32_t rank,
                                      int32_t ranks);

NBK_END_C

#endif  // NIBKERN_COMM_SHARD_H
