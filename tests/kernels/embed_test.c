// nbk_embed against the rows of nbk_weight_dequantize, bit for bit.
#include <stdio.h>

#include "tests/kernels/weights.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

TestSuite(embed, .init = test_require_backend);
TestSuite(embed_sweep, .init = test_require_backend);

static const nbk_dtype formats[] = {NBK_F32, NBK_F16, NBK_BF16};

typedef struct embed_case {
  const char *scheme;
  int64_t rows;
  int64_t columns;
  int64_t tokens;
  nbk_dtype out;
  placement where;
  bool is_in_place;
  bool is_noise;  // Any bits at all in the codes and factors.
} embed_case;

typedef struct embed {
  embed_case which;
  test_weight table;
  test_tensor whole, ids, out;
} embed;

static void fill(const test_call *call, uint64_t *random) {
  const embed *self = call->parameters;
  const int64_t rows = self->which.rows;
  // In an i64, the last is a good id in its low half.
  const int64_t edges[] = {rows - 1, 0, rows, -1, (INT64_C(1) << 32) + 1};
  for (int64_t i = 0; i < self->which.tokens; ++i) {
    const int64_t id = i < COUNT_OF(edges) ? edges[i] : random_int(random, 0, (int32_t)rows);
    test_set(&self->ids.expected, i, (uint64_t)id);
  }
}

static void predict(const test_call *call) {
  const embed *self = call->parameters;
  for (int64_t i = 0; i < self->which.tokens; ++i) {
    const uint64_t id = test_get(&self->ids.expected, i);
    for (int64_t column = 0; column < self->which.columns; ++column) {
      if (id < (uint64_t)self->which.rows) {
        set_code_at(&self->out.expected, i, column,
                    code_at(&self->whole.expected, (int64_t)id, column));
      } else {
        test_predict_fault(NBK_FAULT_INDEX);
        set_value_at(&self->out.expected, i, column, test_poisons() ? NAN : 0);
      }
    }
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const embed *self = call->parameters;
  return nbk_embed(exec, &self->out.view, &self->table.weight, &self->ids.view, NULL);
}

static test_call create(embed *self, embed_case which) {
  *self = (embed){
      .which = which,
      .whole = test_tensor_create(which.out, CONTIGUOUS(which.rows, which.columns)),
      .ids = test_tensor_create(which.tokens % 2 ? NBK_I64 : NBK_I32,
                                place_vector(which.where, which.tokens)),
      .out = test_tensor_create(which.out, place_matrix(which.where, which.tokens, which.columns))};
  test_call call = {"", self, {&self->ids}, {&self->out}, fill, predict, run};
  snprintf(call.label, sizeof call.label, "embed: [%d, %d] of %s%s to %s, %s", (int)which.rows,
           (int)which.columns, which.scheme, which.is_in_place ? " in place" : "",
           nbk_dtype_name(which.out), placement_name(which.where));
  uint64_t seed = 1;
  test_weight_init(&self->table, weight_scheme_named(which.scheme),
                   which.tokens % 2 ? NBK_F16 : NBK_BF16, which.rows, which.columns, which.where,
                   seed);
  for (int i = CODES; which.is_noise && i < PARTS; ++i) {
    if (i != GROUP_INDEX) test_tensor_scramble(&self->table.parts[i], &seed);
  }
  REQUIRE_OK(test_weight_make(&self->table, which.is_in_place, NULL));
  surround(&self->whole, 0);
  test_tensor_upload(&self->whole);
  REQUIRE_OK(nbk_weight_dequantize(NULL, &self->whole.view, &self->table.weight, NULL));
  test_tensor_verify_guards(&self->whole, call.label);
  return call;
}

static void destroy(embed *self) {
  test_tensor *all[] = {&self->whole, &self->ids, &self->out};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
  test_weight_destroy(&self->table);
}

static void check(embed_case which, void (*how)(const test_call *, uint64_t)) {
  embed self;
  const test_call call = create(&self, which);
  how(&call, (uint64_t)(which.rows + which.columns));
  destroy(&self);
}

Test(embed, in_every_way) {
  const embed_case cases[] = {{"plain", 37, 300, 9, NBK_BF16, .is_in_place = true},
                              {"u4 act-order", 37, 256, 8, NBK_F32, .where = STRIDED}};
  embed both[2];
  test_call calls[2];
  for (int i = 0; i < 2; ++i) {
    check(cases[i], test_every_way);
    calls[i] = create(&both[i], cases[i]);
  }
  test_in_two_threads(&calls[0], &calls[1]);
  for (int i = 0; i < 2; ++i) destroy(&both[i]);
}

Test(embed_sweep, every_scheme_packed_and_in_place) {
  int i = 0;
  for (const weight_scheme *scheme = weight_schemes; scheme->name; ++scheme, ++i) {
    embed_case which = {
        scheme->name,          35, i % 4 ? 300 : 1152, 14 + i % 2, formats[i % 3], i % PLACEMENTS,
        .is_noise = i % 5 == 4};
    if (scheme->scales) check(which, test_directly);
    which.is_in_place = true;
    if (works_in_place(scheme)) check(which, test_directly);
  }
}

Test(embed, plain_tables_in_every_format_and_layout) {
  for (int i = 0; i < 3 * PLACEMENTS; ++i)
    check((embed_case){"plain", 19, 67, 8 + i % 2, formats[i % 3], i / 3, true, true},
          test_directly);
}

Test(embed, extents_of_zero_and_one) {
  for (int i = 0; i < 12; ++i) {
    const int64_t small = i / 6;
    check((embed_case){i % 2 ? "plain" : "i4 g32", i % 3 == 0 ? small : 5, i % 3 == 1 ? small : 64,
                       i % 3 == 2 ? small : 7, NBK_F16, .is_in_place = i % 2},
          test_directly);
  }
}

// The third id is the first bad one.
Test(embed, only_a_bad_id_is_a_fault) {
  for (int64_t tokens = 2; tokens <= 3; ++tokens)
    check((embed_case){"i4 g32", 5, 64, tokens, .out = NBK_F32}, test_every_way);
}

Test(embed, refusals) {
  embed self;
  create(&self, (embed_case){"plain", 4, 8, 4, NBK_BF16, .is_in_place = true});
  const nbk_weight *table = &self.table.weight;
  const nbk_view *out = &self.out.view;
  const nbk_view *ids = &self.ids.view;
  const nbk_embed_options options = {sizeof options, 1};
  EXPECT_REFUSAL(nbk_embed(NULL, out, table, ids, &options), NBK_UNSUPPORTED, "flags");
  EXPECT_REFUSAL(nbk_embed(NULL, out, NULL, ids, NULL), NBK_INVALID, "table is NULL");
  EXPECT_REFUSAL(nbk_embed(NULL, out, table, out, NULL), NBK_UNSUPPORTED, "i32 or i64");
  EXPECT_REFUSAL(nbk_embed(NULL, &self.table.source.codes, table, ids, NULL), NBK_INVALID,
                 "out and table overlap");
  nbk_view narrow = *out;
  narrow.shape[1] = 7;
  EXPECT_REFUSAL(nbk_embed(NULL, &narrow, table, ids, NULL), NBK_INVALID, "8 along axis 1");
  destroy(&self);
}
