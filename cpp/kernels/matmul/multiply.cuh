// One step of a warp: a record for each of its tiles, times those columns of x. Scales multiply
// f32 sums, never weights, so no weight is rounded.
#ifndef CPP_KERNELS_MATMUL_MULTIPLY_CUH
#define CPP_KERNELS_MATMUL_MULTIPLY_CUH

#include "cpp/kernels/matmul/codecs.cuh"
#include "cpp/kernels/matmul/factors.cuh"

namespace nbk {

// The tokens of one tensor-core instruction.
constexpr int kOctet = 8;

template <int kTiles, int kOctets>
struct Sums {
  float of[kTiles][kOctets][4] = {};
};

// Addresses in shared memory.
template <int kTiles, int kOctets>
struct Operands {
  uint32_t codes[kTiles];
  uint32_t records[kTiles];  // For the factors.
  uint32_t x[kOctets];       // The lane's four columns of the first chunk.
  uint32_t scratch;

  __device__ __forceinline__ uint2 chunk_of_x(int octet, int chunk) const {
    return shared<uint2>(x[octet] + chunk * NBK_TILE * 2);
  }
};

__device__ __forceinline__ void add_scaled(float (&sums)[4], float2 scales,
                                           const float (&terms)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] = fmaf(i < 2 ? scales.x : scales.y, terms[i], sums[i]);
}

// Records with one span.
template <nbk_dtype kX, nbk_codec kCodec, int kTiles, int kOctets, bool kHasZeros>
__device__ __forceinline__ void multiply(const nbk_tiling &, const Codec<kX, kCodec> &codec,
                                         const CoarseFactors<kX, kHasZeros> &reader,
                                         const Operands<kTiles, kOctets> &at,
                                         Sums<kTiles, kOctets> &sums) {
  RowFactors factors[kTiles];
#pragma unroll
  for (int i = 0; i < kTiles; ++i)
    factors[i] = kCodec == NBK_CODEC_PLAIN ? RowFactors{{1, 1}} : reader.read(at.records[i]);
  Sums<kTiles, kOctets> step;
  uint32_t words[kTiles][4];
#pragma unroll
  for (int chunk = 0; chunk < codec.kChunks; ++chunk) {
    uint32_t pairs[kTiles][4];
#pragma unroll
    for (int i = 0; i < kTiles; ++i)
      codec.widen(at.codes[i], 0, chunk, factors[i].zeros, words[i], pairs[i]);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const uint2 x = at.chunk_of_x(octet, chunk);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) multiply_tile<kX>(step.of[i][octet], pairs[i], x);
    }
  }
#pragma unroll
  for (int i = 0; i < kTiles; ++i) {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      add_scaled(sums.of[i][octet], factors[i].scales, step.of[i][octet]);
  }
}

// A tile of ones sums x on the tensor cores, straight into the layout of the sums.
template <nbk_dtype kX, int kTiles, int kOctets, bool kHasZeros>
__device__ __forceinline__ void add_terms(const nbk_tiling &tiling, float unit,
                                          const FineFactors<kX, kHasZeros> &reader,
                                          const Operands<kTiles, kOctets> &at,
                                          Sums<kTiles, kOctets> &sums) {
  __syncwarp();
  reader.widen_terms(tiling, at.records, at.scratch);
  __syncwarp();
  const uint32_t one = pair_of<kX>(unit);
  const uint32_t ones[4] = {one, one, one, one};
  [[maybe_unused]] constexpr int kTogether = kOctets == 1 ? NBK_STEP / NBK_TILE : 1;
#pragma unroll kTogether
  for (int chunk = 0; chunk < NBK_STEP / NBK_TILE; ++chunk) {
    float2 terms[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i)
      terms[i] = reader.read_pair(at.scratch + i * nbk_scratch_bytes(kHasZeros), chunk);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      float totals[4] = {};
      multiply_tile<kX>(totals, ones, at.chunk_of_x(octet, chunk));
#pragma unroll
      for (int i = 0; i < kTiles; ++i) add_scaled(sums.of[i][octet], terms[i], totals);
    }
  }
}

// Any records.
template <nbk_dtype kX, nbk_codec kCodec, int kTiles, int kOctets, bool kHasZeros>
__device__ __forceinline__ void multiply(const nbk_tiling &tiling, const Codec<kX, kCodec> &codec,
                                         const FineFactors<kX, kHasZeros> &reader,
                                         const Operands<kTiles, kOctets> &at,
                                         Sums<kTiles, kOctets> &sums) {
  constexpr int kScratch = nbk_scratch_bytes(kHasZeros);
  reader.widen(at.records, at.scratch);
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
      RowFactors factors[kTiles];
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        factors[i] = reader.read(at.scratch + i * kScratch, first + next);
        codec.widen(at.codes[i], first, next, factors[i].zeros, words[i], pairs[i]);
      }
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const uint2 x = at.chunk_of_x(octet, first + next);
#pragma unroll
        for (int i = 0; i < kTiles; ++i) {
          float products[4] = {};
          multiply_tile<kX>(products, pairs[i], x);
          add_scaled(sums.of[i][octet], factors[i].scales, products);
        }
      }
    }
  }
  if (reader.has_terms()) add_terms(tiling, codec.kUnit, reader, at, sums);
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_MULTIPLY_CUH
