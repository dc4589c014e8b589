#include "cpp/io/gguf_types.h"

#include <nibkern/types/scalar.h>
#include <stddef.h>
#include <string.h>

static float half_at(const uint8_t *bytes) {
  return nbk_decode(nbk_format_of(NBK_F16), bytes[0] | (uint32_t)bytes[1] << 8);
}

static uint8_t nibble(uint8_t byte, int which) { return byte >> (4 * which) & 15; }

// Packs the low or the high nibbles of `count` bytes, two to a byte.
static void gather_nibbles(uint8_t *out, const uint8_t *in, int count, int which) {
  for (int i = 0; i < count; i += 2)
    out[i / 2] = (uint8_t)(nibble(in[i], which) | nibble(in[i + 1], which) << 4);
}

// In ggml's blocks of 32, byte j holds elements j and j + 16.
static void gather_halves(uint8_t *out, const uint8_t *in) {
  gather_nibbles(out, in, 16, 0);
  gather_nibbles(out + 8, in, 16, 1);
}

// An f16 scale, and 32 signed bytes.
static void unpack_q8_0(nbk_gguf_parts out, const uint8_t *block) {
  memcpy(out.scales, block, 2);
  memcpy(out.codes, block + 2, 32);
}

// An f16 scale, and 32 nibbles in excess 8. Flipping the top bit makes that two's complement.
static void unpack_q4_0(nbk_gguf_parts out, const uint8_t *block) {
  memcpy(out.scales, block, 2);
  gather_halves(out.codes, block + 2);
  for (int i = 0; i < 16; ++i) out.codes[i] ^= 0x88;
}

// An exponent, and 32 E2M1 nibbles. ggml departs from the MX specification twice: it has no -0, and
// exponent 255 is 2^128, not NaN. That becomes 2^127 with doubled codes; those too large to double
// overflow f32 either way.
static void unpack_mxfp4(nbk_gguf_parts out, const uint8_t *block) {
  static const uint8_t same[] = {0, 1, 2, 3, 4, 5, 6, 7, 0, 9, 10, 11, 12, 13, 14, 15};
  static const uint8_t doubled[] = {0, 2, 4, 5, 6, 7, 7, 7, 0, 10, 12, 13, 14, 15, 15, 15};
  const bool is_largest = block[0] == 255;
  const uint8_t *recoded = is_largest ? doubled : same;
  *(uint8_t *)out.scales = is_largest ? 254 : block[0];
  gather_halves(out.codes, block + 1);
  for (int i = 0; i < 16; ++i)
    out.codes[i] = (uint8_t)(recoded[out.codes[i] & 15] | recoded[out.codes[i] >> 4] << 4);
}

// Q4_K and Q5_K start with two f16 factors, then a 6-bit multiple of each for their eight groups.
// The last four groups keep their top two bits in the bytes of the first four. Both products are
// exact in f32.
static void unpack_k_factors(nbk_gguf_parts out, const uint8_t *block) {
  const float unit[] = {half_at(block), half_at(block + 2)};
  const uint8_t *packed = block + 4;
  for (int group = 0; group < 8; ++group) {
    int times[2];
    for (int which = 0; which < 2; ++which) {
      const uint8_t shared = packed[4 * which + group % 4];
      times[which] = group < 4 ? shared & 63 : nibble(packed[4 + group], which) | shared >> 6 << 4;
    }
    ((float *)out.scales)[group] = unit[0] * (float)times[0];
    out.offsets[group] = -(unit[1] * (float)times[1]);
  }
}

// Each run of 32 bytes holds two groups: one in its low nibbles, the next in its high ones.
static void unpack_q4_k(nbk_gguf_parts out, const uint8_t *block) {
  unpack_k_factors(out, block);
  for (ptrdiff_t group = 0; group < 8; ++group)
    gather_nibbles(out.codes + 16 * group, block + 16 + 32 * (group / 2), 32, (int)group % 2);
}

// As Q4_K, after 32 bytes that hold each group's fifth bits as a bit plane.
static void unpack_q5_k(nbk_gguf_parts out, const uint8_t *restrict block) {
  unpack_k_factors(out, block);
  for (int group = 0; group < 8; ++group) {
    for (int i = 0; i < 32; ++i) {
      const int low = nibble(block[48 + 32 * (group / 2) + i], group % 2);
      out.codes[32 * group + i] = (uint8_t)(low | (block[16 + i] >> group & 1) << 4);
    }
  }
}

// 128 bytes of low nibbles, 64 of top bit pairs, 16 signed multiples and their f16 unit. The codes
// are in excess 32, and each half of the block is laid out on its own.
static void unpack_q6_k(nbk_gguf_parts out, const uint8_t *restrict block) {
  const float unit = half_at(block + 208);
  for (int group = 0; group < 16; ++group)
    ((float *)out.scales)[group] = unit * (float)(int8_t)block[192 + group];
  for (int run = 0; run < 8; ++run) {
    const int half = run / 4;
    for (int i = 0; i < 32; ++i) {
      const int low = nibble(block[64 * half + 32 * (run % 2) + i], run / 2 % 2);
      const int top = block[128 + 32 * half + i] >> (2 * (run % 4)) & 3;
      out.codes[32 * run + i] = (uint8_t)((low | top << 4) - 32);
    }
  }
}

#define PLAIN(type, bytes) \
  {.name = #type, .block_elements = 1, .block_bytes = (bytes), .dtype = NBK_##type}
#define LISTED(type, elements, bytes) \
  {.name = #type, .block_elements = (elements), .block_bytes = (bytes)}

static const nbk_gguf_type types[] = {
    [0] = PLAIN(F32, 4),
    [1] = PLAIN(F16, 2),
    [2] = {"Q4_0", 32, 18, NBK_I4, 32, NBK_F16, false, unpack_q4_0},
    [3] = LISTED(Q4_1, 32, 20),
    [6] = LISTED(Q5_0, 32, 22),
    [7] = LISTED(Q5_1, 32, 24),
    [8] = {"Q8_0", 32, 34, NBK_I8, 32, NBK_F16, false, unpack_q8_0},
    [9] = LISTED(Q8_1, 32, 36),
    [10] = LISTED(Q2_K, 256, 84),
    [11] = LISTED(Q3_K, 256, 110),
    [12] = {"Q4_K", 256, 144, NBK_U4, 32, NBK_F32, true, unpack_q4_k},
    [13] = {"Q5_K", 256, 176, NBK_U8, 32, NBK_F32, true, unpack_q5_k},
    [14] = {"Q6_K", 256, 210, NBK_I8, 16, NBK_F32, false, unpack_q6_k},
    [15] = LISTED(Q8_K, 256, 292),
    [16] = LISTED(IQ2_XXS, 256, 66),
    [17] = LISTED(IQ2_XS, 256, 74),
    [18] = LISTED(IQ3_XXS, 256, 98),
    [19] = LISTED(IQ1_S, 256, 50),
    [20] = LISTED(IQ4_NL, 32, 18),
    [21] = LISTED(IQ3_S, 256, 110),
    [22] = LISTED(IQ2_S, 256, 82),
    [23] = LISTED(IQ4_XS, 256, 136),
    [24] = PLAIN(I8, 1),
    [25] = PLAIN(I16, 2),
    [26] = PLAIN(I32, 4),
    [27] = PLAIN(I64, 8),
    [28] = PLAIN(F64, 8),
    [29] = LISTED(IQ1_M, 256, 56),
    [30] = PLAIN(BF16, 2),
    [34] = LISTED(TQ1_0, 256, 54),
    [35] = LISTED(TQ2_0, 256, 66),
    [39] = {"MXFP4", 32, 17, NBK_F4_E2M1, 32, NBK_F8_E8M0, false, unpack_mxfp4},
    [40] = LISTED(NVFP4, 64, 36),
    [41] = LISTED(Q1_0, 128, 18),
};

const nbk_gguf_type *nbk_gguf_find_type(uint32_t id) {
  return id < sizeof types / sizeof *types && types[id].name ? &types[id] : NULL;
}
