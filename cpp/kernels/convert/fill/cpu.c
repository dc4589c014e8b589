#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/kernels/common/cpu/codec.h"
#include "cpp/kernels/common/cpu/codes.h"
#include "cpp/kernels/convert/fill/sample.h"

enum { CHUNK = 512 };  // Its codes and values stay in L1.

typedef struct filler {
  nbk_fill_rule rule;
  nbk_stream stream;
  const nbk_cpu_codec *codec;
  int64_t index_step;
  float values[CHUNK + 1];  // The last normal pair may stick out.
  uint64_t codes[CHUNK];
} filler;

NBK_INLINE void make_narrow_values(filler *self, int64_t index, int64_t count) {
  const nbk_fill_rule *rule = &self->rule;
  const int32_t bits = nbk_fill_draw_bits(rule->method, rule->format);
  const int32_t paired = rule->method == NBK_FILL_NORMAL;
  nbk_stream stream = self->stream;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t at = index + i * self->index_step;
    const nbk_draw draw = nbk_stream_draw(&stream, at >> paired, bits << paired);
    if (paired && self->index_step == 1 && at % 2 == 0) {
      nbk_fill_normal_pair_f32(rule, draw.low, &self->values[i++]);
    } else {
      self->values[i] = nbk_fill_narrow_value(rule, draw, bits, at);
    }
  }
}

// Leaves a chunk in self->codes, laid out as cpu_codes.h says.
NBK_INLINE void make_codes(filler *self, int64_t index, int64_t count) {
  const nbk_fill_rule *rule = &self->rule;
  const bool is_real = rule->method == NBK_FILL_UNIFORM || rule->method == NBK_FILL_NORMAL;
  if (is_real && nbk_is_narrow(rule->format)) {
    const nbk_encoding encoding = {rule->format.dtype, NBK_OVERFLOW_SATURATE,
                                   NBK_ROUND_NEAREST_EVEN};
    make_narrow_values(self, index, count);
    self->codec->encode(encoding, self->codes, self->values, count);
    return;
  }
  const int64_t size = nbk_div_ceil(rule->format.bits, 8);
  nbk_stream stream = self->stream;
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t code = nbk_fill_code(rule, &stream, index + i * self->index_step);
    // All eight bytes, in one move. The next code overwrites the spare ones.
    memcpy((uint8_t *)self->codes + i * size, &code, sizeof code);
  }
}

typedef void code_maker(filler *self, int64_t index, int64_t count);

static void make_codes_portably(filler *self, int64_t index, int64_t count) {
  make_codes(self, index, count);
}

#ifdef __x86_64__
// The same bits, without a library call for each fused multiply-add.
__attribute__((target("fma"))) static void make_codes_with_fma(filler *self, int64_t index,
                                                               int64_t count) {
  make_codes(self, index, count);
}

static code_maker *best_maker(void) {
  return __builtin_cpu_supports("fma") ? make_codes_with_fma : make_codes_portably;
}
#else
static code_maker *best_maker(void) { return make_codes_portably; }
#endif

void nbk_fill_cpu(const nbk_fill_plan *plan) {
  nbk_walk rows = plan->walk;
  const nbk_axis row = nbk_walk_take(&rows, 0);
  const int64_t row_count = nbk_walk_count(&rows);
  code_maker *const make = best_maker();
  filler self;
  self.rule = plan->rule;
  self.stream = nbk_stream_open(&plan->source);
  self.codec = nbk_cpu_codec_best();
  self.index_step = row.step.in;
  const bool is_constant = plan->rule.method == NBK_FILL_CONSTANT;
  if (is_constant) make(&self, 0, nbk_min(CHUNK, row.extent));
  for (int64_t i = 0; i < row_count; ++i) {
    const nbk_place start = nbk_walk_at(&rows, i);
    for (int64_t done = 0; done < row.extent; done += CHUNK) {
      const nbk_strip strip = {start.out + done * row.step.out, row.step.out,
                               nbk_min(CHUNK, row.extent - done), plan->rule.format.bits};
      if (!is_constant) make(&self, start.in + done * row.step.in, strip.count);
      nbk_cpu_write_codes(plan->out, strip, self.codes);
    }
  }
}
