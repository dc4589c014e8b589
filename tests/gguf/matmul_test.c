// Every block type, loaded in part, packed and multiplied, against the gguf package's values.
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/gguf/block_types.h"
#include "tests/support/files.h"
#include "tests/support/harness.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

static void set_up(void) {
  test_require_backend();
  test_enter_scratch_folder();
}

TestSuite(gguf_matmul, .init = set_up, .fini = test_remove_scratch_folder);

// A stored row is PIECES golden rows. N of them are loaded, from FIRST.
enum { STORED_ROWS = 44, FIRST = 5, N = 37, PIECES = 3, K = PIECES * COLUMNS };

typedef struct product {
  golden_rows golden;
  int pieces[STORED_ROWS][PIECES];
  float scale;  // The file's "w.scale", or 1.
  loaded_weight loaded;
  test_tensor buffer;
  nbk_weight weight;
  test_tensor x;
  test_tensor out;
} product;

static void load(product *self, const block_type *type) {
  const bool has_scale = self->scale != 1;
  uint64_t random = type->id;
  read_golden_rows(&self->golden, type);
  gguf_start(1 + has_scale, 0);
  ADD_RECORD("w.weight", type->id, 32, K, STORED_ROWS);
  if (has_scale) ADD_RECORD("w.scale", GGML_F32, 0, 1);
  gguf_add_data(32, &self->scale, sizeof self->scale);
  gguf_add_data(32, NULL, 0);
  for (int row = 0; row < STORED_ROWS; ++row) {
    for (int i = 0; i < PIECES; ++i) {
      const int piece = random_int(&random, 0, (i == row % 2 ? MODEST_ROWS : ORDINARY_ROWS) - 1);
      self->pieces[row][i] = piece;
      gguf_add(self->golden.blocks[piece], self->golden.row_bytes);
    }
  }
  nbk_model *model = finish_model();
  REQUIRE_OK(load_weight(&self->loaded, model, "w.weight", FIRST, N));
  nbk_model_close(model);
}

static void pack(product *self) {
  nbk_quantized source = self->loaded.parts;
  nbk_tensor copies[NBK_QUANTIZED_PARTS] = {0};
  for (int i = 0; i < NBK_QUANTIZED_PARTS; ++i) {
    nbk_view *part = nbk_quantized_part(&source, i);
    if (!nbk_view_is_present(part)) continue;
    REQUIRE_OK(
        nbk_tensor_create(&copies[i], part->dtype, test_device(), part->rank, part->shape, NULL));
    REQUIRE_OK(nbk_copy(NULL, &copies[i].view, part));
    *part = copies[i].view;
  }
  uint64_t bytes;
  REQUIRE_OK(nbk_weight_packed_size(&bytes, &source, test_device(), NULL));
  self->buffer = test_tensor_create(NBK_U8, CONTIGUOUS((int64_t)bytes));
  test_tensor_scramble(&self->buffer, &(uint64_t){1});
  test_tensor_upload(&self->buffer);
  REQUIRE_OK(nbk_weight_pack(NULL, &self->weight, &self->buffer.view, &source, NULL));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  for (int i = 0; i < NBK_QUANTIZED_PARTS; ++i) nbk_tensor_destroy(&copies[i]);
}

static void fill(const test_call *call, uint64_t *random) {
  const nbk_view *x = &call->inputs[0]->expected;
  for (int64_t i = 0; i < nbk_view_count(x); ++i) {
    const int exponent = random_int(random, -2, 0);
    test_set(x, i, oracle_code_near(x->dtype, exponent, random_bits(random)));
  }
}

// A bound here is the most that the magnitudes of a weight's terms can add up to.
static test_estimate weight_at(const product *self, int row, int column) {
  const int piece = self->pieces[FIRST + row][column / COLUMNS];
  const double value = (double)self->golden.values[piece][column % COLUMNS] * self->scale;
  const nbk_view *offsets = &self->loaded.parts.offsets;
  const int64_t group = (row * K + column) / self->loaded.parts.group[1];
  const double offset =
      offsets->dtype ? oracle_double(offsets->dtype, test_get(offsets, group)) : 0;
  return (test_estimate){value, fabs(value - offset) + fabs(offset)};
}

static void predict(const test_call *call) {
  static double x[32][K];
  const product *self = call->parameters;
  const int64_t tokens = self->x.view.shape[0];
  for (int64_t i = 0; i < tokens * K; ++i)
    x[i / K][i % K] = oracle_double(self->x.view.dtype, test_get(&self->x.expected, i));
  memset(self->out.estimates, 0, (size_t)tokens * N * sizeof(test_estimate));
  for (int row = 0; row < N; ++row) {
    for (int column = 0; column < K; ++column) {
      const test_estimate weight = weight_at(self, row, column);
      for (int64_t token = 0; token < tokens; ++token) {
        test_estimate *sum = &self->out.estimates[token * N + row];
        sum->value += x[token][column] * weight.value;
        sum->bound += MATMUL_SUM_EPSILONS(K) * FLT_EPSILON * fabs(x[token][column]) * weight.bound;
      }
    }
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const product *self = call->parameters;
  return nbk_matmul(exec, &self->out.view, &self->x.view, &self->weight, NULL);
}

static void multiply(product *self, const block_type *type, nbk_dtype x, int64_t tokens) {
  self->x = test_tensor_create(x, CONTIGUOUS(tokens, K));
  self->out = test_tensor_create(NBK_F32, CONTIGUOUS(tokens, N));
  self->out.estimates = calloc((size_t)tokens * N, sizeof(test_estimate));
  REQUIRE(self->out.estimates, "out of memory");
  test_call call = {.parameters = self,
                    .inputs = {&self->x},
                    .outputs = {&self->out},
                    .fill = fill,
                    .predict = predict,
                    .run = run};
  snprintf(call.label, sizeof call.label, "%s times %g, %d rows of %s", type->name, self->scale,
           (int)tokens, nbk_dtype_name(x));
  test_directly(&call, type->id);
  test_tensor_destroy(&self->x);
  test_tensor_destroy(&self->out);
}

static void check_every_type(float scale) {
  for (const block_type *type = block_types; type->name; ++type) {
    product self = {.scale = scale};
    load(&self, type);
    pack(&self);
    multiply(&self, type, NBK_BF16, 1);
    multiply(&self, type, NBK_F16, 5);
    multiply(&self, type, NBK_BF16, 19);
    test_tensor_verify_guards(&self.buffer, type->name);
    test_tensor_destroy(&self.buffer);
    nbk_tensor_destroy(&self.loaded.backing);
  }
}

Test(gguf_matmul, every_type) { check_every_type(1); }
Test(gguf_matmul, every_type_with_a_scale) { check_every_type(-3.1e-4F); }
