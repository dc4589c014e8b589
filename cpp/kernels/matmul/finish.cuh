// Adds up the slices, applies the fused steps, and writes the output.
#ifndef CPP_KERNELS_MATMUL_FINISH_CUH
#define CPP_KERNELS_MATMUL_FINISH_CUH

#include "cpp/kernels/matmul/activation.h"
#include "cpp/kernels/matmul/consumer.cuh"

namespace nbk {

// A thread finishes the same four columns of `out` for every few tokens.
struct Quad {
  int index;
  int first_token;
  int32_t column;
  int count;  // Of those that exist.

  __device__ __forceinline__ Quad(const Job &job, const Place &place) {
    uint32_t token = threadIdx.x;
    index = static_cast<int>(job.quads.split(token));
    first_token = static_cast<int>(token);
    column = place.first_row + index * 4;
    count = first_token < place.tokens ? place.rows - index * 4 : 0;
  }
};

// Safe before the wait, and spares the end of the kernel a trip to memory.
__device__ __forceinline__ void prefetch_vectors(const Job &job, const Place &place) {
  const Quad quad(job, place);
  for (int i = 0; i < job.matrices && quad.count > 0; ++i) {
    const Matrix &matrix = job.matrix[i];
    if (matrix.bias.data) prefetch(nbk_address_in(&matrix.bias, 0, quad.column));
    if (matrix.tensor_scale.data && threadIdx.x == 0) prefetch(matrix.tensor_scale.data);
  }
  for (auto column = static_cast<int>(threadIdx.x * 16); job.input.norm.data && column < job.columns;
       column += job.geometry.warps * kWarp * 16)
    prefetch(nbk_address_in(&job.input.norm, 0, column));
}

// The sums of the slices replace all but the barriers in shared memory, as [slice][token][row].
struct SumsLayout {
  int token_bytes;
  int slice_bytes;

  __device__ __forceinline__ explicit SumsLayout(const nbk_geometry &geometry)
      : token_bytes(nbk_sums_pitch(&geometry)), slice_bytes(token_bytes * geometry.tokens) {}
};

template <int kTiles, int kOctets>
__device__ __forceinline__ void share_sums(const Job &job, const Place &place, const Warp &warp,
                                           const Sums<kTiles, kOctets> &sums) {
  const SumsLayout layout(job.geometry);
  const int first_token = lane_index() % 4 * 2;
  const uint32_t first = shared_memory() + NBK_TABLE_AT + warp.slice * layout.slice_bytes +
                         first_token * layout.token_bytes +
                         (warp.part * kTiles * NBK_TILE + lane_index() / 4) * 4;
#pragma unroll
  for (int n = 0; n < kOctets * 2; ++n) {
    const int token = n / 2 * kOctet + n % 2;
    if (first_token + token >= place.tokens) continue;
#pragma unroll
    for (int half = 0; half < kTiles * 2; ++half) {
      shared<float>(first + token * layout.token_bytes + half * 8 * 4) =
          sums.of[half / 2][n / 2][half % 2 * 2 + n % 2];
    }
  }
}

// What turns one matrix's sums into x * weight^T + bias.
struct Affine {
  float factor = 1;
  float bias[4] = {};

  __device__ __forceinline__ void read(const Matrix &matrix, const Quad &quad) {
    const nbk_part &scale = matrix.tensor_scale;
    if (scale.data) factor = nbk_combine_scales(1, read_part(&scale, scale.start), matrix.divides);
    if (matrix.bias.data) read_floats(matrix.bias, 0, quad.column, quad.count, bias);
  }

  __device__ __forceinline__ void apply(const Job &job, uint32_t sums, float per_unit,
                                        float (&values)[4]) const {
    const SumsLayout layout(job.geometry);
    float4 total = shared<float4>(sums);
#pragma unroll 4
    for (int slice = 1; slice < job.geometry.slices; ++slice) {
      const float4 next = shared<float4>(sums + slice * layout.slice_bytes);
      total = {total.x + next.x, total.y + next.y, total.z + next.z, total.w + next.w};
    }
    __builtin_memcpy(values, &total, sizeof total);
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = fmaf(values[i] * per_unit, factor, bias[i]);
  }
};

// Out of line, since erfc is long.
static __device__ __noinline__ float4 activate(nbk_activation activation, float4 values) {
  return {nbk_activate(activation, values.x), nbk_activate(activation, values.y),
          nbk_activate(activation, values.z), nbk_activate(activation, values.w)};
}

// Products and sums are kept apart, so that every variant of
// the kernel rounds alike.
template <nbk_dtype kX, int kTiles, int kOctets>
__device__ __forceinline__ void finish(const Job &job, const Place &place, const Warp &warp,
                                       const Sums<kTiles, kOctets> &sums) {
  sync_first_warps(job.geometry.warps);
  share_sums(job, place, warp, sums);
  const Quad quad(job, place);
  Affine affine[2];
  float residual[4] = {};
  const auto read_residual = [&](int token) {
    if (job.residual.data && token < place.tokens)
      read_floats(job.residual, place.first_token + token, quad.column, quad.count, residual);
  };
  if (quad.count > 0) {
    read_residual(quad.first_token);
    affine[0].read(job.matrix[0], quad);
    if (job.matrices > 1) affine[1].read(job.matrix[1], quad);
  }
  sync_first_warps(job.geometry.warps);
  if (quad.count <= 0) return;
  const float per_unit = nbk_is_integer(job.tiling.codec) ? 1 / SmallIntegers<kX>::kUnit : 1;
  const int stride = kOctet * job.geometry.slices * job.matrices / kTiles;
#pragma unroll 1
  for (int token = quad.first_token; token < place.tokens; token += stride) {
    const uint32_t row = shared_memory() + NBK_TABLE_AT + token * nbk_sums_pitch(&job.geometry) + quad.index * 16;
    float values[4];
    float up[4] = {1, 1, 1, 1};
    affine[0].apply(job, row, per_unit, values);
    if (job.matrices > 1)
      affine[1].apply(job, row + static_cast<int>(job.quads.value()) * 16, per_unit, up);
    if (job.activation != NBK_ACTIVATION_NONE) {
      const float4 active = activate(job.activation, {values[0], values[1], values[2], values[3]});
      __builtin_memcpy(values, &active, sizeof active);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = nbk_product(values[i], up[i]) + residual[i];
    read_residual(token + stride);
    write_floats(job.out, place.first_token + token, quad.column, quad.count, values,
                 NBK_OVERFLOW_NONFINITE);
  }
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_FINISH_CUH
