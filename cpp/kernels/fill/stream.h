// The bits of curand_init(seed, 0, offset) by position: from cuRAND on a GPU, and from the
// definition of Philox4x32-10 on the host, which needs no toolkit.
#ifndef CPP_KERNELS_FILL_STREAM_H
#define CPP_KERNELS_FILL_STREAM_H

#ifdef __CUDACC__
#include <curand_philox4x32_x.h>
#endif

#include "cpp/kernels/common/element.h"
#include "cpp/kernels/fill/plan.h"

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

typedef struct nbk_stream_place {
  uint64_t block;
  int32_t bit;  // 0 to 127.
} nbk_stream_place;

// `bits` may be negative.
NBK_INLINE nbk_stream_place nbk_stream_advance(nbk_stream_place from, int64_t bits) {
  const int64_t total = from.bit + bits;
  const nbk_stream_place to = {from.block + (uint64_t)(total >> 7), (int32_t)(total & 127)};
  return to;
}

// Where the draw of index 0 starts. This reads memory.
NBK_INLINE nbk_stream_place nbk_stream_start(const nbk_fill_source *source) {
  uint64_t offset = source->offset;
  if (source->added_offset) offset += nbk_read_element(source->added_offset, 0, 64);
  const nbk_stream_place start = {offset / 4, (int32_t)(offset % 4 * 32)};
  return start;
}

// Reads draws in any order, and keeps the last block, which the next draw is likely to be in.
typedef struct nbk_stream {
  uint64_t seed;
  nbk_stream_place start;
  uint64_t kept_number;
  nbk_philox_block kept;
} nbk_stream;

NBK_INLINE nbk_stream nbk_stream_open(const nbk_fill_source *source) {
  // Offsets and indices do not reach block 2^63.
  const nbk_stream stream = {source->seed, nbk_stream_start(source), UINT64_MAX, {{0}}};
  return stream;
}

// Up to 128 bits.
typedef struct nbk_draw {
  uint64_t low;
  uint64_t high;
} nbk_draw;

// `bits` is at most 32, or a multiple of it.
NBK_INLINE nbk_draw nbk_stream_draw(nbk_stream *stream, int64_t index, int32_t bits) {
  nbk_stream_place at = nbk_stream_advance(stream->start, index * bits);
  nbk_draw draw = {0, 0};
  for (int32_t done = 0; done < bits;) {
    if (at.block != stream->kept_number) {
      stream->kept_number = at.block;
      stream->kept = nbk_stream_block(stream->seed, at.block);
    }
    // Selected, because indexing would move the block out of a GPU's registers.
    const uint32_t *words = stream->kept.words;
    const uint32_t word =
        at.bit & 64 ? (at.bit & 32 ? words[3] : words[2]) : (at.bit & 32 ? words[1] : words[0]);
    const uint64_t piece = word >> (at.bit & 31);
    if (done < 64) {
      draw.low |= piece << done;
    } else {
      draw.high |= piece << (done - 64);
    }
    const int32_t taken = 32 - (at.bit & 31);
    done += taken;
    at = nbk_stream_advance(at, taken);
  }
  if (bits < 32) draw.low &= nbk_low_bits(bits);
  return draw;
}

#endif  // CPP_KERNELS_FILL_STREAM_H
