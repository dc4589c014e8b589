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

  __device__ __forceinline__ uint2 chunk_of_x(int octet, int chunk) const {
    return shared<uint2>(x[octet] + chunk * NBK_TILE * 2);
  }
};

__device__ __forceinline__ void add_scaled(float (&acc)[4], float2 scales,
                                           const float (&unscaled)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) acc[i] = fmaf(i < 2 ? scales.x : scales.y, unscaled[i], acc[i]);
}

// Packed tiles with one scale for a row.
template <bool kIsSlim = false, class Codes, class Reader, int kTiles, int kOctets>
__device__ __forceinline__ std::enable_if_t<!Reader::kIsFine> multiply(
    const nbk_weight_layout &, const Codes &codec, const Reader &reader,
    const Operands<kTiles, kOctets> &at, Accumulators<kTiles, kOctets> &acc) {
  RowQuantParams quant[kTiles];
#pragma unroll
  for (int i = 0; i < kTiles; ++i) quant[i] = reader.read(at.packed_tiles[i]);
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
      for (int i = 0; i < kTiles; ++i)
        mma_m16n8k16<Codes::kOperand>(unscaled.of[i][octet], pairs[i], x);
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
template <nbk_dtype kX, int kTogether, int kTiles, int kOctets, class Reader>
__device__ __forceinline__ void add_offset_correction(float unit, const Reader &reader,
                                                      const Operands<kTiles, kOctets> &at,
                                                      Accumulators<kTiles, kOctets> &acc) {
  const uint32_t one = pair_of<kX>(unit);
  const uint32_t ones[4] = {one, one, one, one};
#pragma unroll 1
  for (int first = 0; first < Reader::kGroups; first += kTogether) {
    float2 corrections[kTiles][kTogether];
#pragma unroll
    for (int i = 0; i < kTiles; ++i)
      reader.read_corrections(at.packed_tiles[i], first, corrections[i]);
#pragma unroll
    for (int n = 0; n < kTogether * kOctets; ++n) {
      const int next = n / kOctets;
      float totals[4] = {};
#pragma unroll
      for (int chunk = 0; chunk < Reader::kChunks; ++chunk)
        mma_m16n8k16<kX>(totals, ones,
                         at.chunk_of_x(n % kOctets, (first + next) * Reader::kChunks + chunk));
#pragma unroll
      for (int i = 0; i < kTiles; ++i)
        add_scaled(acc.of[i][n % kOctets], corrections[i][next], totals);
    }
  }
}

// Any packed tiles.
template <bool kIsSlim = false, nbk_dtype kX, nbk_codec kCodec, int kTiles, int kOctets,
          bool kHasZeros, int kChunks>
__device__ __forceinline__ void multiply(const nbk_weight_layout &layout,
                                         const Codec<kX, kCodec> &codec,
                                         const GroupQuantParams<kX, kHasZeros, kChunks> &reader,
                                         const Operands<kTiles, kOctets> &at,
                                         Accumulators<kTiles, kOctets> &acc) {
  // A warp with registers to spare takes more groups at once, so that their latencies overlap.
  // The others take one read of codes, which saves registers and keeps the library small.
  constexpr bool kHasRegisters = kOctets == 1 && !kIsSlim;
  constexpr int kTogether = kHasRegisters ? 4 : Codec<kX, kCodec>::kChunksInWords / kChunks;
#pragma unroll 1
  for (int first = 0; first < reader.kGroups; first += kTogether) {
    float2 scales[kTiles][kTogether];
#pragma unroll
    for (int i = 0; i < kTiles; ++i) reader.read_scales(at.packed_tiles[i], first, scales[i]);
    uint32_t words[kTiles][4];
#pragma unroll
    for (int next = 0; next < kTogether; ++next) {
      uint32_t pairs[kTiles][kChunks][4];
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        uint32_t zeros[2];
        reader.read_zeros(at.packed_tiles[i], first + next, zeros);
#pragma unroll
        for (int chunk = 0; chunk < kChunks; ++chunk)
          codec.widen(at.codes[i], first * kChunks, next * kChunks + chunk, zeros, words[i],
                      pairs[i][chunk]);
      }
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        float unscaled[kTiles][4] = {};
#pragma unroll
        for (int chunk = 0; chunk < kChunks; ++chunk) {
          const uint2 x = at.chunk_of_x(octet, (first + next) * kChunks + chunk);
#pragma unroll
          for (int i = 0; i < kTiles; ++i) mma_m16n8k16<kX>(unscaled[i], pairs[i][chunk], x);
        }
#pragma unroll
        for (int i = 0; i < kTiles; ++i) add_scaled(acc.of[i][octet], scales[i][next], unscaled[i]);
      }
    }
  }
  if (nbk_needs_offset_correction(&layout))
    add_offset_correction<kX, kHasRegisters ? 4 : 1>(codec.kUnit, reader, at, acc);
}

}  // namespace nbk::matmul::decode

#endif  // CPP_KERNELS_MATMUL_DECODE_MULTIPLY_CUH
