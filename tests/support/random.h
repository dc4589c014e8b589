// Seeded random numbers (SplitMix64).
#ifndef TESTS_SUPPORT_RANDOM_H
#define TESTS_SUPPORT_RANDOM_H

#include <nibkern/types/config.h>

NBK_INLINE uint64_t random_bits(uint64_t *state) {
  uint64_t mixed = *state += 0x9E3779B97F4A7C15;
  mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
  return mixed ^ mixed >> 31;
}

// From `low` to `high`, both included.
NBK_INLINE int32_t random_int(uint64_t *state, int32_t low, int32_t high) {
  return low + (int32_t)(random_bits(state) % (uint64_t)(high - low + 1));
}

#endif  // TESTS_SUPPORT_RANDOM_H
