// Blocks of E2M1 codes with one-byte scales. ggml reads both with neither -0 nor NaN, so the codes
// that would mean those are rewritten.
#include "cpp/io/gguf_blocks.h"

enum { NVFP4_BYTES = 36, NVFP4_GROUPS = 4 };

NBK_INLINE void gather_e2m1(uint8_t *out, nbk_bit_field field, const uint8_t *block,
                            unsigned count) {
  for (unsigned first = 0; first < count; first += 8, out += 4) {
    const uint64_t stored = nbk_field_eight(field, block, first);
    const uint64_t magnitudes = stored & 7 * NBK_EACH_BYTE;
    // Adding 7 carries into the sign's place unless the magnitude is 0.
    const uint64_t signs = stored & (magnitudes + 7 * NBK_EACH_BYTE) & 8 * NBK_EACH_BYTE;
    const uint64_t codes = nbk_narrow_bytes(signs | magnitudes, 4);
    memcpy(out, &codes, 4);
  }
}

// Exponent 255 is 2^128. That becomes 2^127 with doubled codes; those too large to double overflow
// f32 either way.
static void unpack_mxfp4(nbk_gguf_parts out, const uint8_t *block) {
  static const uint8_t doubled[] = {0, 2, 4, 5, 6, 7, 7, 7, 0, 10, 12, 13, 14, 15, 15, 15};
  const bool is_largest = block[0] == 255;
  *(uint8_t *)out.scales = is_largest ? 254 : block[0];
  gather_e2m1(out.codes, (nbk_bit_field){1, 4, 16}, block, 32);
  for (int i = 0; is_largest && i < 16; ++i)
    out.codes[i] = (uint8_t)(doubled[out.codes[i] & 15] | doubled[out.codes[i] >> 4] << 4);
}

// The scales are E4M3 with the sign ignored, and 0x7F is 0.
static void unpack_nvfp4(nbk_gguf_parts out, const uint8_t *block) {
  for (int group = 0; group < NVFP4_GROUPS; ++group)
    ((uint8_t *)out.scales)[group] = block[group] == 0x7F ? 0 : block[group] & 0x7F;
  gather_e2m1(out.codes, (nbk_bit_field){NVFP4_GROUPS, 4, 8}, block, 64);
}

// But 0xFF, which ggml's encoder never writes, is 480, and E4M3 ends at 448.
static void unpack_wide_nvfp4(nbk_gguf_parts out, const uint8_t *block) {
  uint8_t narrow[NVFP4_GROUPS];
  unpack_nvfp4((nbk_gguf_parts){.codes = out.codes, .scales = narrow}, block);
  for (int group = 0; group < NVFP4_GROUPS; ++group) {
    ((float *)out.scales)[group] =
        block[group] == 0xFF ? 480 : nbk_decode(nbk_format_of(NBK_F8_E4M3), narrow[group]);
  }
}

static const nbk_gguf_decoder *choose_nvfp4(const uint8_t *blocks, int64_t count) {
  static const nbk_gguf_decoder wide = {unpack_wide_nvfp4, NBK_F4_E2M1, 16, .scales = NBK_F32};
  for (int64_t i = 0; i < count; ++i) {
    for (int group = 0; group < NVFP4_GROUPS; ++group) {
      if (blocks[i * NVFP4_BYTES + group] == 0xFF) return &wide;
    }
  }
  return &nbk_gguf_nvfp4;
}

const nbk_gguf_decoder nbk_gguf_mxfp4 = {unpack_mxfp4, NBK_F4_E2M1, 32, .scales = NBK_F8_E8M0};
const nbk_gguf_decoder nbk_gguf_nvfp4 = {unpack_nvfp4, NBK_F4_E2M1, 16, .scales = NBK_F8_E4M3,
                                         .choose = choose_nvfp4};
