// K-quants: blocks of 256 integers, in groups whose scales and offsets are small multiples of the
// block's f16 units.
#include "cpp/io/gguf_blocks.h"

// Each of the first 16 bytes has a group's multiples: the scale's below, the offset's above.
static void unpack_q2_k(nbk_gguf_parts out, const uint8_t *block) {
  const float unit[] = {nbk_half_at(block + 80), nbk_half_at(block + 82)};
  for (int group = 0; group < 16; ++group) {
    ((float *)out.scales)[group] = unit[0] * (float)(block[group] & 15);
    ((float *)out.offsets)[group] = -(unit[1] * (float)(block[group] >> 4));
  }
  nbk_gather_codes(out.codes, 2, (nbk_number_layout){.low = {16, 2, 32}}, block, 256);
}

static void unpack_q3_k(nbk_gguf_parts out, const uint8_t *block) {
  const nbk_number_layout codes = {.low = {32, 2, 32}, .high = {0, 1, 32}, .bias = 4};
  const nbk_number_layout multiples = {.low = {96, 4, 8}, .high = {104, 2, 4}, .bias = 32};
  const float unit = nbk_half_at(block + 108);
  for (unsigned group = 0; group < 16; ++group)
    ((float *)out.scales)[group] = unit * (float)nbk_number_at(multiples, block, group);
  nbk_gather_codes(out.codes, 4, codes, block, 256);
}

// Q4_K and Q5_K start with the two units, then a 6-bit multiple of each for their eight groups. The
// last four groups keep their top two bits in the bytes of the first four.
static void unpack_six_bit_factors(nbk_gguf_parts out, const uint8_t *block) {
  const float unit[] = {nbk_half_at(block), nbk_half_at(block + 2)};
  const uint8_t *packed = block + 4;
  for (int group = 0; group < 8; ++group) {
    int times[2];
    for (int which = 0; which < 2; ++which) {
      const uint8_t shared = packed[4 * which + group % 4];
      const int low = packed[4 + group] >> 4 * which & 15;
      times[which] = group < 4 ? shared & 63 : low | shared >> 6 << 4;
    }
    ((float *)out.scales)[group] = unit[0] * (float)times[0];
    ((float *)out.offsets)[group] = -(unit[1] * (float)times[1]);
  }
}

static void unpack_q4_k(nbk_gguf_parts out, const uint8_t *block) {
  unpack_six_bit_factors(out, block);
  nbk_gather_codes(out.codes, 4, (nbk_number_layout){.low = {16, 4, 32}}, block, 256);
}

static void unpack_q5_k(nbk_gguf_parts out, const uint8_t *block) {
  const nbk_number_layout codes = {.low = {48, 4, 32}, .high = {16, 1, 32}};
  unpack_six_bit_factors(out, block);
  nbk_gather_codes(out.codes, 8, codes, block, 256);
}

static void unpack_q6_k(nbk_gguf_parts out, const uint8_t *block) {
  const nbk_number_layout codes = {.low = {0, 4, 64}, .high = {128, 2, 32}, .bias = 32};
  const float unit = nbk_half_at(block + 208);
  for (int group = 0; group < 16; ++group)
    ((float *)out.scales)[group] = unit * (float)(int8_t)block[192 + group];
  nbk_gather_codes(out.codes, 8, codes, block, 256);
}

const nbk_gguf_decoder nbk_gguf_q2_k = {unpack_q2_k, NBK_U2, 16, .scales = NBK_F32,
                                        .offsets = NBK_F32};
const nbk_gguf_decoder nbk_gguf_q3_k = {unpack_q3_k, NBK_I4, 16, .scales = NBK_F32};
const nbk_gguf_decoder nbk_gguf_q4_k = {unpack_q4_k, NBK_U4, 32, .scales = NBK_F32,
                                        .offsets = NBK_F32};
const nbk_gguf_decoder nbk_gguf_q5_k = {unpack_q5_k, NBK_U8, 32, .scales = NBK_F32,
                                        .offsets = NBK_F32};
const nbk_gguf_decoder nbk_gguf_q6_k = {unpack_q6_k, NBK_I8, 16, .scales = NBK_F32};
