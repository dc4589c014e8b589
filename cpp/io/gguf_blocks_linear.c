// Blocks of integers with one f16 scale: the legacy types, the ternary ones and signs.
#include "cpp/io/gguf_blocks.h"

// The scale, then an f16 offset if the codes have no bias, then 32 codes.
NBK_INLINE void unpack_legacy(nbk_gguf_parts out, const uint8_t *block, nbk_number_layout codes) {
  memcpy(out.scales, block, 2);
  if (codes.bias == 0) memcpy(out.offsets, block + 2, 2);
  nbk_gather_codes(out.codes, codes.high.bits ? 8 : 4, codes, block, 32);
}

static void unpack_q4_0(nbk_gguf_parts out, const uint8_t *block) {
  unpack_legacy(out, block, (nbk_number_layout){.low = {2, 4, 16}, .bias = 8});
}

static void unpack_q4_1(nbk_gguf_parts out, const uint8_t *block) {
  unpack_legacy(out, block, (nbk_number_layout){.low = {4, 4, 16}});
}

static void unpack_q5_0(nbk_gguf_parts out, const uint8_t *block) {
  unpack_legacy(out, block, (nbk_number_layout){.low = {6, 4, 16}, .high = {2, 1, 1}, .bias = 16});
}

static void unpack_q5_1(nbk_gguf_parts out, const uint8_t *block) {
  unpack_legacy(out, block, (nbk_number_layout){.low = {8, 4, 16}, .high = {4, 1, 1}});
}

static void unpack_q8_0(nbk_gguf_parts out, const uint8_t *block) {
  memcpy(out.scales, block, 2);
  memcpy(out.codes, block + 2, 32);
}

static void unpack_q1_0(nbk_gguf_parts out, const uint8_t *block) {
  memcpy(out.scales, block, 2);
  memcpy(out.codes, block + 2, 16);
}

// A byte is a fraction of 256, whose leading digits in base 3 are codes: the first digits of a run
// of bytes, then its second ones, and so on. Returns where the next run's digits go.
NBK_INLINE uint8_t *read_trits(uint8_t *restrict out, const uint8_t *restrict run, int bytes,
                               int digits) {
  for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3, out += bytes) {
    for (int i = 0; i < bytes; ++i) out[i] = (uint8_t)((uint8_t)(run[i] * power) * 3 >> 8);
  }
  return out;
}

static void unpack_tq1_0(nbk_gguf_parts out, const uint8_t *block) {
  uint8_t trits[256];
  uint8_t *next = read_trits(trits, block, 32, 5);
  next = read_trits(next, block + 32, 16, 5);
  read_trits(next, block + 48, 4, 4);
  nbk_gather_codes(out.codes, 4, (nbk_number_layout){.low = {0, 2, 256}, .bias = 1}, trits, 256);
  memcpy(out.scales, block + 52, 2);
}

static void unpack_tq2_0(nbk_gguf_parts out, const uint8_t *block) {
  nbk_gather_codes(out.codes, 4, (nbk_number_layout){.low = {0, 2, 32}, .bias = 1}, block, 256);
  memcpy(out.scales, block + 64, 2);
}

const nbk_gguf_decoder nbk_gguf_q1_0 = {unpack_q1_0, NBK_U1, 128, .scales = NBK_F16};
const nbk_gguf_decoder nbk_gguf_q4_0 = {unpack_q4_0, NBK_I4, 32, .scales = NBK_F16};
const nbk_gguf_decoder nbk_gguf_q4_1 = {unpack_q4_1, NBK_U4, 32, .scales = NBK_F16,
                                        .offsets = NBK_F16};
const nbk_gguf_decoder nbk_gguf_q5_0 = {unpack_q5_0, NBK_I8, 32, .scales = NBK_F16};
const nbk_gguf_decoder nbk_gguf_q5_1 = {unpack_q5_1, NBK_U8, 32, .scales = NBK_F16,
                                        .offsets = NBK_F16};
const nbk_gguf_decoder nbk_gguf_q8_0 = {unpack_q8_0, NBK_I8, 32, .scales = NBK_F16};
// i2 lacks TQ2_0's level of 2, and a GPU widens it to 4 bits anyway.
const nbk_gguf_decoder nbk_gguf_tq1_0 = {unpack_tq1_0, NBK_I4, 256, .scales = NBK_F16};
const nbk_gguf_decoder nbk_gguf_tq2_0 = {unpack_tq2_0, NBK_I4, 256, .scales = NBK_F16};
