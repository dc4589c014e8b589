// nbk_delta_rule against its formula in double precision, and against itself.
#include "tests/kernels/common/estimates.h"
#include "tests/kernels/recurrent/checks.h"

TestSuite(delta, .init = test_require_backend);
TestSuite(delta_sweep, .init = test_require_backend);
TestSuite(delta_bits, .init = test_require_backend);

// As in Qwen3.5.
static layer_case net_of(int64_t k_heads, int64_t v_heads, int64_t k_size, int64_t v_size) {
  return (layer_case){0,
                      k_heads,
                      v_heads,
                      k_size,
                      v_size,
                      4,
                      NBK_BF16,
                      NBK_BF16,
                      NBK_BF16,
                      DENSE,
                      NBK_ACTIVATION_SILU,
                      .decay = WITH_DT_BIAS,
                      .gate = NBK_ACTIVATION_SILU};
}

static layer_case kda_of(int64_t heads, int64_t size) {
  layer_case which = net_of(heads, heads, size, size);
  which.is_kda = true;
  which.gate = NBK_ACTIVATION_SIGMOID;
  return which;
}

// The rule alone, in f32, where the bounds are tightest.
static layer_case bare(layer_case which) {
  which.width = 0;
  which.gate = NBK_ACTIVATION_NONE;
  which.in = which.out = which.weights = NBK_F32;
  return which;
}

Test(delta, in_every_way) { check_layer_in_every_way(net_of(1, 2, 24, 16)); }

// A GPU's fast paths are for heads of 128, which would take the CPU seconds.
Test(delta_sweep, heads_of_128_in_every_way) {
  if (test_on_gpu()) check_layer_in_every_way(net_of(2, 4, 128, 128));
  check_layer_in_every_way(test_on_gpu() ? kda_of(1, 128) : kda_of(1, 8));
}

// The slots may still come late.
Test(delta_sweep, constant_states_in_every_way) {
  layer_case which = test_on_gpu() ? net_of(1, 2, 128, 128) : net_of(1, 1, 8, 8);
  which.has_constant_states = true;
  const schedule batch = even_schedule(3, 1);
  layer *self = create_layer(which, &batch);
  self->states.is_constant = true;
  test_every_way(&self->call, 1);
  destroy_layer(self);
}

Test(delta, heads_of_128) {
  const schedule batches[] = {even_schedule(3, 1), mixed_schedule(40)};
  for (int i = 0; i < COUNT_OF(batches); ++i) {
    check_layer(net_of(1, 2, 128, 128), &batches[i]);
    check_layer(kda_of(1, 128), &batches[i]);
  }
}

// A GPU has a kernel for these alone.
Test(delta_sweep, decode_steps_with_heads_of_128) {
  const int64_t ratios[] = {1, 2, 3, 8, 9};
  for (int i = 0; i < (test_on_gpu() ? 30 : 2); ++i) {
    layer_case which = net_of(1 + i % 2, (1 + i % 2) * ratios[i % COUNT_OF(ratios)], 128, 128);
    which.in = which.out = i % 4 < 2 ? NBK_BF16 : NBK_F16;
    which.weights = float_formats[i % 3];
    which.where = i % 7 == 6 ? PADDED : DENSE;
    which.has_bias = i % 4 == 1;
    which.is_kda = i % 6 > 3;
    which.has_constant_states = i / 9 % 2;
    which.decay = i / 3 % 3;
    if (i % 8 == 3) which.activation = NBK_ACTIVATION_NONE;
    if (i % 8 == 4) which.gate = NBK_ACTIVATION_NONE;
    schedule batch = even_schedule(4, 1);
    batch.start_slots[1] = batch.final_slots[2] = -1;
    batch.final_slots[3] = batch.slots++;
    if (i % 9 == 1) batch.start_slots[0] = batch.slots;
    if (i % 9 == 2) batch.final_slots[0] = batch.slots;
    check_layer(which, &batch);
  }
}

Test(delta, odd_heads_at_odd_bytes) {
  layer_case which = net_of(2, 6, 13, 35);
  which.where = ODD_BYTES;
  const schedule batch = mixed_schedule(20);
  check_layer(which, &batch);
}

Test(delta, empty) { check_empty_layers(net_of(1, 2, 16, 24)); }

Test(delta, faults) {
  check_layer_faults(net_of(1, 2, test_on_gpu() ? 128 : 16, test_on_gpu() ? 128 : 8));
}

Test(delta_sweep, faults_of_the_bare_rule) { check_layer_faults(bare(kda_of(2, 12))); }

Test(delta_sweep, prompts) {
  const schedule batch = even_schedule(1, 333);
  const layer_case cases[] = {net_of(1, 2, 128, 128), bare(net_of(1, 1, 128, 128)),
                              bare(kda_of(1, 128)), bare(net_of(2, 6, 24, 72))};
  for (int i = 0; i < COUNT_OF(cases); ++i) check_layer(cases[i], &batch);
}

Test(delta_sweep, sizes_formats_layouts_and_options) {
  const int64_t heads[][4] = {{1, 1, 1, 1},   {2, 4, 24, 72},  {1, 3, 72, 24},  {1, 1, 256, 40},
                              {1, 2, 7, 256}, {3, 3, 32, 32},  {1, 1, 64, 128}, {1, 1, 129, 3},
                              {2, 10, 5, 9},  {1, 1, 128, 64}, {1, 16, 8, 8}};
  const nbk_activation gates[] = {0, NBK_ACTIVATION_SILU, NBK_ACTIVATION_SIGMOID};
  for (int i = 0; i < (test_on_gpu() ? 216 : 72); ++i) {
    const int64_t *of = heads[i % COUNT_OF(heads)];
    const layer_case which = {0,
                              of[0],
                              of[1],
                              of[2],
                              of[3],
                              .width = i % 5,
                              .in = float_formats[i % 3],
                              .out = float_formats[i / 3 % 3],
                              .weights = float_formats[i / 9 % 3],
                              .where = i % PLACEMENTS,
                              .activation = i / 5 % 2 ? NBK_ACTIVATION_SILU : NBK_ACTIVATION_NONE,
                              .has_bias = i / 10 % 2,
                              .is_kda = i % 2,
                              .decay = i / 2 % 3,
                              .gate = gates[i / 8 % 3],
                              .scale = i % 13 < 4 ? 0.75F : 0};
    const schedule batch = i / 4 % 3 ? even_schedule(1 + i % 3, 1 + i / 3 % 6) : mixed_schedule(12);
    check_layer(which, &batch);
  }
}

Test(delta_sweep, the_largest_heads) {
  const schedule batch = even_schedule(2, 5);
  check_layer(net_of(1, 2, 256, 256), &batch);
  check_layer(bare(kda_of(1, 256)), &batch);
}

// On a GPU, enough heads that the size of a batch may choose the kernel.
Test(delta_bits, pieces_match_the_whole_for_heads_of_128) {
  if (test_on_gpu()) check_pieces(net_of(2, 4, 128, 128), 200, 70);
  check_pieces(test_on_gpu() ? kda_of(2, 128) : net_of(1, 1, 128, 128), 70, 9);
}

Test(delta_bits, pieces_match_the_whole_for_other_heads) {
  layer_case wide = kda_of(1, 256);
  wide.v_size = test_on_gpu() ? 256 : 36;
  wide.in = NBK_F16;
  wide.width = 2;
  wide.has_bias = true;
  check_pieces(wide, 40, 5);
  check_pieces(net_of(1, 2, 24, 72), 150, 70);
  check_pieces(bare(net_of(1, 3, 72, 5)), 300, 70);
}

Test(delta_bits, the_norm_reads_o_as_it_would_be_stored) {
  const schedule batch = even_schedule(2, 6);
  layer *self = create_layer(net_of(1, 2, 128, 128), &batch);
  prepare_layer(self, 1);
  arguments raw;
  find_arguments(self, &raw);
  raw.options = (nbk_delta_rule_options){sizeof raw.options, .a_log = raw.options.a_log,
                                         .dt_bias = raw.options.dt_bias, .conv = raw.options.conv};
  REQUIRE_OK(call_delta(NULL, &raw));
  accept_tensor(&self->out);
  allocate_estimates(&self->out);
  for (int64_t row = 0; row < batch.tokens * 2; ++row) {
    test_estimate *o = self->out.estimates + row * 128;
    for (int i = 0; i < 128; ++i)
      o[i].value = value_at(&self->out.expected, row / 2, row % 2 * 128 + i);
    estimate_gated_norm(self, row / 2, row % 2, o);
    for (int i = 0; i < 128; ++i) o[i] = estimate_rounded(NBK_BF16, o[i]);
  }
  test_tensor_upload(&self->states);
  test_tensor_upload(&self->conv_states);
  REQUIRE_OK(self->call.run(&self->call, NULL));
  test_tensor_verify(&self->out, self->call.label);
  destroy_layer(self);
}
