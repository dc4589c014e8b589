// The grouped matmuls' epilogue, straight from a warp's accumulators: a lane has a gate and its up,
// or two neighbouring outputs. All kernels use this code, so they round alike.
#ifndef CPP_KERNELS_MOE_EPILOGUE_CUH
#define CPP_KERNELS_MOE_EPILOGUE_CUH

#include "cpp/kernels/matmul/epilogue.cuh"
#include "cpp/kernels/moe/params.cuh"

namespace nbk::moe {

// The row of a matrix that is at `index` in a half.
__device__ __forceinline__ int row_of(const nbk_gpu_stack &stack, int index, int half) {
  return stack.is_gated ? index : 2 * index + half;
}

// The tensor scales and biases of a lane's two rows.
class Affine {
 public:
  Affine() = default;
  __device__ __forceinline__ Affine(const Params &params, int expert, int index) {
    const nbk_gpu_stack &stack = params.stack;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const nbk_rows &bias = params.bias[half];
      if (bias.data && row_of(stack, index, half) < stack.rows)
        biases_[half] = read_bias(nbk_address_in(&bias, expert, index), bias.dtype);
      if (stack.has_tensor_scale)
        scales_[half] = read_scale(
            nbk_expert_header(&stack, expert, half) + stack.header.tensor_scale, stack.divides);
    }
  }

  template <nbk_dtype kX, int kCount>
  __device__ __forceinline__ void apply(const Params &params, float (&sums)[kCount]) const {
    const float per_unit = nbk_is_integer(params.layout.codec) ? 1 / SmallIntegers<kX>::kUnit : 1;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      sums[i] = fmaf(sums[i] * per_unit, scales_[i / 2 % 2], biases_[i / 2 % 2]);
  }

 private:
  // These two are out of line, to keep the usual path short.
  __device__ __noinline__ static float read_bias(const uint8_t *address, nbk_dtype dtype) {
    return read_float(address, dtype);
  }
  __device__ __noinline__ static float read_scale(const uint8_t *address, bool divides) {
    return nbk_combine_scales(1, *reinterpret_cast<const float *>(address), divides);
  }

  float scales_[2] = {1, 1};
  float biases_[2] = {};
};

// One of a work tile's row tiles.
template <nbk_dtype kX>
class Epilogue {
 public:
  __device__ __forceinline__ Epilogue(const Params &params, const nbk_expert_tile &work, int tile)
      : params_(params),
        work_(work),
        index_((work.first_tile + tile) * NBK_HALF_TILE + lane_index() / 4),
        tokens_(work.tokens - lane_index() % 4 * 2) {}

  // `sums` has four for each eight tokens, as the tensor cores leave them.
  template <int kCount>
  __device__ __forceinline__ void run(float (&sums)[kCount]) const {
    Affine(params_, work_.expert, index_).apply<kX>(params_, sums);
    if (params_.is_up) return store_h(sums);
    uint8_t *to = nbk_address_in(&params_.y, first_row(), 0) + int64_t{index_} * 8;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const int at = i / 2 * 4 + i % 2;
      if (token_of(i) < tokens_)
        *reinterpret_cast<float2 *>(to + token_of(i) * params_.y.row_bytes) = {sums[at],
                                                                               sums[at + 2]};
    }
  }

 private:
  // Of the lane's tokens, counted from its first.
  __device__ __forceinline__ static constexpr int token_of(int i) { return i / 2 * 8 + i % 2; }
  __device__ __forceinline__ int first_row() const {
    return work_.first_row + lane_index() % 4 * 2;
  }

  // Without a gate each half is a column of h, and takes a pass of its own.
  template <int kCount>
  __device__ __forceinline__ void store_h(float (&sums)[kCount]) const {
    const bool is_gated = params_.stack.is_gated;
    const int pitch = params_.h.pitch;
#pragma unroll 1
    for (int half = 0; half < (is_gated ? 1 : 2); ++half) {
      const int tokens = row_of(params_.stack, index_, half) < params_.stack.rows ? tokens_ : 0;
      uint8_t *const to[] = {
          nbk_address_in_panels(&params_.h, first_row(), row_of(params_.stack, index_, half)),
          nbk_address_in_panels(&params_.h, first_row() + 1, row_of(params_.stack, index_, half))};
#pragma unroll
      for (int first = 0; first < kCount / 2; first += 4) {
        if (token_of(first) >= work_.tokens) break;
        matmul::Quad gates = {};
        matmul::Quad ups = {};
#pragma unroll
        for (int i = first; i < first + 4 && i < kCount / 2; ++i) {
          const int at = i / 2 * 4 + i % 2;
          gates.of[i % 4] = half ? sums[at + 2] : sums[at];
          ups.of[i % 4] = is_gated ? sums[at + 2] : 1;
        }
        const matmul::Quad values = matmul::activate(params_.activation, params_.limit, gates, ups);
        uint32_t words[2];
        nbk_pack(kX, words, values.of, 4, NBK_OVERFLOW_NONFINITE);
#pragma unroll
        for (int i = first; i < first + 4 && i < kCount / 2; ++i) {
          if (token_of(i) >= tokens) continue;
          *reinterpret_cast<uint16_t *>(to[i % 2] + int64_t{pitch} * (i / 2) * 8) =
              static_cast<uint16_t>(words[i % 4 / 2] >> i % 2 * 16);
        }
      }
    }
  }

  const Params &params_;
  const nbk_expert_tile work_;
  int index_;   // Of the lane's row, within a half.
  int tokens_;  // From the lane's first.
};

}  // namespace nbk::moe

#endif  // CPP_KERNELS_MOE_EPILOGUE_CUH
