// Philox4x32-10, by position: from cuRAND on a GPU, and from its definition on the host, which
// needs no toolkit.
#ifndef CPP_KERNELS_COMMON_MATH_PHILOX_H
#define CPP_KERNELS_COMMON_MATH_PHILOX_H

#include <nibkern/types/config.h>

#ifdef __CUDACC__
#include <curand_philox4x32_x.h>
#endif

// A counter or its output, low bits first.
typedef struct nbk_philox_block {
  uint32_t words[4];
} nbk_philox_block;

NBK_INLINE nbk_philox_block nbk_philox(nbk_philox_block counter, uint64_t seed) {
  uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
  const uint32_t *c = counter.words;
#ifdef __CUDA_ARCH__
  const uint4 output = curand_Philox4x32_10({c[0], c[1], c[2], c[3]}, {key[0], key[1]});
  return {{output.x, output.y, output.z, output.w}};
#else
  for (int round = 0; round < 10; ++round) {
    const uint64_t a = UINT64_C(0xD2511F53) * c[0];
    const uint64_t b = UINT64_C(0xCD9E8D57) * c[2];
    const nbk_philox_block next = {{(uint32_t)(b >> 32) ^ c[1] ^ key[0], (uint32_t)b,
                                    (uint32_t)(a >> 32) ^ c[3] ^ key[1], (uint32_t)a}};
    counter = next;
    key[0] += 0x9E3779B9;
    key[1] += 0xBB67AE85;
  }
  return counter;
#endif
}

// Unlike curand_init and curand, this keeps no state and computes no block ahead.
NBK_INLINE nbk_philox_block nbk_stream_block(uint64_t seed, uint64_t number) {
  const nbk_philox_block counter = {{(uint32_t)number, (uint32_t)(number >> 32), 0, 0}};
  return nbk_philox(counter, seed);
}

#endif  // CPP_KERNELS_COMMON_MATH_PHILOX_H
