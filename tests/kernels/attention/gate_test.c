// The output gate has the bits of attention and then nbk_gate, whichever kernel writes a row.
#include "tests/kernels/attention/call.h"

TestSuite(attention_gate, .init = test_require_backend);

static nbk_view as_matrix(const nbk_view *dense) {
  const int64_t shape[] = {dense->shape[0] * dense->shape[1], dense->shape[2]};
  nbk_view matrix = *dense;
  matrix.rank = 2;
  matrix.shape[0] = shape[0];
  matrix.shape[1] = matrix.strides[0] = shape[1];
  matrix.strides[1] = 1;
  return matrix;
}

static void check_gate(attention_case which, nbk_dtype dtype) {
  attention_call self;
  attention_call_init(&self, which);
  test_directly(&self.call, 1);
  const test_layout dense = contiguous(3, self.out.view.shape);
  test_tensor gate = test_tensor_create(dtype, attention_place(&which, MOVE_OUT, dense));
  test_tensor gates = test_tensor_create(dtype, dense);
  test_tensor apart = test_tensor_create(self.out.view.dtype, dense);
  REQUIRE_OK(nbk_fill_uniform(NULL, &gates.view, -6, 6, NULL));
  REQUIRE_OK(nbk_cast(NULL, &gate.view, &gates.view, NULL));
  REQUIRE_OK(nbk_cast(NULL, &apart.view, &self.out.view, NULL));
  const nbk_view matrices[] = {as_matrix(&apart.view), as_matrix(&gates.view)};
  REQUIRE_OK(
      nbk_gate(NULL, &matrices[0], &matrices[1], &matrices[0], NBK_ACTIVATION_SIGMOID, NULL));
  REQUIRE_OK(nbk_copy(NULL, &apart.expected, &apart.view));
  REQUIRE_OK(nbk_synchronize(apart.view.device, NULL));

  REQUIRE_OK(nbk_cast(NULL, &self.out.expected, &apart.expected, NULL));
  attention_call_pin(&self);
  self.options.gate = &gate.view;
  REQUIRE_OK(self.call.run(&self.call, NULL));
  test_tensor_verify(&self.out, self.call.label);
  test_tensor *all[] = {&gate, &gates, &apart};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
  attention_call_destroy(&self);
}

Test(attention_gate, has_the_bits_of_a_separate_gate) {
  const attention_case cases[] = {
      {"1500", "bf16", NULL, 256, 2, 2, .out = NBK_BF16},
      {"40 7", "bf16", NULL, 72, 1, 3, NO_WORKSPACE, .out = NBK_F16, .moved = MOVE_OUT},
      {"1100 130:130 9:3", "bf16", NULL, 128, 1, 4, PADDED, .out = NBK_BF16},
      {"70:70", "f16", NULL, 64, 2, 4, NO_WORKSPACE, .moved = MOVE_OUT, .shift = 1},
  };
  const nbk_dtype formats[] = {NBK_BF16, NBK_F32, NBK_BF16, NBK_F16};
  for (int i = 0; i < COUNT_OF(cases); ++i) check_gate(cases[i], formats[i]);
}

Test(attention_gate, has_the_shape_of_out_and_does_not_overlap_it) {
  attention_call self;
  attention_call_init(&self, (attention_case){"5:2", "bf16", NULL, 64, 1, 2, .out = NBK_BF16});
  self.options.gate = &self.out.view;
  EXPECT_REFUSAL(self.call.run(&self.call, NULL), NBK_INVALID, "overlap");
  const nbk_view narrow = nbk_view_range(self.q.view, 2, 0, 32);
  self.options.gate = &narrow;
  EXPECT_REFUSAL(self.call.run(&self.call, NULL), NBK_INVALID, "options->gate");
  attention_call_destroy(&self);
}
