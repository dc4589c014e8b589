// A fill's draws: the bits of curand_init(seed, 0, offset), by position.
#ifndef CPP_KERNELS_CONVERT_FILL_STREAM_H
#define CPP_KERNELS_CONVERT_FILL_STREAM_H

#include "cpp/kernels/common/math/element.h"
#include "cpp/kernels/common/math/philox.h"
#include "cpp/kernels/convert/fill/plan.h"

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

#endif  // CPP_KERNELS_CONVERT_FILL_STREAM_H
