// nbk_causal_conv against its formula in double precision, and against itself.
#include "tests/kernels/recurrent/checks.h"

TestSuite(conv, .init = test_require_backend);
TestSuite(conv_sweep, .init = test_require_backend);
TestSuite(conv_bits, .init = test_require_backend);

static layer_case conv_of(int64_t channels, int64_t width) {
  return (layer_case){channels,        .width = width,      .in = NBK_BF16,
                      .out = NBK_BF16, .weights = NBK_BF16, .activation = NBK_ACTIVATION_SILU};
}

Test(conv, in_every_way) { check_layer_in_every_way(conv_of(520, 4)); }

Test(conv, empty) {
  check_empty_layers(conv_of(24, 4));
  const schedule batch = even_schedule(2, 3);
  check_layer(conv_of(0, 4), &batch);
}

Test(conv, faults) { check_layer_faults(conv_of(40, 4)); }

Test(conv, a_prompt_of_odd_channels_at_odd_bytes) {
  layer_case which = conv_of(37, 3);
  which.where = ODD_BYTES;
  const schedule batch = mixed_schedule(300);
  check_layer(which, &batch);
}

Test(conv_sweep, widths_formats_layouts_and_batches) {
  const int64_t sizes[] = {1, 3, 8, 24, 130, 512, 72, 517, 4, 33, 16};
  for (int i = 0; i < 216; ++i) {
    const layer_case which = {sizes[i % COUNT_OF(sizes)],
                              .width = 1 + i % 4,
                              .in = float_formats[i % 3],
                              .out = float_formats[i / 3 % 3],
                              .weights = float_formats[i / 9 % 3],
                              .where = i % PLACEMENTS,
                              .activation = i / 27 % 2 ? NBK_ACTIVATION_SILU : NBK_ACTIVATION_NONE,
                              .has_bias = i / 54 % 2};
    const schedule batch =
        i % 5 < 2 ? mixed_schedule(8 + i % 37) : even_schedule(1 + i % 5, 1 + i / 4 % 9);
    check_layer(which, &batch);
  }
}

Test(conv_bits, pieces_of_a_request_match_the_whole) {
  check_pieces(conv_of(640, 4), 300, 70);
  for (int i = 0; i < 3; ++i) {
    layer_case which = conv_of(22 + i, 1 + i);
    which.in = which.out = float_formats[i];
    which.has_bias = true;
    check_pieces(which, 100, 70);
  }
}

// A weight of zero would not hide it.
Test(conv, a_nan_reaches_only_the_tokens_within_the_width) {
  const schedule batch = even_schedule(1, 40);
  for (int64_t width = 1; width <= 4; ++width) {
    layer *self = create_layer(conv_of(8, width), &batch);
    prepare_layer(self, 1);
    for (int64_t token = 0; token < batch.tokens; token += 6)
      set_value_at(&self->x.expected, token, 2, NAN);
    test_tensor_upload(&self->x);
    REQUIRE_OK(self->call.run(&self->call, NULL));
    accept_tensor(&self->out);
    for (int64_t token = 0; token < batch.tokens; ++token) {
      EXPECT(!isnan(value_at(&self->out.expected, token, 2)) == (token % 6 >= width),
             "%s: token %d", self->call.label, (int)token);
    }
    destroy_layer(self);
  }
}
