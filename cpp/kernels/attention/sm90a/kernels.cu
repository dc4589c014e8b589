// The tiled kernels on wgmma. See MmaSyncTile for what each member does.
#include "cpp/kernels/attention/sm90a/roles.cuh"
#include "cpp/kernels/attention/sm90a/variant.cuh"
#include "cpp/kernels/attention/tiled/kernel.cuh"

namespace nbk::attention::sm90a {
namespace {

template <class HeadShape>
struct WgmmaTile : Roles {
  using Shape = HeadShape;
  static constexpr int kWarps = 8;
  static constexpr int kGroupWarps = 4;
  static constexpr int kParts = Shape::kValue > 256 ? 2 : 1;
  static constexpr bool kHasScorers = false;
  static constexpr tiled::Home kTotals =
      Shape::kKey <= 128 ? tiled::Home::kShared : tiled::Home::kLocal;
  static constexpr bool kOverlaps = kParts == 1;
  static constexpr int kTile = Shape::kTile;
  static constexpr int kColumns = Shape::kValue / kParts;

  __device__ __forceinline__ static void multiply_keys(const tiled::Params &params,
                                                       float (&scores)[kTile / 2], int first_row,
                                                       uint32_t keys) {
    const uint32_t queries = queries_at(first_row);
    if (!params.kv[0].is_bf16) {
      start_keys<NBK_F16>(scores, queries, keys);
      return wait_for<0>(scores);
    }
    start_keys<NBK_BF16>(scores, queries, keys);
    wait_for<0>(scores);
    if (params.query_terms == 1) return;
    start_keys<NBK_BF16>(scores, queries + Queries::kBytes, keys, true);
    wait_for<0>(scores);
  }

  template <nbk_dtype kHalf>
  __device__ __forceinline__ static void multiply_values(float (&sums)[kColumns / 2],
                                                         const uint32_t (&weights)[kTile / 16][4],
                                                         uint32_t values) {
    start_values<kHalf>(sums, weights, values);
    wait_for<0>(sums);
  }

  __device__ __forceinline__ static uint32_t queries_at(int first_row) {
    return uniform(static_cast<int>(shared_memory()) + (first_row & -64) * kLine);
  }

  template <nbk_dtype kHalf>
  __device__ __forceinline__ static void start_keys(float (&scores)[kTile / 2], uint32_t queries,
                                                    uint32_t keys, bool accumulates = false) {
    const uint64_t a = wgmma_descriptor(queries);
    const uint64_t b = wgmma_descriptor(keys);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < Shape::kKey / 16; ++step) {
      wgmma<kHalf>(scores, a + (step / 4 * Queries::kPanelBytes + step % 4 * 32) / 16,
                   b + (step / 4 * kTile * kLine + step % 4 * 32) / 16, accumulates || step > 0);
    }
    wgmma_commit();
  }

  template <nbk_dtype kHalf>
  __device__ __forceinline__ static void start_values(float (&sums)[kColumns / 2],
                                                      const uint32_t (&weights)[kTile / 16][4],
                                                      uint32_t values, bool accumulates = true) {
    constexpr int kWidth = kColumns < 128 ? kColumns : 128;  // Of one instruction.
    const uint64_t b = wgmma_descriptor(values, kTile * kLine);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kTile / 16; ++step) {
#pragma unroll
      for (int first = 0; first < kColumns; first += kWidth) {
        wgmma<kHalf, 1>(reinterpret_cast<float (&)[kWidth / 2]>(sums[first / 2]), weights[step],
                        b + (first / 64 * kTile + step * 16) * kLine / 16, accumulates || step > 0);
      }
    }
    wgmma_commit();
  }

  template <int kPending, int kCount>
  __device__ __forceinline__ static void wait_for(float (&acc)[kCount]) {
    wgmma_wait_for<kPending>(acc);
  }

 private:
  using Queries = Swizzled<kWarps / kParts * tiled::kWarpRows, 2 * Shape::kKey>;
};

}  // namespace

constexpr Variant<Params> kVariant = tiled::variant_of<tiled::find<WgmmaTile>>(90);

}  // namespace nbk::attention::sm90a
