// What every op promises, and that a refusal of either part comes before the other's writes.
#include <stdlib.h>

#include "tests/kernels/attention/append_attention/rig.h"
#include "tests/support/op.h"
#include "tests/support/random.h"

TestSuite(append_attention_contract, .init = test_require_backend);
TestSuite(append_attention_refusal, .init = test_require_backend);

static void fill(const test_call *call, uint64_t *random) {
  fused_fill((fused_rig *)call->parameters, random_bits(random), false);
}

// An element that the two calls leave as it was is kept, and so is not poisoned.
static void predict(const test_call *call) {
  fused_rig *rig = (fused_rig *)call->parameters;
  for (fused_tensor i = 0; i < TENSORS; ++i) {
    if (fused_has(rig, i)) test_tensor_upload(&rig->tensors[i]);
  }
  REQUIRE_OK(fused_call_apart(rig, NULL));
  for (test_tensor *const *output = call->outputs; *output; ++output) {
    const nbk_view *expected = &(*output)->expected;
    nbk_tensor after;
    REQUIRE_OK(nbk_tensor_create(&after, expected->dtype, nbk_cpu(), expected->rank,
                                 expected->shape, NULL));
    REQUIRE_OK(nbk_copy(NULL, &after.view, &(*output)->view));
    REQUIRE_OK(nbk_synchronize(test_device(), NULL));
    for (int64_t i = 0; i < nbk_view_count(expected); ++i) {
      const uint64_t code = test_get(&after.view, i);
      (*output)->kept[i] = code == test_get(expected, i);
      test_set(expected, i, code);
    }
    nbk_tensor_destroy(&after);
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  return fused_call(call->parameters, exec);
}

// The rows are requests, and the columns the longest one's tokens.
static test_call create(void *state, op_case which) {
  fused_rig *rig = state;
  const int32_t length = (int32_t)which.columns;
  fused_create(rig, (fused_case){(int32_t)which.rows,
                                 {length, length / 2, 1},
                                 .heads = 1,
                                 .head_size = 64,
                                 .rotation = Q_APART,
                                 .features = WITH(K_NORM) | WITH(LSE) |
                                             (which.in == NBK_F16 ? WITH(F16) : ALL_PROMISES)});
  test_call call = {.parameters = rig, .fill = fill, .predict = predict, .run = run};
  label_op_call(&call, "append_attention", which);
  int inputs = 0;
  int outputs = 0;
  for (fused_tensor i = 0; i < TENSORS; ++i) {
    if (!fused_has(rig, i) || i == WORD) continue;
    test_tensor *tensor = &rig->tensors[i];
    tensor->is_constant = fused_is_promised(rig, i);
    if (i >= QKV) {
      call.inputs[inputs++] = tensor;
    } else {
      call.outputs[outputs++] = tensor;
      tensor->kept = calloc((size_t)nbk_view_count(&tensor->view), sizeof(bool));
      REQUIRE(tensor->kept, "out of memory");
    }
  }
  return call;
}

static void destroy(void *state) { fused_destroy(state); }

static nbk_status call_with(const fused_rig *rig, const void *append, const void *attention) {
  return nbk_append_attention(NULL, &rig->out, &rig->k_cache, &rig->v_cache, &rig->k, &rig->v,
                              &rig->tensors[SLOTS].view, &rig->q, &rig->table, append, attention);
}

static nbk_status with_append_options(const void *state, const void *options) {
  return call_with(state, options, NULL);
}

static nbk_status with_attention_options(const void *state, const void *options) {
  return call_with(state, NULL, options);
}

static const test_op by_append = {
    sizeof(fused_rig),
    create,
    destroy,
    with_append_options,
    sizeof(nbk_cache_append_options),
    NBK_APPEND_CONSTANT_INDICES | NBK_APPEND_WEIGHT_PLUS_ONE | NBK_APPEND_V_NORM};

static const test_op by_attention = {sizeof(fused_rig),
                                     create,
                                     destroy,
                                     with_attention_options,
                                     sizeof(nbk_attention_options),
                                     NBK_ATTENTION_LSE_BASE_2 | NBK_ATTENTION_NOT_CAUSAL |
                                         NBK_ATTENTION_CONSTANT_TABLE |
                                         NBK_ATTENTION_CONSTANT_CACHE};

static const op_case small = {3, 40, NBK_BF16, NBK_BF16, DENSE, NULL};

Test(append_attention_contract, every_way) {
  check_op_in_every_way(&by_append, small, (op_case){2, 260, NBK_F16, NBK_F16, DENSE, NULL});
}

// A rig whose buffers are as expected, until something writes.
static void create_filled(fused_rig *rig) {
  fused_create(rig, (fused_case){2, {300, 20}, .rotation = NO_ROPE});
  fused_fill(rig, 1, false);
  for (fused_tensor i = 0; i < TENSORS; ++i) {
    if (fused_has(rig, i)) test_tensor_upload(&rig->tensors[i]);
  }
}

static void verify_all(fused_rig *rig, const char *label) {
  for (fused_tensor i = 0; i < TENSORS; ++i) {
    if (fused_has(rig, i)) test_tensor_verify(&rig->tensors[i], label);
  }
}

static void expect_as_now(test_tensor *tensor) {
  REQUIRE_OK(nbk_copy(NULL, &tensor->expected_buffer.view, &tensor->buffer.view));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
}

Test(append_attention_contract, a_part_with_no_tokens_leaves_the_other) {
  for (int empty = 1; empty < 4; ++empty) {
    fused_rig rig;
    create_filled(&rig);
    nbk_view *slots = &rig.tensors[SLOTS].view;
    if (empty & 1) slots->shape[0] = rig.k.shape[0] = rig.v.shape[0] = 0;
    if (empty & 2) rig.out.shape[0] = rig.q.shape[0] = 0;
    REQUIRE_OK(call_with(&rig, NULL, NULL));
    // The two calls then start from the same contents.
    const fused_tensor written[] = {OUT, KEYS, VALUES};
    for (int i = 0; i < COUNT_OF(written); ++i) {
      test_tensor *tensor = &rig.tensors[written[i]];
      nbk_tensor before;
      REQUIRE_OK(
          nbk_tensor_create(&before, NBK_U8, test_device(), 1, tensor->buffer.view.shape, NULL));
      REQUIRE_OK(nbk_copy(NULL, &before.view, &tensor->expected_buffer.view));
      expect_as_now(tensor);
      REQUIRE_OK(nbk_copy(NULL, &tensor->buffer.view, &before.view));
      REQUIRE_OK(nbk_synchronize(test_device(), NULL));
      nbk_tensor_destroy(&before);
    }
    REQUIRE_OK(fused_call_apart(&rig, NULL));
    verify_all(&rig, "with an empty part");
    fused_destroy(&rig);
  }
}

Test(append_attention_refusal, options) {
  check_op_options(&by_append, small);
  check_op_options(&by_attention, small);
}

#define REFUSED_AFTER(change, status, words)               \
  do {                                                     \
    const fused_rig saved = rig;                           \
    change;                                                \
    EXPECT_REFUSAL(fused_call(&rig, NULL), status, words); \
    rig = saved;                                           \
    verify_all(&rig, #change);                             \
  } while (0)

Test(append_attention_refusal, nothing_is_written) {
  fused_rig rig;
  create_filled(&rig);
  REFUSED_AFTER(rig.out.shape[2] = 8, NBK_INVALID, "nbk_append_attention: out has shape");
  REFUSED_AFTER(rig.out = rig.q, NBK_INVALID, "out and q overlap");
  REFUSED_AFTER(rig.attention.window = -1, NBK_INVALID, "options->window is -1");
  REFUSED_AFTER(rig.table.struct_size = 0, NBK_INVALID, "table->struct_size");
  REFUSED_AFTER(rig.k.shape[1] = 1, NBK_INVALID, "nbk_append_attention: k has shape");
  REFUSED_AFTER(rig.append.epsilon = 1, NBK_INVALID, "options->epsilon is 1");
  REFUSED_AFTER(rig.v_cache = rig.k_cache, NBK_INVALID, "k_cache->data and v_cache->data overlap");
  if (test_on_gpu())
    REFUSED_AFTER(rig.workspace = rig.tensors[KEYS], NBK_INVALID, "exec->workspace and k_cache");
  EXPECT_REFUSAL(nbk_append_attention(NULL, &rig.out, &rig.k_cache, NULL, &rig.k, NULL,
                                      &rig.tensors[SLOTS].view, &rig.q, &rig.table, NULL, NULL),
                 NBK_INVALID, "v_cache is NULL");
  verify_all(&rig, "with no V cache");
  fused_destroy(&rig);
}
