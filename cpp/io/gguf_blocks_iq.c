// IQ types. IQ4 has a table of 16 levels. The others store indices into a codebook of short
// vectors, and signs. Their elements take 16 values at most, so they too load as u4 with a table.
#include "cpp/io/gguf_blocks.h"
#include "cpp/io/gguf_codebooks.h"

enum { VECTORS = 32 };  // In a block, of eight elements each.

// Code 8 + r is the magnitude of rank r, and its complement the negative. Spare codes repeat.
static const float iq2_levels[NBK_GGUF_LEVELS] = {-43, -43, -43, -43, -43, -43, -25, -8,
                                                  8,   25,  43,  43,  43,  43,  43,  43};
static const float iq3_xxs_levels[NBK_GGUF_LEVELS] = {-62, -52, -44, -36, -28, -20, -12, -4,
                                                      4,   12,  20,  28,  36,  44,  52,  62};
static const float iq3_s_levels[NBK_GGUF_LEVELS] = {-15, -13, -11, -9, -7, -5, -3, -1,
                                                    1,   3,   5,   7,  9,  11, 13, 15};
// -1, 0 and 1, each shifted down and up by an eighth.
static const float iq1_levels[NBK_GGUF_LEVELS] = {-1.125F, -0.875F, -0.125F, 0.125F, 0.875F, 1.125F,
                                                  1.125F,  1.125F,  1.125F,  1.125F, 1.125F, 1.125F,
                                                  1.125F,  1.125F,  1.125F,  1.125F};
static const float iq4_levels[NBK_GGUF_LEVELS] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                  1,    13,   25,  38,  53,  69,  89,  113};

// Eight numbers of 2 bits, or of 1, as nibbles.
NBK_INLINE uint32_t as_nibbles(uint32_t packed, unsigned bits) {
  packed = (packed | packed << (16 - 4 * bits)) & ((1U << 4 * bits) - 1) * 0x00010001U;
  packed = (packed | packed << (8 - 2 * bits)) & ((1U << 2 * bits) - 1) * 0x01010101U;
  return (packed | packed << (4 - bits)) & ((1U << bits) - 1) * NBK_EACH_NIBBLE;
}

NBK_INLINE void put_vector(nbk_gguf_parts out, size_t vector, uint32_t codes) {
  memcpy(out.codes + 4 * vector, &codes, sizeof codes);
}

// A set bit of `signs` makes its element negative.
NBK_INLINE void put_signed(nbk_gguf_parts out, size_t vector, uint32_t ranks, uint32_t signs) {
  put_vector(out, vector, (ranks | 8 * NBK_EACH_NIBBLE) ^ as_nibbles(signs, 1) * 15);
}

// Seven signs are stored, and the eighth makes the number of negatives even.
NBK_INLINE uint32_t with_parity(uint32_t bits) {
  return (bits & 127) | (uint32_t)__builtin_parity(bits & 127) << 7;
}

// Every group's scale is an odd multiple of the block's unit.
NBK_INLINE void put_scale(nbk_gguf_parts out, size_t group, float unit, uint32_t stored) {
  ((float *)out.scales)[group] = unit * (float)(2 * stored + 1);
}

// For multiples that are nibbles in order.
NBK_INLINE void put_scales(nbk_gguf_parts out, unsigned groups, float unit, const uint8_t *at) {
  for (unsigned group = 0; group < groups; ++group)
    put_scale(out, group, unit, (uint32_t)nbk_field_at((nbk_bit_field){0, 4, 1}, at, group));
}

// In both XXS types, a group's 32-bit word has the signs of its four vectors, then its multiple.
NBK_INLINE void put_xxs_group(nbk_gguf_parts out, size_t group, float unit, const uint32_t *ranks,
                              const uint8_t *at) {
  const uint32_t word = (uint32_t)nbk_word_at(at, 4);
  for (size_t i = 0; i < 4; ++i)
    put_signed(out, 4 * group + i, ranks[i], with_parity(word >> 7 * i));
  put_scale(out, group, unit, word >> 28);
}

// Each group is four indices, then its word.
static void unpack_iq2_xxs(nbk_gguf_parts out, const uint8_t *block) {
  const float unit = nbk_half_at(block) / 8;
  for (size_t group = 0; group < 8; ++group) {
    const uint8_t *own = block + 2 + 8 * group;
    uint32_t ranks[4];
    for (int i = 0; i < 4; ++i) ranks[i] = as_nibbles(nbk_gguf_codebook_iq2_xxs[own[i]], 2);
    put_xxs_group(out, group, unit, ranks, own + 4);
  }
}

// Each vector is 9 bits of index and 7 of signs.
static void unpack_iq2_xs(nbk_gguf_parts out, const uint8_t *block) {
  for (size_t vector = 0; vector < VECTORS; ++vector) {
    const uint32_t word = (uint32_t)nbk_word_at(block + 2 + 2 * vector, 2);
    put_signed(out, vector, as_nibbles(nbk_gguf_codebook_iq2_xs[word & 511], 2),
               with_parity(word >> 9));
  }
  put_scales(out, 16, nbk_half_at(block) / 8, block + 66);
}

static void unpack_iq2_s(nbk_gguf_parts out, const uint8_t *block) {
  const nbk_number_layout indices = {.low = {2, 8, 1}, .high = {66, 2, 1}};
  for (unsigned vector = 0; vector < VECTORS; ++vector) {
    const uint16_t entry = nbk_gguf_codebook_iq2_s[nbk_number_at(indices, block, vector)];
    put_signed(out, vector, as_nibbles(entry, 2), block[34 + vector]);
  }
  put_scales(out, 16, nbk_half_at(block) / 8, block + 74);
}

// An IQ3 entry is half a vector.
NBK_INLINE uint32_t join_halves(const uint16_t *codebook, nbk_number_layout indices,
                                const uint8_t *block, unsigned vector) {
  return codebook[nbk_number_at(indices, block, 2 * vector)] |
         (uint32_t)codebook[nbk_number_at(indices, block, 2 * vector + 1)] << 16;
}

static void unpack_iq3_xxs(nbk_gguf_parts out, const uint8_t *block) {
  const nbk_number_layout indices = {.low = {2, 8, 1}};
  const float unit = nbk_half_at(block) / 4;
  for (unsigned group = 0; group < 8; ++group) {
    uint32_t ranks[4];
    for (unsigned i = 0; i < 4; ++i)
      ranks[i] = join_halves(nbk_gguf_codebook_iq3_xxs, indices, block, 4 * group + i);
    put_xxs_group(out, group, unit, ranks, &block[66 + 4 * group]);
  }
}

static void unpack_iq3_s(nbk_gguf_parts out, const uint8_t *block) {
  const nbk_number_layout indices = {.low = {2, 8, 1}, .high = {66, 1, 1}};
  for (unsigned vector = 0; vector < VECTORS; ++vector) {
    put_signed(out, vector, join_halves(nbk_gguf_codebook_iq3_s, indices, block, vector),
               block[74 + vector]);
  }
  put_scales(out, 8, nbk_half_at(block), block + 106);
}

// An index has 11 bits, of which the lowest three of `high` are the top.
NBK_INLINE void put_shifted(nbk_gguf_parts out, size_t vector, uint8_t low, uint32_t high,
                            bool is_down) {
  const uint32_t ranks = as_nibbles(nbk_gguf_codebook_iq1_s[low | (high & 7) << 8], 2);
  put_vector(out, vector, 2 * ranks + !is_down * NBK_EACH_NIBBLE);
}

// A group's 16-bit word has its four indices' tops, its multiple, and the direction of its shift.
static void unpack_iq1_s(nbk_gguf_parts out, const uint8_t *block) {
  const float unit = nbk_half_at(block);
  for (size_t group = 0; group < 8; ++group) {
    const uint32_t word = (uint32_t)nbk_word_at(block + 34 + 2 * group, 2);
    for (size_t i = 0; i < 4; ++i)
      put_shifted(out, 4 * group + i, block[2 + 4 * group + i], word >> 3 * i, word >> 15);
    put_scale(out, group, unit, word >> 12 & 7);
  }
}

// A vector's nibble has its index's top and its direction. Each of the last four 16-bit words has
// four multiples, and then a quarter of the f16 unit.
static void unpack_iq1_m(nbk_gguf_parts out, const uint8_t *block) {
  for (unsigned vector = 0; vector < VECTORS; ++vector) {
    const uint32_t nibble = (uint32_t)nbk_field_at((nbk_bit_field){32, 4, 1}, block, vector);
    put_shifted(out, vector, block[vector], nibble, nibble >> 3);
  }
  const uint64_t words = nbk_word_at(block + 48, 8);
  uint32_t half = 0;
  for (int i = 0; i < 4; ++i) half |= (uint32_t)(words >> (16 * i + 12) & 15) << 4 * i;
  const float unit = nbk_decode(nbk_format_of(NBK_F16), half);
  for (size_t group = 0; group < 16; ++group)
    put_scale(out, group, unit, words >> (group / 4 * 16 + group % 4 * 3) & 7);
}

static void unpack_iq4_nl(nbk_gguf_parts out, const uint8_t *block) {
  memcpy(out.scales, block, 2);
  nbk_gather_codes(out.codes, 4, (nbk_number_layout){.low = {2, 4, 16}}, block, 32);
}

static void unpack_iq4_xs(nbk_gguf_parts out, const uint8_t *block) {
  const nbk_number_layout multiples = {.low = {4, 4, 1}, .high = {2, 2, 1}, .bias = 32};
  const float unit = nbk_half_at(block);
  for (unsigned group = 0; group < 8; ++group)
    ((float *)out.scales)[group] = unit * (float)nbk_number_at(multiples, block, group);
  nbk_gather_codes(out.codes, 4, (nbk_number_layout){.low = {8, 4, 16}}, block, 256);
}

#define WITH_TABLE(unpack, group, scales, levels) {unpack, NBK_U4, group, scales, .table = (levels)}

const nbk_gguf_decoder nbk_gguf_iq1_s = WITH_TABLE(unpack_iq1_s, 32, NBK_F32, iq1_levels);
const nbk_gguf_decoder nbk_gguf_iq1_m = WITH_TABLE(unpack_iq1_m, 16, NBK_F32, iq1_levels);
const nbk_gguf_decoder nbk_gguf_iq2_xxs = WITH_TABLE(unpack_iq2_xxs, 32, NBK_F32, iq2_levels);
const nbk_gguf_decoder nbk_gguf_iq2_xs = WITH_TABLE(unpack_iq2_xs, 16, NBK_F32, iq2_levels);
const nbk_gguf_decoder nbk_gguf_iq2_s = WITH_TABLE(unpack_iq2_s, 16, NBK_F32, iq2_levels);
const nbk_gguf_decoder nbk_gguf_iq3_xxs = WITH_TABLE(unpack_iq3_xxs, 32, NBK_F32, iq3_xxs_levels);
const nbk_gguf_decoder nbk_gguf_iq3_s = WITH_TABLE(unpack_iq3_s, 32, NBK_F32, iq3_s_levels);
const nbk_gguf_decoder nbk_gguf_iq4_nl = WITH_TABLE(unpack_iq4_nl, 32, NBK_F16, iq4_levels);
const nbk_gguf_decoder nbk_gguf_iq4_xs = WITH_TABLE(unpack_iq4_xs, 32, NBK_F32, iq4_levels);
