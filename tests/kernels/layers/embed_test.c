// nbk_embed against the rows of nbk_weight_dequantize, bit for bit.
#include <stdio.h>

#include "tests/kernels/common/weights.h"
#include "tests/support/op.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

TestSuite(embed, .init = test_require_backend);
TestSuite(embed_sweep, .init = test_require_backend);

// The table. A case has a row for each token, and no `in`.
typedef struct settings {
  const char *scheme;
  int64_t rows;
  bool is_in_place;
  bool is_noise;  // Any bits at all in the codes and quant params.
  float scale;
} settings;

typedef struct embed {
  op_case which;
  settings own;
  test_weight table;
  test_tensor whole, ids, out;
} embed;

static void fill(const test_call *call, uint64_t *random) {
  const embed *self = call->parameters;
  const int64_t rows = self->own.rows;
  // In an i64, the last is a good id in its low half.
  const int64_t edges[] = {rows - 1, 0, rows, -1, (INT64_C(1) << 32) + 1};
  for (int64_t i = 0; i < self->which.rows; ++i) {
    const int64_t id = i < COUNT_OF(edges) ? edges[i] : random_int(random, 0, (int32_t)rows);
    test_set(&self->ids.expected, i, (uint64_t)id);
  }
}

static void predict(const test_call *call) {
  const embed *self = call->parameters;
  for (int64_t i = 0; i < self->which.rows; ++i) {
    const uint64_t id = test_get(&self->ids.expected, i);
    for (int64_t column = 0; column < self->which.columns; ++column) {
      if (id < (uint64_t)self->own.rows && self->own.scale) {
        const float value =
            (float)value_at(&self->whole.expected, (int64_t)id, column) * self->own.scale;
        set_code_at(
            &self->out.expected, i, column,
            oracle_code(self->which.out, value, NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN));
      } else if (id < (uint64_t)self->own.rows) {
        set_code_at(&self->out.expected, i, column,
                    code_at(&self->whole.expected, (int64_t)id, column));
      } else {
        test_predict_fault(NBK_FAULT_INDEX);
        set_value_at(&self->out.expected, i, column,
                     test_poisons() ? NAN : copysign(0, self->own.scale));
      }
    }
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const embed *self = call->parameters;
  const nbk_embed_options options = {sizeof options, .scale = self->own.scale};
  return nbk_embed(exec, &self->out.view, &self->table.weight, &self->ids.view,
                   options.scale ? &options : NULL);
}

static test_call create(void *state, op_case which) {
  embed *self = state;
  const settings own = *(const settings *)which.settings;
  *self = (embed){
      .which = which,
      .own = own,
      .whole =
          test_tensor_create(own.scale ? NBK_F32 : which.out, CONTIGUOUS(own.rows, which.columns)),
      .ids = test_tensor_create(which.rows % 2 ? NBK_I64 : NBK_I32,
                                place_vector(which.where, which.rows)),
      .out = test_tensor_create(which.out, place_matrix(which.where, which.rows, which.columns))};
  test_call call = {"", self, {&self->ids}, {&self->out}, fill, predict, run};
  snprintf(call.label, sizeof call.label, "embed: [%d, %d] of %s%s to %s, %s", (int)own.rows,
           (int)which.columns, own.scheme, own.is_in_place ? " in place" : "",
           nbk_dtype_name(which.out), placement_name(which.where));
  uint64_t seed = 1;
  test_weight_init(&self->table, weight_scheme_named(own.scheme),
                   which.rows % 2 ? NBK_F16 : NBK_BF16, own.rows, which.columns, which.where, seed);
  for (int i = CODES; own.is_noise && i < PARTS; ++i) {
    if (i != GROUP_INDEX) test_tensor_scramble(&self->table.parts[i], &seed);
  }
  REQUIRE_OK(test_weight_make(&self->table, own.is_in_place, NULL));
  surround(&self->whole, 0);
  test_tensor_upload(&self->whole);
  REQUIRE_OK(nbk_weight_dequantize(NULL, &self->whole.view, &self->table.weight, NULL));
  test_tensor_verify_guards(&self->whole, call.label);
  return call;
}

static void destroy(void *state) {
  embed *self = state;
  test_tensor *all[] = {&self->whole, &self->ids, &self->out};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
  test_weight_destroy(&self->table);
}

static nbk_status run_with_options(const void *state, const void *options) {
  const embed *self = state;
  return nbk_embed(NULL, &self->out.view, &self->table.weight, &self->ids.view, options);
}

static const test_op op = {sizeof(embed), create, destroy, run_with_options,
                           .options_bytes = sizeof(nbk_embed_options)};

Test(embed, in_every_way) {
  const settings plain = {"plain", 37, .is_in_place = true};
  const settings indexed = {"u4 act-order", .rows = 37};
  check_op_in_every_way(&op, (op_case){9, 300, .out = NBK_BF16, .settings = &plain},
                        (op_case){8, 256, .out = NBK_F32, STRIDED, &indexed});
}

Test(embed_sweep, empty_and_small_in_every_layout) {
  check_op_layouts(&op,
                   (op_case){6, 64, .out = NBK_F16, .settings = &(settings){"i4 g32", .rows = 5}});
}

Test(embed_sweep, every_scheme_packed_and_in_place) {
  int i = 0;
  for (const weight_scheme *scheme = weight_schemes; scheme->name; ++scheme, ++i) {
    settings table = {scheme->name, 35, .is_noise = i % 5 == 4};
    const op_case which = {14 + i % 2, i % 4 ? 300 : 1152, .out = float_formats[i % 3],
                           i % PLACEMENTS, &table};
    if (scheme->scales) check_op(&op, which);
    table.is_in_place = true;
    if (works_in_place(scheme)) check_op(&op, which);
  }
}

Test(embed, plain_tables_in_every_format_and_layout) {
  const settings table = {"plain", 19, true, .is_noise = true};
  for (int i = 0; i < 3 * PLACEMENTS; ++i)
    check_op(&op, (op_case){8 + i % 2, 67, .out = float_formats[i % 3], i / 3, &table});
}

// The largest scale takes some values past the range of f16.
Test(embed, a_scale_comes_before_the_rounding) {
  for (int i = 0; i < 6; ++i) {
    const settings table = {i % 2 ? "plain" : "i4 g32", 9, i % 2, .scale = i < 3 ? -33.94F : 3e7F};
    check_op(&op, (op_case){7, 64, .out = float_formats[i % 3], .settings = &table});
  }
}

Test(embed, extents_of_zero_and_one) {
  for (int i = 0; i < 12; ++i) {
    const int64_t small = i / 6;
    const settings table = {i % 2 ? "plain" : "i4 g32", i % 3 == 0 ? small : 5,
                            .is_in_place = i % 2};
    check_op(&op, (op_case){i % 3 == 2 ? small : 7, i % 3 == 1 ? small : 64, .out = NBK_F16,
                            .settings = &table});
  }
}

// The third id is the first bad one.
Test(embed, only_a_bad_id_is_a_fault) {
  const settings table = {"i4 g32", .rows = 5};
  check_op_in_every_way(&op, (op_case){2, 64, .out = NBK_F32, .settings = &table},
                        (op_case){3, 64, .out = NBK_F32, .settings = &table});
}

Test(embed, refusals) {
  const op_case which = {4, 8, .out = NBK_BF16,
                         .settings = &(settings){"plain", 4, .is_in_place = true}};
  check_op_options(&op, which);
  embed self;
  create(&self, which);
  const nbk_weight *table = &self.table.weight;
  const nbk_view *out = &self.out.view;
  const nbk_view *ids = &self.ids.view;
  EXPECT_REFUSAL(nbk_embed(NULL, out, NULL, ids, NULL), NBK_INVALID, "table is NULL");
  EXPECT_REFUSAL(nbk_embed(NULL, out, table, out, NULL), NBK_UNSUPPORTED, "i32 or i64");
  EXPECT_REFUSAL(nbk_embed(NULL, &self.table.source.codes, table, ids, NULL), NBK_INVALID,
                 "out and table overlap");
  const nbk_embed_options not_finite = {sizeof not_finite, .scale = NAN};
  EXPECT_REFUSAL(nbk_embed(NULL, out, table, ids, &not_finite), NBK_INVALID, "options->scale");
  nbk_view narrow = *out;
  narrow.shape[1] = 7;
  EXPECT_REFUSAL(nbk_embed(NULL, &narrow, table, ids, NULL), NBK_INVALID, "8 along axis 1");
  destroy(&self);
}
