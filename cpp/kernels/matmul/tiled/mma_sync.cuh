// The tiled kernel's tensor-core instructions on cards without wgmma. Each is done when it returns.
#ifndef CPP_KERNELS_MATMUL_TILED_MMA_SYNC_CUH
#define CPP_KERNELS_MATMUL_TILED_MMA_SYNC_CUH

#include "cpp/kernels/matmul/tiled/kernel.cuh"

namespace nbk::matmul::tiled {

template <nbk_dtype kFormat, Kind kKindOfWeights>
struct MmaSyncTile {
  static constexpr nbk_dtype kX = kFormat;
  static constexpr Kind kKind = kKindOfWeights;
  static constexpr int kTokens = NBK_MMA_SYNC_TILE_TOKENS;
  static constexpr int kBlocks = 1;  // That a multiprocessor has the registers for.
  static constexpr int kStep = 2;    // The most chunks that are widened at a time.
  static constexpr bool kHasClusters = false;
  static constexpr bool kHasSplits = true;
  static constexpr bool kTakesAnyStrides = kKind == Kind::kFp8;
  using Sums = float[kTokens / 2];

  __device__ __forceinline__ static void become_producer() {}
  __device__ __forceinline__ static void become_consumer() {}
  __device__ __forceinline__ static void wait_for_all_but_last() {}
  template <int kPending = 0>
  __device__ __forceinline__ static void wait_for(Sums &) {}

  // sums = widened weights * those chunks of a stage's x, from chunk `first`; plus sums if it
  // `accumulates`.
  template <int kChunks>
  __device__ __forceinline__ static void start(Sums &sums, const uint32_t (&pairs)[kChunks][4],
                                               uint32_t x, int first, bool accumulates) {
    for (float &value : sums) value = accumulates ? value : 0;
#pragma unroll
    for (int i = 0; i < kChunks; ++i)
      for_each_octet(sums, x, first + i, [&](float (&own)[4], uint2 b) NBK_INLINE_LAMBDA {
        mma_m16n8k16<kX>(own, pairs[i], b);
      });
  }

  // Where in a stage the codes are that start_direct takes.
  __device__ __forceinline__ static int direct_offset(const Params &params) {
    return params.config.stage.codes + warp_index() * NBK_TILE * kTileRowBytes;
  }

  // A whole K tile of codes that are in x's format. fp8 is widened to f16, which is exact.
  __device__ __forceinline__ static void start_direct(Sums &sums, uint32_t codes, uint32_t x) {
    for (float &value : sums) value = 0;
#pragma unroll
    for (int i = 0; i < kTileRowBytes / 32; ++i) {
      uint32_t a[4];
      ldmatrix_x4(
          a, codes + byte_offset(lane_index() % NBK_TILE, i * 32 + lane_index() / NBK_TILE * 16));
      if constexpr (kKind == Kind::kFp8) {
        const auto widen = [](uint32_t word) {
          return uint2{widen_e4m3<NBK_F16>(word), widen_e4m3<NBK_F16>(word >> 16)};
        };
        const uint2 wide[] = {widen(a[0]), widen(a[1]), widen(a[2]), widen(a[3])};
        for_each_octet(sums, x, i, [&](float (&own)[4], uint2 b) NBK_INLINE_LAMBDA {
          mma_m16n8k16<NBK_F16>(own, {wide[0].x, wide[1].x, wide[0].y, wide[1].y}, widen(b.x));
          mma_m16n8k16<NBK_F16>(own, {wide[2].x, wide[3].x, wide[2].y, wide[3].y}, widen(b.y));
        });
      } else {
        for_each_octet(sums, x, i, [&](float (&own)[4], uint2 b) NBK_INLINE_LAMBDA {
          mma_m16n8k16<kX>(own, a, b);
        });
      }
    }
  }

 private:
  // Calls use(the sums of eight tokens, their fragment of the 32 bytes of x at `chunk`).
  template <class Use>
  __device__ __forceinline__ static void for_each_octet(Sums &sums, uint32_t x, int chunk,
                                                        Use use) {
    const int lane = lane_index();
    x += chunk / 4 * kTokens * kTileRowBytes +
         byte_offset(lane % 8 + lane / 16 * 8, chunk % 4 * 32 + lane / 8 % 2 * 16);
#pragma unroll
    for (int octet = 0; octet < kTokens / 8; octet += 2) {
      uint32_t b[4];
      ldmatrix_x4(b, x + octet * 8 * kTileRowBytes);
#pragma unroll
      for (size_t i = 0; i < 2; ++i)
        use(reinterpret_cast<float (&)[4]>(sums[(octet + i) * 4]), {b[2 * i], b[2 * i + 1]});
    }
  }
};

}  // namespace nbk::matmul::tiled

#endif  // CPP_KERNELS_MATMUL_TILED_MMA_SYNC_CUH
