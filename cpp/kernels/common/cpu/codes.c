#include "cpp/kernels/common/cpu/codes.h"

#include <string.h>

#include "cpp/kernels/common/math/element.h"

// Eight sub-byte elements fill whole bytes, whatever their size.
enum { GROUP = 8 };

static bool is_array(nbk_strip strip) { return strip.bits >= 8 && strip.step == 1; }

static bool starts_group(nbk_strip strip, int64_t i, int32_t bits) {
  return strip.step == 1 && strip.count - i >= GROUP && (strip.position + i) * bits % 8 == 0;
}

NBK_INLINE void gather(const uint8_t *data, nbk_strip strip, uint8_t *codes, int32_t bits) {
  for (int64_t i = 0; i < strip.count; ++i) {
    const int64_t position = strip.position + i * strip.step;
    if (bits >= 8) {
      memcpy(codes + i * (bits / 8), data + position * (bits / 8), (size_t)bits / 8);
    } else if (starts_group(strip, i, bits)) {
      uint64_t group = 0;
      memcpy(&group, data + position * bits / 8, (size_t)bits);
      for (int j = 0; j < GROUP; ++j)
        codes[i + j] = (uint8_t)(group >> j * bits & nbk_low_bits(bits));
      i += GROUP - 1;
    } else {
      codes[i] = (uint8_t)nbk_read_element(data, position, bits);
    }
  }
}

NBK_INLINE void scatter(uint8_t *data, nbk_strip strip, const uint8_t *codes, int32_t bits) {
  for (int64_t i = 0; i < strip.count; ++i) {
    const int64_t position = strip.position + i * strip.step;
    if (bits >= 8) {
      memcpy(data + position * (bits / 8), codes + i * (bits / 8), (size_t)bits / 8);
    } else if (starts_group(strip, i, bits)) {
      uint64_t group = 0;
      for (int j = 0; j < GROUP; ++j) group |= (uint64_t)codes[i + j] << j * bits;
      memcpy(data + position * bits / 8, &group, (size_t)bits);
      i += GROUP - 1;
    } else {
      nbk_write_bits(data, position * bits, bits, codes[i]);
    }
  }
}

// A constant size turns each copy into a move.
#define WITH_CONSTANT_BITS(function, data, strip, codes) \
  switch ((strip).bits) {                                \
    case 1: function(data, strip, codes, 1); break;      \
    case 2: function(data, strip, codes, 2); break;      \
    case 4: function(data, strip, codes, 4); break;      \
    case 6: function(data, strip, codes, 6); break;      \
    case 8: function(data, strip, codes, 8); break;      \
    case 16: function(data, strip, codes, 16); break;    \
    case 32: function(data, strip, codes, 32); break;    \
    default: function(data, strip, codes, 64); break;    \
  }

const void *nbk_cpu_read_codes(const uint8_t *data, nbk_strip strip, void *scratch) {
  if (is_array(strip)) return data + strip.position * (strip.bits / 8);
  WITH_CONSTANT_BITS(gather, data, strip, scratch)
  return scratch;
}

void *nbk_cpu_place_codes(uint8_t *data, nbk_strip strip, void *scratch) {
  return is_array(strip) ? data + strip.position * (strip.bits / 8) : scratch;
}

void nbk_cpu_write_codes(uint8_t *data, nbk_strip strip, const void *codes) {
  void *array = nbk_cpu_place_codes(data, strip, NULL);
  if (!array) {
    WITH_CONSTANT_BITS(scatter, data, strip, codes)
  } else if (array != codes) {
    memcpy(array, codes, (size_t)(strip.count * (strip.bits / 8)));
  }
}
