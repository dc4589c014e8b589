// The tiled kernels on mma.sync.
#include "cpp/kernels/attention/tiled/kernel.cuh"
#include "cpp/kernels/attention/tiled/variant.cuh"

namespace nbk::attention::tiled {
namespace {

template <class HeadShape>
struct MmaSyncTile {
  using Shape = HeadShape;
  static constexpr int kWarps = 4;                            // Of consumers.
  static constexpr int kGroupWarps = 1;                       // That one instruction takes.
  static constexpr int kParts = Shape::kValue > 256 ? 4 : 1;  // Of a row's columns.
  // Whether four more warps work out the weights. Otherwise each part's warps do so for themselves.
  static constexpr bool kHasScorers = false;
  static constexpr Home kTotals = Home::kLocal;
  static constexpr bool kHasTma = false;
  static constexpr bool kOverlaps = false;  // Whether it has the functions that PlainRun needs.
  static constexpr int kTile = Shape::kTile;
  static constexpr int kColumns = Shape::kValue / kParts;

  __device__ __forceinline__ static void become_producer() {}
  __device__ __forceinline__ static void become_consumer() {}
  // Between a write to shared memory and the tensor cores' read of it.
  __device__ __forceinline__ static void fence() {}

  __device__ __forceinline__ static void multiply_keys(const Params &params,
                                                       float (&scores)[kTile / 2], int first_row,
                                                       uint32_t keys) {
#pragma unroll
    for (float &score : scores) score = 0;
    if (params.kv[0].is_bf16) {
      add_keys<NBK_BF16>(scores, first_row, keys, params.query_terms);
    } else {
      add_keys<NBK_F16>(scores, first_row, keys, 1);
    }
  }

  template <nbk_dtype kHalf>
  __device__ __forceinline__ static void multiply_values(float (&sums)[kColumns / 2],
                                                         const uint32_t (&weights)[kTile / 16][4],
                                                         uint32_t values) {
    ValueTile<kTile, kColumns, kHalf>::multiply(sums, weights, values);
  }

 private:
  template <nbk_dtype kHalf>
  __device__ __forceinline__ static void add_keys(float (&scores)[kTile / 2], int first_row,
                                                  uint32_t keys, int terms) {
    using Queries = Swizzled<kWarps / kParts * kWarpRows, 2 * Shape::kKey>;
    using Keys = Swizzled<kTile, 2 * Shape::kKey>;
    constexpr int kPieces = Shape::kKey / kOctet;
    const int lane = lane_index();
#pragma unroll 2
    for (int piece = 0; piece < terms * kPieces; piece += 2) {
      uint32_t a[4];
      ldmatrix_x4(a, shared_memory() + Queries::at(first_row + lane % 16, piece + lane / 16));
      const int of_keys = (piece < kPieces ? piece : piece - kPieces) + lane / 8 % 2;
#pragma unroll
      for (int first = 0; first < kTile; first += 16) {
        uint32_t b[4];
        ldmatrix_x4(b, keys + Keys::at(lane / 16 * 8 + lane % 8, of_keys) + first * kLine);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          mma_m16n8k16<kHalf>(reinterpret_cast<float (&)[4]>(scores[size_t{4} * i + first / 2]), a,
                              {b[size_t{2} * i], b[2 * i + 1]});
        }
      }
    }
  }
};

}  // namespace

constexpr Variant<attention::Params> kVariant = variant_of<find<MmaSyncTile>>();

}  // namespace nbk::attention::tiled
