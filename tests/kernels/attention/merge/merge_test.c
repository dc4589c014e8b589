// nbk_attention_merge against its formula in double precision. Parts that are left out hold NaN.
#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/harness.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

TestSuite(merge, .init = test_require_backend);
TestSuite(large_merge, .init = test_require_backend);

enum { PLAIN, SHIFTED, PERMUTED, SPREAD, REVERSED, LAYOUTS };
enum { ORDINARY, LARGEST, NOT_FINITE };

static const nbk_dtype formats[] = {NBK_F32, NBK_F16, NBK_BF16};

typedef struct merge_case {
  int64_t shape[4];  // Of the parts.
  nbk_dtype in;
  nbk_dtype out;
  int layout;
  int values;
  bool is_base_2;
  bool lacks_lse;
} merge_case;

typedef struct merge {
  merge_case which;
  test_tensor parts, part_lses, out, lse;
} merge;

static test_layout lay_out(int how, int32_t rank, const int64_t *shape) {
  test_layout layout = contiguous(rank, shape);
  if (how == SHIFTED) layout.byte_shift = rank;
  if (how == PERMUTED) {
    layout.strides[0] = layout.strides[1];
    layout.strides[1] *= shape[0];
  }
  for (int32_t axis = 0; how == SPREAD && axis < rank; ++axis) layout.strides[axis] *= 2;
  if (how == REVERSED) layout.strides[0] *= -1;
  return layout;
}

static void set_value(const nbk_view *view, int64_t index, double value) {
  test_set(view, index,
           oracle_code(view->dtype, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
}

static double value_at(const nbk_view *view, int64_t index) {
  return oracle_double(view->dtype, test_get(view, index));
}

static double largest(nbk_dtype dtype) {
  return oracle_double(dtype,
                       oracle_code(dtype, INFINITY, NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN));
}

static double draw_lse(const merge_case *which, int64_t row, uint64_t *random) {
  if (row % 7 == 3 || random_int(random, 0, 4) == 0)
    return random_int(random, 0, 1) ? INFINITY
                                    : -INFINITY;  // FlashAttention 2's empty part, or ours.
  if (which->values == NOT_FINITE && random_int(random, 0, 9) == 0) return NAN;
  // Two rows in three are far outside the range of an f32 exponential.
  return (double)(row % 3 - 1) * 500 + random_int(random, -3000, 3000) / 1e3;
}

static double draw_value(const merge_case *which, int64_t column, uint64_t *random) {
  if (which->values == LARGEST) return column % 2 ? largest(which->in) : -largest(which->in);
  if (which->values == NOT_FINITE && column < 2) return column ? NAN : -INFINITY;
  return random_int(random, -400000, 400000) / 1e5;
}

static void fill(const test_call *call, uint64_t *random) {
  const merge *self = call->parameters;
  const int64_t *shape = self->which.shape;
  for (int64_t i = 0; i < nbk_view_count(&self->part_lses.view); ++i) {
    const double lse = draw_lse(&self->which, i % (shape[1] * shape[2]), random);
    set_value(&self->part_lses.expected, i, lse);
    for (int64_t column = 0; column < shape[3]; ++column) {
      set_value(&self->parts.expected, i * shape[3] + column,
                isinf(lse) ? NAN : draw_value(&self->which, column, random));
    }
  }
}

static test_estimate estimate_value(const merge *self, int64_t row, int64_t column, double lse) {
  const int64_t *shape = self->which.shape;
  const double unit = self->which.is_base_2 ? log(2) : 1;
  double sum = 0;
  double bound = 0;
  for (int64_t part = 0; part < shape[0]; ++part) {
    const int64_t at = part * shape[1] * shape[2] + row;
    const double own = value_at(&self->part_lses.expected, at);
    if (isinf(own)) continue;
    const double term =
        exp((own - lse) * unit) * value_at(&self->parts.expected, at * shape[3] + column);
    sum += term;
    bound += fabs(term) * FLT_EPSILON * (MERGE_EPSILONS(shape[0]) + (lse - own));
  }
  if (!isfinite(sum) || sum == 0) return (test_estimate){sum, isfinite(bound) ? bound : 0};
  const nbk_dtype out = self->which.out;
  if (fabs(sum) - bound > largest(out)) return (test_estimate){copysign(largest(out), sum), 0};
  return (test_estimate){sum, bound + oracle_spacing(out, fabs(sum) + bound) / 2};
}

static void predict(const test_call *call) {
  const merge *self = call->parameters;
  const int64_t *shape = self->which.shape;
  const int64_t rows = shape[1] * shape[2];
  const double unit = self->which.is_base_2 ? log(2) : 1;
  for (int64_t row = 0; row < rows; ++row) {
    double total = 0;
    for (int64_t part = 0; part < shape[0]; ++part) {
      const double own = value_at(&self->part_lses.expected, part * rows + row);
      if (!isinf(own)) total += exp(own * unit);
    }
    const double lse = log(total) / unit;
    const double bound = FLT_EPSILON * (MERGE_EPSILONS(shape[0]) + fabs(lse));
    self->lse.estimates[row] = (test_estimate){lse, isfinite(lse) ? bound : 0};
    for (int64_t column = 0; column < shape[3]; ++column)
      self->out.estimates[row * shape[3] + column] = estimate_value(self, row, column, lse);
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const merge *self = call->parameters;
  const nbk_attention_merge_options options = {sizeof options,
                                               self->which.is_base_2 ? NBK_ATTENTION_LSE_BASE_2 : 0,
                                               self->which.lacks_lse ? NULL : &self->lse.view};
  return nbk_attention_merge(exec, &self->out.view, &self->parts.view, &self->part_lses.view,
                             options.flags || options.lse ? &options : NULL);
}

static test_tensor create_output(nbk_dtype dtype, test_layout layout) {
  test_tensor tensor = test_tensor_create(dtype, layout);
  tensor.estimates = calloc((size_t)nbk_view_count(&tensor.view) + 1, sizeof(test_estimate));
  REQUIRE(tensor.estimates, "out of memory");
  return tensor;
}

static test_call create(merge *self, merge_case which) {
  const int64_t *shape = which.shape;
  *self = (merge){which, test_tensor_create(which.in, lay_out(which.layout, 4, shape)),
                  test_tensor_create(NBK_F32, lay_out(which.layout, 3, shape)),
                  create_output(which.out, lay_out(which.layout, 3, shape + 1)),
                  create_output(NBK_F32, lay_out(which.layout, 2, shape + 1))};
  test_call call = {"",
                    self,
                    {&self->parts, &self->part_lses},
                    {&self->out, which.lacks_lse ? NULL : &self->lse},
                    fill,
                    predict,
                    run};
  snprintf(call.label, sizeof call.label, "merge: [%d, %d, %d, %d] of %s to %s, layout %d",
           (int)shape[0], (int)shape[1], (int)shape[2], (int)shape[3], nbk_dtype_name(which.in),
           nbk_dtype_name(which.out), which.layout);
  return call;
}

static void destroy(merge *self) {
  test_tensor *all[] = {&self->parts, &self->part_lses, &self->out, &self->lse};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
}

static void check(merge_case which, void (*how)(const test_call *, uint64_t)) {
  merge self;
  const test_call call = create(&self, which);
  how(&call, (uint64_t)(which.shape[0] + which.shape[3]));
  destroy(&self);
}

Test(merge, every_format_and_layout) {
  for (int i = 0; i < 9 * LAYOUTS; ++i) {
    check(
        (merge_case){{3, 5, 3, 72}, formats[i % 3], formats[i / 3 % 3], i / 9, .is_base_2 = i % 2},
        test_directly);
  }
}

Test(merge, random_shapes) {
  const int64_t sizes[] = {1, 7, 8, 16, 24, 64, 100, 128, 256, 512, 520, 1031, 1288};
  uint64_t random = 1;
  for (int i = 0; i < 4 * COUNT_OF(sizes); ++i) {
    merge_case which = {.in = formats[i % 3], .is_base_2 = i % 2, .lacks_lse = i % 5 == 0};
    for (int axis = 0; axis < 3; ++axis) which.shape[axis] = random_int(&random, 1, axis ? 6 : 11);
    which.shape[3] = sizes[i % COUNT_OF(sizes)];
    which.out = formats[random_int(&random, 0, 2)];
    which.layout = i < 3 * COUNT_OF(sizes) ? PLAIN : random_int(&random, 0, LAYOUTS - 1);
    check(which, test_directly);
  }
  check((merge_case){{300, 2, 2, 16}, NBK_BF16, .out = NBK_F32}, test_directly);
}

Test(merge, finite_results_saturate_and_others_pass_through) {
  for (int i = 0; i < 9 * 4; ++i) {
    check((merge_case){{5, 9, 4, 8},
                       formats[i % 3],
                       formats[i / 3 % 3],
                       i / 9 % 2,
                       .values = i < 18 ? LARGEST : NOT_FINITE},
          test_directly);
  }
}

Test(merge, any_extent_may_be_zero) {
  for (int i = 0; i < 8; ++i) {
    merge_case which = {{2, 3, 2, 16}, NBK_F16, NBK_BF16, .lacks_lse = i >= 4};
    which.shape[i % 4] = 0;
    check(which, test_directly);
  }
}

Test(merge, in_every_way) {
  check((merge_case){{2, 9, 4, 128}, NBK_BF16, NBK_BF16, .layout = PLAIN}, test_every_way);
  check((merge_case){{3, 4, 3, 20}, NBK_F32, NBK_F16, .layout = SPREAD}, test_every_way);
  merge both[2];
  const test_call first = create(&both[0], (merge_case){{2, 4, 2, 64}, NBK_F16, .out = NBK_F32});
  const test_call second = create(&both[1], (merge_case){{4, 3, 2, 9}, NBK_F32, .out = NBK_BF16});
  test_in_two_threads(&first, &second);
  for (int i = 0; i < 2; ++i) destroy(&both[i]);
}

static nbk_view first_of(nbk_view view) {
  --view.rank;
  memmove(view.shape, view.shape + 1, (size_t)view.rank * sizeof *view.shape);
  memmove(view.strides, view.strides + 1, (size_t)view.rank * sizeof *view.strides);
  return view;
}

// The plain call leaves its results in the expected views, so this also compares two layouts' bits.
Test(merge, in_place_and_in_any_layout_gives_the_same_bits) {
  for (int i = 0; i < 3 * LAYOUTS; ++i) {
    merge_case which = {
        {1 + i % 4, 5, 3, i % 2 ? 128 : 1048}, formats[i % 3], .out = formats[i % 3]};
    merge plain;
    merge other;
    const test_call call = create(&plain, which);
    test_directly(&call, 1);
    which.layout = i / 3;
    create(&other, which);
    test_tensor *inputs[] = {&other.parts, &other.part_lses};
    uint64_t random = 2;
    for (int j = 0; j < 2; ++j) {
      const nbk_view first = first_of(inputs[j]->expected);
      test_tensor_scramble(inputs[j], &random);
      REQUIRE_OK(nbk_copy(NULL, &inputs[j]->expected, &call.inputs[j]->expected));
      test_tensor_upload(inputs[j]);
      REQUIRE_OK(nbk_copy(NULL, &first, &call.outputs[j]->expected));
    }
    const nbk_view out = first_of(other.parts.view);
    const nbk_view lse = first_of(other.part_lses.view);
    REQUIRE_OK(nbk_attention_merge(
        NULL, &out, &other.parts.view, &other.part_lses.view,
        &(nbk_attention_merge_options){sizeof(nbk_attention_merge_options), 0, &lse}));
    for (int j = 0; j < 2; ++j) test_tensor_verify(inputs[j], call.label);
    destroy(&plain);
    destroy(&other);
  }
}

Test(merge, refusals) {
  merge self;
  const test_call call = create(&self, (merge_case){{2, 3, 4, 8}, NBK_F32, .out = NBK_F32});
  test_directly(&call, 1);
  const nbk_view *parts = &self.parts.view;
  const nbk_view *lses = &self.part_lses.view;
  const nbk_view *out = &self.out.view;
  nbk_view bad = *parts;
  nbk_attention_merge_options options = {sizeof options, NBK_ATTENTION_NOT_CAUSAL, NULL};
  EXPECT_REFUSAL(nbk_attention_merge(NULL, out, parts, lses, &options), NBK_UNSUPPORTED, "flags");
  EXPECT_REFUSAL(nbk_attention_merge(NULL, NULL, parts, lses, NULL), NBK_INVALID, "out is NULL");
  EXPECT_REFUSAL(nbk_attention_merge(NULL, out, out, lses, NULL), NBK_INVALID, "rank 4");
  bad.dtype = NBK_I32;
  EXPECT_REFUSAL(nbk_attention_merge(NULL, out, &bad, lses, NULL), NBK_UNSUPPORTED, "parts is i32");
  bad = *lses;
  bad.dtype = NBK_F16;
  EXPECT_REFUSAL(nbk_attention_merge(NULL, out, parts, &bad, NULL), NBK_UNSUPPORTED, "must be f32");
  bad = *lses;
  bad.shape[0] = 1;
  EXPECT_REFUSAL(nbk_attention_merge(NULL, out, parts, &bad, NULL), NBK_INVALID, "2 along axis 0");
  bad = first_of(*parts);
  bad.offset += parts->strides[0];
  EXPECT_REFUSAL(nbk_attention_merge(NULL, &bad, parts, lses, NULL), NBK_INVALID, "overlap");
  nbk_view repeated = *parts;
  repeated.strides[0] = 0;
  bad = first_of(*parts);
  EXPECT_REFUSAL(nbk_attention_merge(NULL, &bad, &repeated, lses, NULL), NBK_INVALID, "overlap");
  bad = first_of(*lses);
  bad.offset += 1;
  options = (nbk_attention_merge_options){sizeof options, 0, &bad};
  EXPECT_REFUSAL(nbk_attention_merge(NULL, out, parts, lses, &options), NBK_INVALID, "overlap");
  test_tensor_verify(&self.out, "after the refusals");
  destroy(&self);
}

// Two parts whose rows lie over 2^31 elements apart, merged in place. Only they are touched.
Test(large_merge, offsets_have_64_bits) {
  const int64_t far = (INT64_C(1) << 31) + 64;
  nbk_tensor pool;
  REQUIRE_OK(nbk_tensor_create(&pool, NBK_F16, test_device(), 1, (int64_t[]){far + 64}, NULL));
  for (int64_t size = 15; size <= 16; ++size) {
    merge self;
    const test_call call = create(&self, (merge_case){{2, 2, 1, size}, NBK_F16, .out = NBK_F16});
    test_directly(&call, 3);
    nbk_view parts = self.parts.view;
    REQUIRE_OK(nbk_view_init(&parts, pool.view.data, NBK_F16, test_device(), 4, self.which.shape,
                             (int64_t[]){32, far, size, 1}));
    const nbk_view out = first_of(parts);
    REQUIRE_OK(nbk_cast(NULL, &parts, &self.parts.view, NULL));
    REQUIRE_OK(nbk_attention_merge(NULL, &out, &parts, &self.part_lses.view, NULL));
    REQUIRE_OK(nbk_cast(NULL, &self.out.view, &out, NULL));
    test_tensor_verify(&self.out, call.label);
    destroy(&self);
  }
  nbk_tensor_destroy(&pool);
}
