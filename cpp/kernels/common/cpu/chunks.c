#include "cpp/kernels/common/cpu/chunks.h"

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/cpu/codes.h"

void nbk_cpu_load_floats(const nbk_part *part, int64_t position, int64_t count, float *values) {
  if (!nbk_is_narrow(part->format)) {
    for (int64_t i = 0; i < count; ++i) values[i] = nbk_read_float(part, position + i * part->step);
    return;
  }
  uint32_t scratch[NBK_CHUNK];
  const nbk_strip strip = {position, part->step, count, part->format.bits};
  nbk_cpu_codec_best()->decode(part->format.dtype, values,
                               nbk_cpu_read_codes(part->data, strip, scratch), count);
}

static void store_floats(const nbk_part *part, int64_t position, int64_t count, const float *values,
                         nbk_overflow overflow) {
  uint64_t scratch[NBK_CHUNK];
  const nbk_strip strip = {position, part->step, count, part->format.bits};
  const nbk_encoding encoding = {part->format.dtype, overflow, NBK_ROUND_NEAREST_EVEN};
  void *codes = nbk_cpu_place_codes(part->data, strip, scratch);
  if (nbk_is_narrow(part->format)) {
    nbk_cpu_codec_best()->encode(encoding, codes, values, count);
  } else {
    uint64_t wide[NBK_CHUNK];
    nbk_cpu_decode_wide(NBK_F32, wide, values, count);
    nbk_cpu_encode_wide(encoding, codes, NBK_KIND_FLOAT, wide, count);
  }
  nbk_cpu_write_codes(part->data, strip, codes);
}

void nbk_cpu_map(const nbk_quantized_layout *layout, int to, int from, nbk_group_map map,
                 nbk_overflow overflow) {
  const nbk_part *parts = layout->parts;
  const int64_t columns = layout->axes[0].extent;
  const int64_t together = parts[NBK_PART_GROUP_INDEX].data ? 1 : layout->axes[0].group;
  float values[NBK_CHUNK];
  for (int64_t index = 0; index < layout->rows; ++index) {
    const nbk_row row = nbk_row_at(layout, index);
    for (int64_t first = 0; first < columns; first += NBK_CHUNK) {
      const int64_t count = nbk_min(columns - first, NBK_CHUNK);
      nbk_cpu_load_floats(&parts[from], row.at[from] + first * parts[from].step, count, values);
      for (int64_t done = 0; done < count;) {
        const int64_t length = nbk_min(together - (first + done) % together, count - done);
        nbk_row place = row;
        map(layout, nbk_enter_column(layout, &place, first + done), values + done, length);
        done += length;
      }
      store_floats(&parts[to], row.at[to] + first * parts[to].step, count, values, overflow);
    }
  }
}
