// Making and reshaping the views of view_types.h. These functions neither touch nor allocate
// memory. Their output may be their input, and is unchanged on failure.
#ifndef NIBKERN_TENSOR_VIEW_H
#define NIBKERN_TENSOR_VIEW_H

#include <nibkern/tensor/device.h>
#include <nibkern/tensor/view_types.h>

NBK_BEGIN_C

// NULL strides mean contiguous: row-major with no gaps.
NBK_API nbk_status nbk_view_init(nbk_view *out, const void *data, nbk_dtype dtype,
                                 nbk_device device, int32_t rank, const int64_t *shape,
                                 const int64_t *strides);

// Keeps `count` indices of one axis: start, start + step... The step may be negative, but not 0.
NBK_API nbk_status nbk_view_slice(nbk_view *out, const nbk_view *in, int32_t axis, int64_t start,
                                  int64_t count, int64_t step);

// The same elements in the same row-major order. One extent may be -1, for whatever remains.
// NBK_INVALID if no strides can express that; cast to a contiguous tensor first.
NBK_API nbk_status nbk_view_reshape(nbk_view *out, const nbk_view *in, int32_t rank,
                                    const int64_t *shape);

// Axis i of the result is axis axes[i] of `in`.
NBK_API nbk_status nbk_view_permute(nbk_view *out, const nbk_view *in, const int32_t *axes);

NBK_END_C

#endif  // NIBKERN_TENSOR_VIEW_H
