// out = activation(x * weight^T + bias) * (x * up^T + up_bias) + residual, where each option that
// is absent is left out. With a norm, x first becomes x * norm / sqrt(mean(x^2) + epsilon) along
// each row, computed in f32 and rounded once to x's format.
//
// Shapes     x is [M, K] and out [M, N], for any M; or x is [K] and out [N].
// Batches    x is [B, M, K], out [B, M, N] and the weight [B * N, K]: a matrix for each of the B,
//            one under the other. N is then a multiple of 16, and a bias is [B * N].
// Formats    x is f16 or bf16. A weight that is not quantized is the same as x, or f32. `out` and
//            each optional view is f16, bf16 or f32.
// Precision  Weights are not rounded, except that a table's levels are rounded to x's format, where
//            all must be finite. Sums and the steps after them are f32, rounded once to `out`;
//            overflow gives infinity, or NaN in a norm's sum of squares.
// Same bits  A row of `out` depends on that row of x and of the residual only: not on M, the other
//            rows, strides or flags. The order of summation follows from the weight's shape and
//            format and how it is packed, so a shard's is not the whole's. The CPU has its own
//            order.
// Strides    Any, and any alignment. `out` overlaps nothing, but may be exactly the residual.
// Workspace  On a GPU: for a norm, a group index, or several groups that are no multiple of 16.
//            Up to 16 MB more are optional: they speed up a narrow weight from 17 rows of x on.
#ifndef NIBKERN_KERNELS_MATMUL_MATMUL_H
#define NIBKERN_KERNELS_MATMUL_MATMUL_H

#include <nibkern/kernels/common/activation.h>
#include <nibkern/kernels/common/weight.h>
#include <nibkern/tensor/exec.h>

NBK_BEGIN_C

enum {
  // A promise that no work still in flight writes the weights, their packing included, the biases
  // or the norm. With NBK_EXEC_OVERLAP they are then read while earlier kernels are running.
  NBK_MATMUL_CONSTANT_WEIGHTS = 1,
};

// NULL pointers are absent.
typedef struct nbk_matmul_options {
  uint32_t struct_size;  // sizeof(nbk_matmul_options)
  uint32_t flags;
  const nbk_view *bias;      // [N]
  const nbk_view *residual;  // Shaped as `out`.
  // The second matrix of a gated pair, of the same shape and scheme as the first, and packed as
  // that is. Their tables, and their group indices, must be equal. The CPU refuses others; a GPU
  // gives NaN and a fault, NBK_FAULT_CODE_TABLE or NBK_FAULT_INDEX (see exec.h).
  const nbk_weight *up;
  const nbk_view *up_bias;  // [N]
  const nbk_view *norm;     // [K]
  float epsilon;            // Finite and not negative; 0 without a norm.
  nbk_activation activation;
  float limit;        // Of a gated pair. See activation.h.
  uint32_t reserved;  // 0
} nbk_matmul_options;

// The workspace for any call with M up to `rows`, with its optional part. It may have any alignment
// and contents.
NBK_API nbk_status nbk_matmul_workspace(uint64_t *bytes, int64_t rows, const nbk_weight *weight,
                                        const nbk_matmul_options *options);

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_matmul(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                              const nbk_weight *weight, const nbk_matmul_options *options);

// The same for x in f8_e4m3, as nbk_quantize writes it, on Hopper's fp8 tensor cores. Other
// cards widen both operands to f16.
//
// x          [M, K] or [K], with f32, f16 or bf16 scales and no other part. A scale is for one row
//            or all, and for all columns or a multiple of 128.
// Weight     f8_e4m3, with scales for all columns or a multiple of 128, and any number of rows. It
//            may have a tensor scale, but no zero points, offsets or group index.
// Precision  Each 128 columns are summed on the tensor cores, and those sums are added and scaled
//            in f32. On Hopper they keep about 13 bits below their largest product.
// Options    All but the norm, which has to come before x is quantized. It needs no workspace.
NBK_API nbk_status nbk_matmul_quantized(const nbk_exec *exec, const nbk_view *out,
                                        const nbk_quantized *x, const nbk_weight *weight,
                                        const nbk_matmul_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_MATMUL_MATMUL_H
