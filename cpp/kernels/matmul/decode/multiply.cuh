// One K tile of a warp: a packed tile for each of its row tiles, times those columns of x. Scales
// multiply f32 sums, never weights, so no weight is rounded.
#ifndef CPP_KERNELS_MATMUL_DECODE_MULTIPLY_CUH
#define CPP_KERNELS_MATMUL_DECODE_MULTIPLY_CUH

#include "cpp/kernels/matmul/codecs.cuh"
#include "cpp/kernels/matmul/quant_params.cuh"

namespace nbk::matmul::decode {

// The tokens of one tensor-core instruction.
constexpr int kOctet = 8;

template <int kTiles, int kOctets>
struct Accumulators {
  float of[kTiles][kOctets][4] = {};
};

// Addresses in shared memory.
template <int kTiles, int kOctets>
struct Operands {
  uint32_t codes[kTiles];
  uint32_t packed_tiles[kTiles];  // For the quant params.
  uint32_t x[kOctets];            // The lane's four columns of the first chunk.
  uint32_t scratch;

  __device__ __forceinline__ uint2 chunk_of_x(int octet, int chunk) const {
    return shared<uint2>(x[octet] + chunk * NBK_TILE * 2);
  }
};

__device__ __forceinline__ void add_scaled(float (&acc)[4], float2 scales,
                                           const float (&unscaled)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) acc[i] = fmaf(i < 2 ? scales.x : scales.y, unscaled[i], acc[i]);
}

// Packed tiles with one span.
template <nbk_dtype kX, nbk_codec kCodec, int kTiles, int kOctets, bool kHasZeros>
__device__ __forceinline__ void multiply(const nbk_weight_layout &, const Codec<kX, kCodec> &codec,
                                         const TileQuantParams<kX, kHasZeros> &reader,
                                         const Operands<kTiles, kOctets> &at,
                                         Accumulators<kTiles, kOctets> &acc) {
  RowQuantParams quant[kTiles];
#pragma unroll
  for (int i = 0; i < kTiles; ++i)
    quant[i] = kCodec == NBK_CODEC_PLAIN ? RowQuantParams{{1, 1}} : reader.read(at.packed_tiles[i]);
  Accumulators<kTiles, kOctets> unscaled;
  uint32_t words[kTiles][4];
#pragma unroll
  for (int chunk = 0; chunk < codec.kChunks; ++chunk) {
    uint32_t pairs[kTiles][4];
#pragma unroll
    for (int i = 0; i < kTiles; ++i)
      codec.widen(at.codes[i], 0, chunk, quant[i].zeros, words[i], pairs[i]);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const uint2 x = at.chunk_of_x(octet, chunk);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) mma_m16n8k16<kX>(unscaled.of[i][octet], pairs[i], x);
    }
  }
#pragma unroll
  for (int i = 0; i < kTiles; ++i) {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      add_scaled(acc.of[i][octet], quant[i].scales, unscaled.of[i][octet]);
  }
}

// A tile of ones sums x on the tensor cores, straight into the layout of the accumulators.
template <nbk_dtype kX, int kTiles, int kOctets, bool kHasZeros>
__device__ __forceinline__ void add_offset_correction(const nbk_weight_layout &layout, float unit,
                                                      const GroupQuantParams<kX, kHasZeros> &reader,
                                                      const Operands<kTiles, kOctets> &at,
                                                      Accumulators<kTiles, kOctets> &acc) {
  __syncwarp();
  reader.widen_corrections(layout, at.packed_tiles, at.scratch);
  __syncwarp();
  const uint32_t one = pair_of<kX>(unit);
  const uint32_t ones[4] = {one, one, one, one};
  [[maybe_unused]] constexpr int kTogether = kOctets == 1 ? NBK_TILE_K / NBK_TILE : 1;
#pragma unroll kTogether
  for (int chunk = 0; chunk < NBK_TILE_K / NBK_TILE; ++chunk) {
    float2 corrections[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i)
      corrections[i] = reader.read_pair(at.scratch + i * nbk_scratch_bytes(kHasZeros), chunk);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      float totals[4] = {};
      mma_m16n8k16<kX>(totals, ones, at.chunk_of_x(octet, chunk));
#pragma unroll
      for (int i = 0; i < kTiles; ++i) add_scaled(acc.of[i][octet], corrections[i], totals);
    }
  }
}

// Any packed tiles.
template <nbk_dtype kX, nbk_codec kCodec, int kTiles, int kOctets, bool kHasZeros>
__device__ __forceinline__ void multiply(const nbk_weight_layout &layout,
                                         const Codec<kX, kCodec> &codec,
                                         const GroupQuantParams<kX, kHasZeros> &reader,
                                         const Operands<kTiles, kOctets> &at,
                                         Accumulators<kTiles, kOctets> &acc) {
  constexpr int kScratch = nbk_scratch_bytes(kHasZeros);
  reader.widen(at.packed_tiles, at.scratch);
  __syncwarp();
  // Many tokens give enough to overlap within one read of codes, which keeps the library small.
  constexpr int kTogether =
      kOctets > 2 ? Codec<kX, kCodec>::kChunksInWords : Codec<kX, kCodec>::kChunks;
#pragma unroll 1
  for (int first = 0; first < codec.kChunks; first += kTogether) {
    uint32_t words[kTiles][4];
#pragma unroll
    for (int next = 0; next < kTogether; ++next) {
      uint32_t pairs[kTiles][4];
      RowQuantParams quant[kTiles];
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        quant[i] = reader.read(at.scratch + i * kScratch, first + next);
        codec.widen(at.codes[i], first, next, quant[i].zeros, words[i], pairs[i]);
      }
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const uint2 x = at.chunk_of_x(octet, first + next);
#pragma unroll
        for (int i = 0; i < kTiles; ++i) {
          float products[4] = {};
          mma_m16n8k16<kX>(products, pairs[i], x);
          add_scaled(acc.of[i][octet], quant[i].scales, products);
        }
      }
    }
  }
  if (reader.needs_correction()) add_offset_correction(layout, codec.kUnit, reader, at, acc);
}

}  // namespace nbk::matmul::decode

#endif  // CPP_KERNELS_MATMUL_DECODE_MULTIPLY_CUH
