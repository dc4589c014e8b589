#include "cpp/kernels/common/weight/seal.h"

#include <string.h>

enum { SEAL = NBK_HANDLE_WORDS - 1 };

static const uint64_t multiplier = 0x9E3779B97F4A7C15;

// Each step is one-to-one.
uint64_t nbk_checksum(uint64_t seed, const uint64_t *words, int count) {
  uint64_t sum = seed;
  for (int i = 0; i < count; ++i) sum = ((sum << 31 | sum >> 33) ^ words[i]) * multiplier;
  return sum;
}

// Starting from an address in the library keeps out most handles that another process wrote down,
// and `at` those of other types.
static uint64_t checksum(const uint64_t *words, size_t at) {
  return nbk_checksum((uintptr_t)&multiplier + at, words, SEAL);
}

void nbk_seal(void *handle, size_t at, const void *desc, size_t desc_bytes) {
  uint64_t *words = handle;
  memcpy((uint8_t *)handle + at, desc, desc_bytes);
  words[SEAL] = checksum(words, at);
}

bool nbk_unseal(const void *handle, size_t at, void *desc, size_t desc_bytes) {
  const uint64_t *words = handle;
  if (words[SEAL] != checksum(words, at)) return false;
  memcpy(desc, (const uint8_t *)handle + at, desc_bytes);
  return true;
}
