// Each sum is the dot products of its chunks, added in order, whatever block it falls in.
#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/kernels/common/cpu/codes.h"
#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/common/math/activation.h"
#include "cpp/kernels/common/math/rms.h"
#include "cpp/kernels/common/math/row_floats.h"
#include "cpp/kernels/matmul/cpu/decoder.h"
#include "cpp/kernels/matmul/plan.h"

// A decoded chunk of a weight serves TOKENS rows of x, and one of x serves ROWS rows of a weight.
enum { TOKENS = 8, ROWS = 256, LINE = 64 };

typedef struct range {
  int64_t first;
  int64_t count;
} range;

typedef struct block {
  _Alignas(LINE) float x[TOKENS][NBK_CHUNK];
  float scratch[NBK_CHUNK];
  float sums[2][TOKENS][ROWS];
  float roots[TOKENS];  // What the norm divides each row by.
  nbk_decoder decoders[2];
  range tokens;
  range rows;
} block;

static range part_of(int64_t extent, int64_t first, int64_t most) {
  return (range){first, nbk_min(extent - first, most)};
}

static nbk_strip strip_of(const nbk_rows *rows, range columns) {
  const int32_t bits = nbk_dtype_bits(rows->dtype);
  return (nbk_strip){0, rows->column_bytes / (bits / 8), columns.count, bits};
}

static void load(const nbk_rows *rows, int64_t row, range columns, float *values) {
  uint32_t scratch[NBK_CHUNK];
  const void *codes = nbk_cpu_read_codes(nbk_address_in(rows, row, columns.first),
                                         strip_of(rows, columns), scratch);
  nbk_cpu_codec_best()->decode(rows->dtype, values, codes, columns.count);
}

static void store(const nbk_rows *rows, int64_t row, range columns, const float *values) {
  uint32_t codes[ROWS];
  const nbk_encoding encoding = {rows->dtype, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN};
  nbk_cpu_codec_best()->encode(encoding, codes, values, columns.count);
  nbk_cpu_write_codes(nbk_address_in(rows, row, columns.first), strip_of(rows, columns), codes);
}

static void find_roots(const nbk_matmul_plan *plan, block *self) {
  for (int64_t token = 0; token < self->tokens.count; ++token) {
    float squares = 0;
    for (int64_t first = 0; first < plan->columns; first += NBK_CHUNK) {
      const range columns = part_of(plan->columns, first, NBK_CHUNK);
      load(&plan->x, self->tokens.first + token, columns, self->scratch);
      squares += nbk_vector_loops_best()->dot(self->scratch, self->scratch, columns.count);
    }
    self->roots[token] = sqrtf(nbk_guard_squares(squares) / (float)plan->columns + plan->epsilon);
  }
}

static void scale_x(const nbk_matmul_plan *plan, int64_t token, range columns, float *x) {
  for (int64_t first = 0; first < columns.count; first += NBK_TILE_K) {
    const float scale =
        nbk_float_in(&plan->x_scales, token, (columns.first + first) / plan->x_group);
    for (int64_t i = first; i < nbk_min(first + NBK_TILE_K, columns.count); ++i) x[i] *= scale;
  }
}

static void load_x(const nbk_matmul_plan *plan, block *self, range columns) {
  if (plan->norm.data) load(&plan->norm, 0, columns, self->scratch);
  for (int64_t token = 0; token < self->tokens.count; ++token) {
    float *x = self->x[token];
    load(&plan->x, self->tokens.first + token, columns, x);
    if (plan->x_scales.data) scale_x(plan, self->tokens.first + token, columns, x);
    if (!plan->norm.data) continue;
    for (int64_t i = 0; i < columns.count; ++i) x[i] = x[i] * self->scratch[i] / self->roots[token];
    nbk_round_floats(plan->x.dtype, x, columns.count);
  }
}

static void find_sums(const nbk_matmul_plan *plan, block *self) {
  const nbk_vector_loops *loops = nbk_vector_loops_best();
  memset(self->sums, 0, sizeof self->sums);
  for (int64_t first = 0; first < plan->columns; first += NBK_CHUNK) {
    const range columns = part_of(plan->columns, first, NBK_CHUNK);
    load_x(plan, self, columns);
    for (int i = 0; i < plan->matrices; ++i) {
      for (int64_t row = 0; row < self->rows.count; ++row) {
        nbk_decode_chunk(&self->decoders[i], self->rows.first + row, first, columns.count,
                         self->scratch);
        for (int64_t token = 0; token < self->tokens.count; ++token)
          self->sums[i][token][row] += loops->dot(self->x[token], self->scratch, columns.count);
      }
    }
  }
}

static void add(const nbk_rows *addend, int64_t row, block *self, float *sums) {
  if (!addend->data) return;
  load(addend, row, self->rows, self->scratch);
  for (int64_t i = 0; i < self->rows.count; ++i) sums[i] += self->scratch[i];
}

static void finish(const nbk_matmul_plan *plan, block *self, int64_t token) {
  float *results = self->sums[0][token];
  for (int i = 0; i < plan->matrices; ++i) add(&plan->bias[i], 0, self, self->sums[i][token]);
  for (int64_t i = 0; i < self->rows.count; ++i) {
    const float up = plan->matrices == 2 ? self->sums[1][token][i] : 1;
    results[i] = nbk_activate_pair(plan->activation, plan->limit, results[i], up);
  }
  add(&plan->residual, self->tokens.first + token, self, results);
  store(&plan->out, self->tokens.first + token, self->rows, results);
}

static void multiply(const nbk_matmul_plan *plan) {
  block self;
  for (int i = 0; plan->columns > 0 && i < plan->matrices; ++i)
    nbk_decoder_init(&self.decoders[i], &plan->matrix[i].quantized, plan->x.dtype);
  for (int64_t token = 0; token < plan->tokens; token += TOKENS) {
    self.tokens = part_of(plan->tokens, token, TOKENS);
    if (plan->norm.data) find_roots(plan, &self);
    for (int64_t row = 0; row < plan->rows; row += ROWS) {
      self.rows = part_of(plan->rows, row, ROWS);
      self.rows.first += plan->first_row;
      find_sums(plan, &self);
      for (int64_t i = 0; i < self.tokens.count; ++i) finish(plan, &self, i);
    }
  }
}

// Both parts compared here have 32-bit elements.
static nbk_status check_equal(const char *op, const nbk_matmul_plan *plan, int part, int64_t count,
                              const char *what) {
  const nbk_part *a = &plan->matrix[0].quantized.parts[part];
  const nbk_part *b = &plan->matrix[1].quantized.parts[part];
  for (int64_t i = 0; a->data && i < count; ++i) {
    if (nbk_read_element(a->data, a->start + i * a->step, 32) ==
        nbk_read_element(b->data, b->start + i * b->step, 32))
      continue;
    return NBK_FAIL(NBK_INVALID, op,
                    "the %s of weight and options->up differ at element %d; they must be equal",
                    what, (int)i);
  }
  return NBK_OK;
}

nbk_status nbk_matmul_cpu(const char *op, const nbk_matmul_plan *plan) {
  if (plan->matrices == 2) {
    const int64_t levels = INT64_C(1) << nbk_dtype_bits(plan->layout.codes);
    NBK_TRY(check_equal(op, plan, NBK_PART_TABLE, levels, "tables"));
    NBK_TRY(check_equal(op, plan, NBK_PART_GROUP_INDEX, plan->columns, "group indices"));
  }
  const fenv_t callers = nbk_enter_default_mode();
  for (int32_t index = 0; index < plan->batch; ++index) {
    const nbk_matmul_plan entry = nbk_batch_entry(plan, index);
    multiply(&entry);
  }
  fesetenv(&callers);
  return NBK_OK;
}
