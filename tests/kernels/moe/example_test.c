// A mixture that is small enough to check on paper.
#include "tests/support/op.h"

TestSuite(moe_example, .init = test_require_backend);

static test_tensor tensor_of(nbk_dtype dtype, test_layout layout, const double *values) {
  test_tensor tensor = test_tensor_create(dtype, layout);
  surround(&tensor, 0);
  nbk_view flat;
  REQUIRE_OK(nbk_view_reshape(&flat, &tensor.expected, 1, (int64_t[]){-1}));
  for (int64_t i = 0; i < flat.shape[0]; ++i) set_value_at(&flat, 0, i, values[i]);
  test_tensor_upload(&tensor);
  return tensor;
}

// Returns the buffer.
static test_tensor stack_of(nbk_stack *stack, test_tensor in, nbk_stack_part part) {
  const nbk_quantized quantized = {.struct_size = sizeof quantized, .codes = in.view};
  const nbk_stack_options options = {sizeof options, .part = part};
  uint64_t bytes;
  REQUIRE_OK(nbk_stack_size(&bytes, 2, &quantized, test_device(), &options));
  const test_tensor buffer = create_scratch(DENSE, bytes);
  REQUIRE_OK(nbk_stack_init(stack, &buffer.view, 2, &quantized, &options));
  REQUIRE_OK(nbk_stack_pack(NULL, stack, 0, &quantized, &options));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  test_tensor_destroy(&in);
  return buffer;
}

// The first token's h is 1 * 2 for expert 0, and 3 * -1 for expert 1. The second's is 2 * 4.
Test(moe_example, two_experts_of_width_one) {
  const double gates_and_ups[] = {1, 0, 0, 1, 1, 1, 1, -1};
  nbk_stack up;
  nbk_stack down;
  test_tensor kept[] = {
      tensor_of(NBK_BF16, CONTIGUOUS(2, 2), (double[]){1, 2, 3, -1}),
      tensor_of(NBK_I32, CONTIGUOUS(2, 2), (double[]){0, 1, -1, 1}),
      tensor_of(NBK_F32, CONTIGUOUS(2, 2), (double[]){0.5, 2, 7, 0.25}),
      stack_of(&up, tensor_of(NBK_BF16, CONTIGUOUS(2, 2, 2), gates_and_ups), NBK_STACK_JOINED),
      stack_of(&down, tensor_of(NBK_BF16, CONTIGUOUS(2, 2, 1), (double[]){1, 2, 3, 4}),
               NBK_STACK_WHOLE)};
  nbk_exec exec = nbk_exec_on(NULL);
  REQUIRE_OK(nbk_moe_workspace(&exec.workspace_bytes, 2, 2, &up, &down, NULL));
  test_tensor workspace = create_scratch(DENSE, exec.workspace_bytes);
  exec.workspace = workspace.view.data;
  test_tensor out = tensor_of(NBK_F32, CONTIGUOUS(2, 2), (double[]){0, 0, 0, 0});
  REQUIRE_OK(
      nbk_moe(&exec, &out.view, &kept[0].view, &kept[1].view, &kept[2].view, &up, &down, NULL));
  const double wanted[] = {1 - 18, 2 - 24, 6, 8};
  for (int i = 0; i < 4; ++i) set_value_at(&out.expected, i / 2, i % 2, wanted[i]);
  test_tensor_verify(&out, "out");
  test_tensor_destroy(&out);
  test_tensor_destroy(&workspace);
  for (int i = 0; i < COUNT_OF(kept); ++i) test_tensor_destroy(&kept[i]);
}
