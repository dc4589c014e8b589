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

#include <nibkern/comm/shard_types.h>
#include <nibkern/tensor/quantized.h>

NBK_BEGIN_C

// Describes one rank's shard of `in`, whose pointers and strides are not read. The views of `out`
// are contiguous, have the devices of `in`, and have no data. The caller sets out->struct_size.
// `ranges` is NULL, or gets one range for each section. A split that is refused for one rank is
// refused for all.
NBK_API nbk_status nbk_shard_describe(nbk_quantized *out, nbk_shard_range *ranges,
                                      const nbk_quantized *in, const nbk_split *split, int32_t rank,
                                      int32_t ranks);

NBK_END_C

#endif  // NIBKERN_COMM_SHARD_H
