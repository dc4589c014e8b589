// What the recurrent ops refuse, before they write anything.
#include "tests/kernels/recurrent/layer.h"

static layer *self;
static arguments given;

static void create(layer_case which) {
  which.width = 4;
  which.in = which.out = which.weights = NBK_F16;
  const schedule batch = even_schedule(2, 3);
  self = create_layer(which, &batch);
  prepare_layer(self, 1);
}

static void create_conv(void) { create((layer_case){.channels = 8}); }

static void create_delta(void) {
  create((layer_case){0, 2, 4, 8, 16, .decay = WITH_DT_BIAS, .gate = NBK_ACTIVATION_SILU});
}

static void finish(void) {
  test_tensor_verify(&self->out, "out");
  test_tensor_verify(&self->conv_states, "the convolution's states");
  if (self->which.v_heads) test_tensor_verify(&self->states, "the states");
  destroy_layer(self);
}

TestSuite(conv_refusal, .init = test_require_backend);
TestSuite(delta_refusal, .init = test_require_backend);

// Makes one change to a good call.
#define REFUSED(change, status, words)                                                           \
  do {                                                                                           \
    find_arguments(self, &given);                                                                \
    change;                                                                                      \
    EXPECT_REFUSAL((self->which.v_heads ? call_delta : call_conv)(NULL, &given), status, words); \
  } while (0)

Test(conv_refusal, batches) {
  create_conv();
  EXPECT_REFUSAL((find_arguments(self, &given),
                  nbk_causal_conv(NULL, &given.out, &given.x, &given.conv, NULL)),
                 NBK_INVALID, "batch is NULL");
  const nbk_view *two = &self->start_slots.view;
  nbk_view many = *two;
  many.shape[0] = (1 << 30) + 1;
  many.strides[0] = 0;
  REFUSED(given.batch.struct_size = 8, NBK_INVALID, "struct_size");
  REFUSED(given.batch.flags = 1, NBK_UNSUPPORTED, "batch->flags");
  REFUSED(given.batch.final_slots = NULL, NBK_INVALID, "batch->final_slots is NULL");
  REFUSED(given.batch.start_slots = &given.x, NBK_UNSUPPORTED, "must be i32 or i64");
  REFUSED(given.batch.query_starts = two, NBK_INVALID, "must have 3 along axis 0");
  REFUSED(given.batch.kept_slots = two, NBK_INVALID, "must have 6 along axis 0");
  REFUSED(given.x.shape[0] = given.out.shape[0] = 5, NBK_INVALID, "cannot share equally");
  REFUSED(given.batch.start_slots = &many, NBK_TOO_LARGE, "the limit is 2^30");
  finish();
}

Test(conv_refusal, filters_and_overlaps) {
  create_conv();
  EXPECT_REFUSAL((find_arguments(self, &given),
                  nbk_causal_conv(NULL, &given.out, &given.x, NULL, &given.batch)),
                 NBK_INVALID, "conv is NULL");
  nbk_view wide = self->weight.view;
  wide.shape[1] = 5;
  wide.strides[1] = 0;
  REFUSED(given.conv.struct_size = 8, NBK_INVALID, "struct_size");
  REFUSED(given.conv.reserved = 1, NBK_INVALID, "conv->reserved");
  REFUSED(given.conv.flags = 2, NBK_UNSUPPORTED, "conv->flags");
  REFUSED(given.conv.weight = &wide, NBK_UNSUPPORTED, "a width of 5; it must be 1 to 4");
  REFUSED(given.conv.activation = NBK_ACTIVATION_GELU, NBK_UNSUPPORTED, "conv->activation is 2");
  REFUSED(given.conv.bias = &wide, NBK_INVALID, "conv->bias has shape");
  REFUSED(given.conv_states.shape[2] = 2, NBK_INVALID, "must have 3 along axis 2");
  REFUSED(given.conv_states.dtype = NBK_BF16, NBK_UNSUPPORTED, "is bf16, and must be f16");
  REFUSED(given.conv_states.strides[0] = 0, NBK_INVALID, "conv->states");
  REFUSED(given.x = given.out, NBK_INVALID, "out and x overlap");
  finish();
}

Test(delta_refusal, shapes_formats_and_overlaps) {
  create_delta();
  REFUSED(given.q.shape[2] = 257, NBK_UNSUPPORTED, "q has 2 heads of 257");
  REFUSED(given.v.shape[1] = 0, NBK_UNSUPPORTED, "v has 0 heads of 16");
  REFUSED(given.v.shape[1] = 3, NBK_INVALID, "no multiple of k's 2");
  REFUSED(given.k.shape[2] = 4, NBK_INVALID, "k has shape");
  REFUSED(given.v.dtype = NBK_BF16, NBK_UNSUPPORTED, "one format");
  REFUSED(given.a = given.v, NBK_INVALID, "a has shape");
  REFUSED(given.b.shape[1] = 2, NBK_INVALID, "b has shape");
  REFUSED(given.states.dtype = NBK_BF16, NBK_UNSUPPORTED, "where a request is cut");
  REFUSED(given.states.shape[2] = 8, NBK_INVALID, "must have 16 along axis 2");
  REFUSED(given.states.shape[0] = 2, NBK_INVALID, "has 3 slots, and states has 2");
  REFUSED(given.conv_states.shape[1] = 64, NBK_INVALID, "must have 96 along axis 1");
  REFUSED(given.v = given.out, NBK_INVALID, "out and v overlap");
  REFUSED(given.z = given.out, NBK_INVALID, "out and options->z overlap");
  finish();
}

Test(delta_refusal, options) {
  create_delta();
  REFUSED(given.options.struct_size = 8, NBK_INVALID, "struct_size");
  REFUSED(given.options.reserved = 1, NBK_INVALID, "options->reserved");
  REFUSED(given.options.flags = 2, NBK_UNSUPPORTED, "options->flags");
  REFUSED(given.options.a_log = NULL, NBK_INVALID, "dt_bias needs options->a_log");
  REFUSED(given.options.dt_bias = &given.b, NBK_INVALID, "must have rank 1");
  REFUSED(given.options.z = NULL, NBK_INVALID, "options->z is NULL");
  REFUSED(given.options.norm = NULL, NBK_INVALID, "options->norm is NULL");
  REFUSED(given.options.activation = 0, NBK_UNSUPPORTED, "options->activation is 0");
  REFUSED(given.options.epsilon = 0, NBK_INVALID, "options->epsilon is 0");
  REFUSED(given.options.scale = -1, NBK_INVALID, "scale is -1");
  REFUSED(given.options.scale = INFINITY, NBK_INVALID, "scale is inf");
  finish();
}
