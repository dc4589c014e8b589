// The model ops on two rows that lie over 2^31 elements apart, against the same rows side by side.
#include "tests/support/elements.h"
#include "tests/support/placement.h"

TestSuite(large_model_ops, .init = test_require_backend);

enum { COLUMNS = 72 };
enum { ARGMAX, SAMPLE, EMBED, RMS_NORM, GATE, OPS };

// The last three overwrite `rows`.
static nbk_status run(int op, const nbk_view *rows, const nbk_view *tokens, const nbk_view *ids,
                      const nbk_view *floats) {
  nbk_view weight = *floats;
  weight.rank = 1;
  weight.shape[0] = COLUMNS;
  weight.strides[0] = 1;
  nbk_weight table;
  REQUIRE_OK(nbk_weight_init(&table, floats));
  switch (op) {
    case ARGMAX: return nbk_argmax(NULL, tokens, rows, NULL);
    case SAMPLE: return nbk_sample(NULL, tokens, rows, ids, ids, NULL);
    case EMBED: return nbk_embed(NULL, rows, &table, ids, NULL);
    case RMS_NORM: return nbk_rms_norm(NULL, rows, rows, &weight, 0, NULL);
    default: return nbk_gate(NULL, rows, rows, floats, NBK_ACTIVATION_SILU, NULL);
  }
}

Test(large_model_ops, offsets_have_64_bits) {
  const int64_t gap = (INT64_C(1) << 31) + 64;
  nbk_tensor pool;
  nbk_view far;
  REQUIRE_OK(nbk_tensor_create(&pool, NBK_F16, test_device(), 1, (int64_t[]){gap + COLUMNS}, NULL));
  REQUIRE_OK(nbk_view_init(&far, pool.view.data, NBK_F16, test_device(), 2, (int64_t[]){2, COLUMNS},
                           (int64_t[]){gap, 1}));
  test_tensor near = test_tensor_create(NBK_F16, CONTIGUOUS(2, COLUMNS));
  test_tensor floats = test_tensor_create(NBK_F16, CONTIGUOUS(2, COLUMNS));
  test_tensor tokens = test_tensor_create(NBK_I32, CONTIGUOUS(2));
  test_tensor ids = test_tensor_create(NBK_I32, CONTIGUOUS(2));
  test_tensor *all[] = {&near, &floats, &tokens, &ids};
  for (int i = 0; i < COUNT_OF(all); ++i) surround(all[i], 0);
  fill_floats(&near.expected, 1, 1);
  fill_floats(&floats.expected, 1, 2);
  for (int i = 0; i < 2; ++i) test_set(&ids.expected, i, (uint64_t)(1 - i));
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_upload(all[i]);
  for (int op = 0; op < OPS; ++op) {
    REQUIRE_OK(nbk_cast(NULL, &far, &near.view, NULL));
    REQUIRE_OK(run(op, &near.view, &tokens.view, &ids.view, &floats.view));
    test_tensor *result = op < EMBED ? &tokens : &near;
    test_tensor_verify_guards(result, "side by side");
    REQUIRE_OK(nbk_fill_constant(NULL, &result->view, -1));
    REQUIRE_OK(run(op, &far, &tokens.view, &ids.view, &floats.view));
    REQUIRE_OK(nbk_cast(NULL, &near.view, &far, NULL));
    test_tensor_verify(result, "far apart");
  }
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
  nbk_tensor_destroy(&pool);
}
