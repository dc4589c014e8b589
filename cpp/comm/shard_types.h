// A split of one axis among ranks, and a rank's range of it. shard.h applies them to a tensor.
#ifndef NIBKERN_COMM_SHARD_TYPES_H
#define NIBKERN_COMM_SHARD_TYPES_H

#include <nibkern/types/config.h>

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

NBK_END_C

#endif  // NIBKERN_COMM_SHARD_TYPES_H
