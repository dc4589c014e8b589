#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/cpu/codec.h"
#include "cpp/kernels/common/cpu/codes.h"
#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/convert/cast/plan.h"

enum {
  CHUNK = 512,            // Its codes and values stay in L1.
  TRANSPOSED_CHUNK = 64,  // Each element read brings a cache line, which must last a few rows.
  STREAMING_ROW = 4096,   // Shorter rows would spend their time in the fence after each.
};

// An f32 output this long would leave the cache before anyone read it.
static const int64_t streaming_count = 4 << 20;

typedef struct caster {
  const nbk_cast_plan *plan;
  const nbk_cpu_codec *codec;
  nbk_encoding encoding;
  nbk_place step;
  bool decodes_into_out;
  uint64_t gathered[CHUNK];
  uint64_t values[CHUNK];
  uint64_t encoded[CHUNK];
} caster;

// Returns the converted codes, which are in `place` unless they are `codes` unchanged.
static const void *convert(caster *self, void *place, const void *codes, int64_t count) {
  const nbk_format to = self->plan->to;
  const nbk_format from = self->plan->from;
  if (to.dtype == from.dtype && to.kind == NBK_KIND_UNSIGNED) return codes;
  if (!nbk_is_narrow(to) || !nbk_is_narrow(from)) {
    nbk_cpu_decode_wide(from.dtype, self->values, codes, count);
    nbk_cpu_encode_wide(self->encoding, place, from.kind, self->values, count);
  } else if (self->decodes_into_out) {
    self->codec->decode(from.dtype, place, codes, count);
  } else if (from.dtype == NBK_F32 && !self->plan->in_place) {
    self->codec->encode(self->encoding, place, codes, count);
  } else {
    self->codec->decode(from.dtype, self->values, codes, count);
    self->codec->encode(self->encoding, place, self->values, count);
  }
  return place;
}

static void cast_chunk(caster *self, nbk_place at, int64_t count) {
  const nbk_cast_plan *plan = self->plan;
  const nbk_strip source = {at.in, self->step.in, count, plan->from.bits};
  const nbk_strip target = {at.out, self->step.out, count, plan->to.bits};
  const void *codes = nbk_cpu_read_codes(plan->in, source, self->gathered);
  void *place = nbk_cpu_place_codes(plan->out, target, self->encoded);
  nbk_cpu_write_codes(plan->out, target, convert(self, place, codes, count));
}

static nbk_place advance(nbk_place at, nbk_place step, int64_t steps) {
  return (nbk_place){at.out + steps * step.out, at.in + steps * step.in};
}

static bool streams(const caster *self, nbk_axis inner) {
  const nbk_cast_plan *plan = self->plan;
  return self->decodes_into_out && self->codec->decode_streaming && plan->from.bits == 16 &&
         inner.step.out == 1 && inner.step.in == 1 && inner.extent >= STREAMING_ROW &&
         nbk_walk_count(&plan->walk) >= streaming_count;
}

static void cast_all(caster *self) {
  const nbk_cast_plan *plan = self->plan;
  nbk_walk outer = plan->walk;
  // Going across the rows before going along them makes a transposition reuse its cache lines.
  const nbk_axis across =
      nbk_walk_take(&outer, plan->transposed_axis ? plan->transposed_axis : outer.rank);
  const nbk_axis inner = nbk_walk_take(&outer, 0);
  const int64_t chunk = plan->transposed_axis ? TRANSPOSED_CHUNK : CHUNK;
  const int64_t rows = nbk_walk_count(&outer);
  const bool streaming = streams(self, inner);
  self->step = inner.step;
  for (int64_t row = 0; row < rows; ++row) {
    const nbk_place start = nbk_walk_at(&outer, row);
    if (streaming) {
      self->codec->decode_streaming(plan->from.dtype, plan->out + start.out * 4,
                                    plan->in + start.in * 2, inner.extent);
      continue;
    }
    for (int64_t done = 0; done < inner.extent; done += chunk) {
      const nbk_place first = advance(start, inner.step, done);
      for (int64_t i = 0; i < across.extent; ++i) {
        cast_chunk(self, advance(first, across.step, i), nbk_min(chunk, inner.extent - done));
      }
    }
  }
}

void nbk_cast_cpu(const nbk_cast_plan *plan) {
  caster self;
  self.plan = plan;
  self.codec = nbk_cpu_codec_best();
  self.encoding = (nbk_encoding){plan->to.dtype, plan->overflow, plan->rounding};
  self.decodes_into_out =
      plan->to.dtype == NBK_F32 && !nbk_saturates(plan->to, plan->overflow) && !plan->in_place;
  const fenv_t callers = nbk_enter_default_mode();
  cast_all(&self);
  fesetenv(&callers);
}
