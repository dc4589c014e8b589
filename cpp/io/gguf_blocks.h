// The decoders of ggml's block types, and the bit fields that most blocks are made of. Codes move
// eight at a time, as the bytes of a 64-bit word. A scale is an f16 times a small integer, which is
// exact in f32, so values keep ggml's bits.
#ifndef CPP_IO_GGUF_BLOCKS_H
#define CPP_IO_GGUF_BLOCKS_H

#include <nibkern/types/scalar.h>
#include <string.h>

#include "cpp/io/gguf_decoder.h"

// gguf_blocks_linear.c
extern const nbk_gguf_decoder nbk_gguf_q1_0, nbk_gguf_q4_0, nbk_gguf_q4_1, nbk_gguf_q5_0,
    nbk_gguf_q5_1, nbk_gguf_q8_0, nbk_gguf_tq1_0, nbk_gguf_tq2_0;
// gguf_blocks_k.c
extern const nbk_gguf_decoder nbk_gguf_q2_k, nbk_gguf_q3_k, nbk_gguf_q4_k, nbk_gguf_q5_k,
    nbk_gguf_q6_k;
// gguf_blocks_iq.c
extern const nbk_gguf_decoder nbk_gguf_iq1_s, nbk_gguf_iq1_m, nbk_gguf_iq2_xxs, nbk_gguf_iq2_xs,
    nbk_gguf_iq2_s, nbk_gguf_iq3_xxs, nbk_gguf_iq3_s, nbk_gguf_iq4_nl, nbk_gguf_iq4_xs;
// gguf_blocks_fp4.c
extern const nbk_gguf_decoder nbk_gguf_mxfp4, nbk_gguf_nvfp4;

#define NBK_EACH_BYTE UINT64_C(0x0101010101010101)
#define NBK_EACH_NIBBLE UINT32_C(0x11111111)

// A list of numbers of 1, 2, 4 or 8 bits, from byte `at`, in runs of `run` bytes. A run holds its
// first numbers in the lowest bits of each byte, the next ones in the bits above, and so on. With a
// run of 1 the numbers are simply in order.
typedef struct nbk_bit_field {
  unsigned at;
  unsigned bits;
  unsigned run;
} nbk_bit_field;

// Numbers whose top bits may lie in a second field, stored in excess `bias`.
typedef struct nbk_number_layout {
  nbk_bit_field low;
  nbk_bit_field high;
  int bias;
} nbk_number_layout;

NBK_INLINE uint64_t nbk_word_at(const uint8_t *at, size_t bytes) {
  uint64_t word = 0;
  memcpy(&word, at, bytes);
  return word;
}

NBK_INLINE float nbk_half_at(const uint8_t *at) {
  return nbk_decode(nbk_format_of(NBK_F16), (uint32_t)nbk_word_at(at, 2));
}

// Number `index` and those in the bytes after it, each in a byte of its own.
NBK_INLINE uint64_t nbk_field_bytes(nbk_bit_field field, const uint8_t *block, unsigned index,
                                    size_t bytes) {
  if (field.bits == 0) return 0;
  const unsigned layers = 8 / field.bits;
  const unsigned layer = index / field.run;
  const unsigned byte = field.at + layer / layers * field.run + index % field.run;
  const uint64_t mask = ((1U << field.bits) - 1) * NBK_EACH_BYTE;
  return nbk_word_at(block + byte, bytes) >> layer % layers * field.bits & mask;
}

NBK_INLINE int nbk_field_at(nbk_bit_field field, const uint8_t *block, unsigned index) {
  return (int)nbk_field_bytes(field, block, index, 1);
}

NBK_INLINE int nbk_number_at(nbk_number_layout layout, const uint8_t *block, unsigned index) {
  const int high = nbk_field_at(layout.high, block, index);
  return (nbk_field_at(layout.low, block, index) | high << layout.low.bits) - layout.bias;
}

// Each bit of a byte as a byte. Adding 0x7F carries any one bit to the top.
NBK_INLINE uint64_t nbk_bits_as_bytes(uint8_t byte) {
  const uint64_t apart = byte * NBK_EACH_BYTE & UINT64_C(0x8040201008040201);
  return (apart + 0x7F * NBK_EACH_BYTE) >> 7 & NBK_EACH_BYTE;
}

// Eight numbers of a field that has runs of 8 bytes or more, or single bits in order.
NBK_INLINE uint64_t nbk_field_eight(nbk_bit_field field, const uint8_t *block, unsigned first) {
  if (field.run == 1) return nbk_bits_as_bytes(block[field.at + first / 8]);
  return nbk_field_bytes(field, block, first, 8);
}

// Packs the low `bits` bits of each byte, which is 2, 4 or 8, into `bits` bytes.
NBK_INLINE uint64_t nbk_narrow_bytes(uint64_t word, unsigned bits) {
  if (bits == 8) return word;
  word &= ((1U << bits) - 1) * NBK_EACH_BYTE;
  word = (word | word >> (8 - bits)) & UINT64_C(0x00FF00FF00FF00FF);
  word = (word | word >> (16 - 2 * bits)) & UINT64_C(0x0000FFFF0000FFFF);
  return word | word >> (32 - 4 * bits);
}

// Writes a block's `count` numbers in order, as codes of `bits` bits, in two's complement.
NBK_INLINE void nbk_gather_codes(uint8_t *restrict out, unsigned bits, nbk_number_layout layout,
                                 const uint8_t *restrict block, unsigned count) {
  const uint64_t tops = 0x80 * NBK_EACH_BYTE;  // Lent to each byte, so that none borrows.
  for (unsigned first = 0; first < count; first += 8, out += bits) {
    const uint64_t stored = nbk_field_eight(layout.low, block, first) |
                            nbk_field_eight(layout.high, block, first) << layout.low.bits;
    const uint64_t numbers = ((stored | tops) - (uint64_t)layout.bias * NBK_EACH_BYTE) ^ tops;
    const uint64_t codes = nbk_narrow_bytes(numbers, bits);
    memcpy(out, &codes, bits);
  }
}

#endif  // CPP_IO_GGUF_BLOCKS_H
