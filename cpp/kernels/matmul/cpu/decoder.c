#include "cpp/kernels/matmul/cpu/decoder.h"

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/cpu/codes.h"

void nbk_round_floats(nbk_dtype dtype, float *values, int64_t count) {
  uint16_t codes[NBK_CHUNK];
  const nbk_encoding encoding = {dtype, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN};
  nbk_cpu_codec_best()->encode(encoding, codes, values, count);
  nbk_cpu_codec_best()->decode(dtype, values, codes, count);
}

static bool has_levels(const nbk_quantized_layout *layout) {
  return layout->parts[NBK_PART_CODES].format.bits == 4 || !nbk_has_plain_codes(layout);
}

void nbk_decoder_init(nbk_decoder *self, const nbk_quantized_layout *layout, nbk_dtype x_format) {
  self->layout = layout;
  self->loops = nbk_vector_loops_best();
  for (int64_t i = 0; i < nbk_min(layout->axes[0].groups, NBK_CHUNK); ++i) {
    self->quant_params.zero_points[i] = 0.0F;
    self->quant_params.offsets[i] = -0.0F;
  }
  if (!has_levels(layout)) return;
  const nbk_format format = layout->parts[NBK_PART_CODES].format;
  const uint32_t count = 1U << format.bits;
  for (uint32_t code = 0; code < count; ++code)
    self->levels[code] = nbk_level_of(layout, nbk_decode(format, code));
  if (layout->parts[NBK_PART_TABLE].data) nbk_round_floats(x_format, self->levels, count);
}

static void load_levels(const nbk_decoder *self, int64_t position, int64_t count, float *values) {
  const nbk_part *part = &self->layout->parts[NBK_PART_CODES];
  if (part->format.bits == 8 && part->format.kind == NBK_KIND_FLOAT && part->step == 1) {
    self->loops->widen(values, part->data + position, count, part->format);
  } else if (!has_levels(self->layout)) {
    nbk_cpu_load_floats(part, position, count, values);
  } else if (part->format.bits == 4 && part->step == 1 && position % 2 == 0) {
    self->loops->look_up(values, part->data + position / 2, count, self->levels);
  } else {
    uint8_t scratch[NBK_CHUNK];
    const nbk_strip strip = {position, part->step, count, part->format.bits};
    const uint8_t *codes = nbk_cpu_read_codes(part->data, strip, scratch);
    for (int64_t i = 0; i < count; ++i) values[i] = self->levels[codes[i]];
  }
}

static void load_quant_params(nbk_decoder *self, const nbk_row *row, int64_t first, int64_t count) {
  const nbk_quantized_layout *layout = self->layout;
  nbk_quant_params *quant_params = &self->quant_params;
  float *const lists[] = {quant_params->scales, quant_params->zero_points, quant_params->offsets};
  for (int i = NBK_PART_SCALES; i < NBK_STRIDED_PARTS; ++i) {
    const nbk_part *part = &layout->parts[i];
    if (!part->data) continue;
    nbk_cpu_load_floats(part, row->at[i] + first * part->step, count, lists[i - NBK_PART_SCALES]);
  }
  for (int64_t i = 0; layout->parts[NBK_PART_TENSOR_SCALE].data && i < count; ++i)
    quant_params->scales[i] = nbk_with_tensor_scale(layout, quant_params->scales[i]);
}

// Any column may be in any group, so there is a pass for each list of quant_params that the row
// fills.
static void apply_by_index(nbk_decoder *self, const nbk_row *row, int64_t first, int64_t count,
                           float *values) {
  const nbk_part *index = &self->layout->parts[NBK_PART_GROUP_INDEX];
  const int64_t groups = self->layout->axes[0].groups;
  int32_t scratch[NBK_CHUNK];
  const nbk_strip strip = {index->start + first * index->step, index->step, count, 32};
  // A weight with an index is packed, which aligns it.
  const int32_t *indices = nbk_cpu_read_codes(index->data, strip, scratch);
  for (int64_t least = 0; least < groups; least += NBK_CHUNK) {
    const int64_t loaded = nbk_min(groups - least, NBK_CHUNK);
    load_quant_params(self, row, least, loaded);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t own = indices[i] - least;
      if (own >= 0 && own < loaded)
        values[i] = nbk_value_of(nbk_group_at(&self->quant_params, own), values[i]);
    }
  }
}

void nbk_decode_chunk(nbk_decoder *self, int64_t row, int64_t first, int64_t count, float *values) {
  const nbk_quantized_layout *layout = self->layout;
  const nbk_grouped_axis *columns = &layout->axes[0];
  nbk_row place = nbk_first_row(layout);
  nbk_advance(&place, &layout->axes[1], row, row / layout->axes[1].group);
  load_levels(self, place.at[NBK_PART_CODES] + first * columns->step[NBK_PART_CODES], count,
              values);
  if (layout->parts[NBK_PART_GROUP_INDEX].data) {
    apply_by_index(self, &place, first, count, values);
  } else if (layout->parts[NBK_PART_SCALES].data) {
    const int64_t least = first / columns->group;
    load_quant_params(self, &place, least, (first + count - 1) / columns->group - least + 1);
    self->loops->apply(values, count, (least + 1) * columns->group - first, columns->group,
                       &self->quant_params);
  }
}
