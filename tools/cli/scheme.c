#include "tools/cli/scheme.h"

#include <string.h>
#include <strings.h>

static const scheme schemes[] = {
    {"int4", NBK_I4, .grouped_by_default = true},
    {"int8", NBK_I8, .grouped_by_default = false},
    {"fp8", NBK_F8_E4M3, .quantizes_activations = false},
    {"fp8-dynamic", NBK_F8_E4M3, .quantizes_activations = true},
};

const scheme *find_scheme(const char *name) {
  for (size_t i = 0; i < sizeof schemes / sizeof *schemes; ++i) {
    if (strcasecmp(name, schemes[i].name) == 0) return &schemes[i];
  }
  return NULL;
}

bool scheme_is_packed(const scheme *self) {
  return nbk_format_of(self->dtype).kind == NBK_KIND_SIGNED;
}

int64_t scheme_row_bytes(const scheme *self, int64_t width) {
  const int64_t bits = width * nbk_dtype_bits(self->dtype);
  return scheme_is_packed(self) ? nbk_div_ceil(bits, 32) * 4 : bits / 8;
}

void scheme_store_rows(const scheme *self, uint8_t *codes, int64_t rows, int64_t width) {
  if (!scheme_is_packed(self)) return;
  // Adding half the range to a two's complement number flips its top bit.
  const uint8_t top_bits = self->dtype == NBK_I4 ? 0x88 : 0x80;
  const int64_t bits = width * nbk_dtype_bits(self->dtype);
  const int64_t used = nbk_div_ceil(bits, 8);
  const int64_t bytes = scheme_row_bytes(self, width);
  for (uint8_t *row = codes; row < codes + rows * bytes; row += bytes) {
    for (int64_t i = 0; i < used; ++i) row[i] ^= top_bits;
    if (bits % 8 != 0) row[used - 1] &= 0x0F;
    memset(row + used, 0, (size_t)(bytes - used));
  }
}

void scheme_store_zero_points(uint32_t *words, const int8_t *zero_points, int64_t rows,
                              int64_t groups) {
  memset(words, 0, (size_t)(nbk_div_ceil(rows, 8) * groups) * sizeof *words);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t g = 0; g < groups; ++g)
      words[row / 8 * groups + g] |= (uint32_t)(*zero_points++ + 8) << (row % 8 * 4);
  }
}
