// Reads logits a packet at a time, and compares ranks within a warp.
#ifndef CPP_KERNELS_SAMPLING_LOGITS_CUH
#define CPP_KERNELS_SAMPLING_LOGITS_CUH

#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/sampling/logits.h"

namespace nbk {

constexpr int kLogits = 8;  // That a thread reads at once.

// From a token that is a multiple of kLogits. Those past the vocabulary are -infinity.
__device__ __forceinline__ Floats<kLogits> read_logits(const nbk_logits &logits, int64_t row,
                                                       int token) {
  const nbk_rows &rows = logits.values;
  const uint8_t *address = nbk_address_in(&rows, row, token);
  const int count = logits.vocabulary - token;
  if (__builtin_expect(rows.has_packets && count >= kLogits, 1))
    return read_packet<kLogits>(address, rows.dtype);
  auto values = read_apart<kLogits>(address, rows.column_bytes, rows.dtype, count);
#pragma unroll
  for (int i = 0; i < kLogits; ++i) values.of[i] = i < count ? values.of[i] : -INFINITY;
  return values;
}

__device__ __forceinline__ float read_logit(const nbk_logits &logits, int64_t row, int token) {
  return read_float(nbk_address_in(&logits.values, row, token), logits.values.dtype);
}

__device__ __forceinline__ uint64_t better(uint64_t a, uint64_t b) { return a > b ? a : b; }

// Not __reduce_max_sync on each half: CUDA 12.1's ptxas puts the high half in the wrong register.
__device__ __forceinline__ uint64_t warp_best(uint64_t rank) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    rank = better(rank, __shfl_xor_sync(~0U, rank, distance));
  return rank;
}

}  // namespace nbk

#endif  // CPP_KERNELS_SAMPLING_LOGITS_CUH
