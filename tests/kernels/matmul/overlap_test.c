// Streams, graphs, threads, and launches that overlap the kernels before them.
#include <inttypes.h>
#include <stdio.h>

#include "tests/kernels/matmul/call.h"

TestSuite(matmul_overlap, .init = test_require_backend);

// Without a norm or a map, the kernel that multiplies is the first after the late one.
// clang-format off
static const matmul_case cases[] = {
    {"plain", 1, 64, 512, BIAS | RESIDUAL, .out = NBK_BF16},
    {"plain", 3, 33, 203, UP | UP_BIAS, .x_at = SHIFTED, .weight_at = SHIFTED},
    {"i4 g128", 2, 576, 1536, BIAS | RESIDUAL | UP | UP_BIAS, NBK_ACTIVATION_SILU, .x = NBK_F16},
    {"i4 g128", 1, 96, 640, .flags = EVERY_STEP},
    {"u4 g32 zeros", 12, 48, 256, .flags = ACCUMULATE},
    {"u4 act-order", 5, 40, 384, .flags = BIAS},
    {"u4 act-order", 20, 40, 384, .flags = EVERY_STEP | ACCUMULATE},
    {"nvfp4", 40, 32, 256, .flags = RESIDUAL},
    {"nf4", 4, 32, 256, .flags = UP},
    {"table8 g64", 70, 20, 128, .flags = IN_PLACE},
    {"u8 g128 zeros", 1, 48, 384, .flags = IN_PLACE | BIAS},
    {"i8 all rows g48", 9, 20, 192, .flags = IN_PLACE | NORM},
    {"i4 g128", 0, 16, 128, .flags = NORM},
    {"i4 g128", 2, 16, 0, .flags = BIAS},
};
// clang-format on

Test(matmul_overlap, late_inputs_and_graphs) {
  for (int i = 0; i < 2 * COUNT_OF(cases); ++i) {
    matmul_case which = cases[i / 2];
    which.flags |= i % 2 ? CONSTANT : 0;
    which.seed = (uint64_t)i;
    check_matmul(which, test_every_way);
  }
}

static void check_late_weight(const matmul_call *call, test_weight *weight, void *stream) {
  if (weight->buffer.view.data) {
    test_overlapped(&call->call, &weight->buffer, 1, stream);
    return;
  }
  for (int i = 0; i < PARTS; ++i) {
    if (weight->parts[i].view.dtype) test_overlapped(&call->call, &weight->parts[i], 1, stream);
  }
}

Test(matmul_overlap, late_weights) {
  void *stream = test_stream_create();
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    matmul_call call;
    matmul_call_init(&call, cases[i]);
    for (int j = 0; j < 2; ++j) check_late_weight(&call, &call.weights[j], stream);
    matmul_call_destroy(&call);
  }
  test_stream_destroy(stream);
}

static nbk_status pack_and_multiply(const test_call *call, const nbk_exec *given) {
  const matmul_call *self = call->parameters;
  const nbk_exec exec = matmul_exec(self, given);
  nbk_weight weight;
  const nbk_status status = nbk_weight_pack(&exec, &weight, &self->weights[0].buffer.view,
                                            &self->weights[0].source, NULL);
  if (status != NBK_OK) return status;
  return nbk_matmul(&exec, &self->out.view, &self->x.view, &weight, &self->options);
}

Test(matmul_overlap, straight_after_packing) {
  const char *const names[] = {"u4 g128 everything", "u4 act-order", "nf4"};
  void *stream = test_stream_create();
  for (int i = 0; i < COUNT_OF(names); ++i) {
    matmul_call call;
    matmul_call_init(&call, (matmul_case){names[i], 2, 64, .k = 512});
    call.call.run = pack_and_multiply;
    test_weight *weight = &call.weights[0];
    for (int part = 0; part < PARTS; ++part) {
      if (!weight->parts[part].view.dtype) continue;
      test_tensor_upload(&weight->buffer);  // Back to NaN.
      test_overlapped(&call.call, &weight->parts[part], 1, stream);
    }
    matmul_call_destroy(&call);
  }
  test_stream_destroy(stream);
}

enum { LAYERS = 5, LINKS = 3 * LAYERS, WIDTH = 576 };

// Each link reads what the one before wrote, and overwrites what that one read, workspace included.
static void run_chain(const matmul_call *layers, const nbk_exec *exec, bool waits) {
  const test_tensor *buffers[] = {&layers[0].out, &layers[1].out};
  const nbk_view *x = &layers[0].x.buffer.view;
  for (int i = 0; i < 2; ++i)
    test_copy_late(exec->stream, buffers[i]->buffer.view.data, x->data, x->shape[0]);
  for (int i = 0; i < LINKS; ++i) {
    const matmul_call *layer = &layers[i % LAYERS];
    const nbk_view *out = &buffers[(i + 1) % 2]->view;
    nbk_matmul_options options = layer->options;
    if (options.residual) options.residual = out;
    REQUIRE_OK(nbk_matmul(exec, out, &buffers[i % 2]->view, &layer->weights[0].weight, &options));
    if (waits || i == LINKS - 1) REQUIRE_OK(nbk_synchronize(test_device(), exec->stream));
  }
}

static void check_chain(int64_t tokens, unsigned flags, void *stream) {
  const matmul_case kinds[LAYERS] = {{"u4 act-order", .flags = NORM},
                                     {"i4 g128", .flags = NORM | UP},
                                     {"plain", .flags = ACCUMULATE},
                                     {"e4m3 row", .flags = IN_PLACE | BIAS},
                                     {"nvfp4", .flags = NORM | ACCUMULATE}};
  static matmul_call layers[LAYERS];
  for (int i = 0; i < LAYERS; ++i) {
    matmul_call_init(&layers[i], (matmul_case){kinds[i].scheme, tokens, WIDTH, WIDTH,
                                               kinds[i].flags | flags, .out = NBK_BF16});
    test_directly(&layers[i].call, 1);
  }
  // The first layer needs the largest workspace.
  nbk_exec exec = matmul_exec(&layers[0], NULL);
  exec.stream = stream;
  run_chain(layers, &exec, true);
  test_tensor *result = &layers[LINKS % 2].out;
  REQUIRE_OK(nbk_copy(NULL, &result->expected, &result->view));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  for (int64_t i = 0; i < tokens * WIDTH; ++i) {
    result->estimates[i] = (test_estimate){value_at(&result->expected, i / WIDTH, i % WIDTH), 0};
    REQUIRE(isfinite(result->estimates[i].value), "element %" PRId64 " is not finite", i);
  }
  exec.flags = NBK_EXEC_OVERLAP;
  char label[64];
  snprintf(label, sizeof label, "a chain of M=%" PRId64 "%s", tokens, flags ? ", constant" : "");
  for (int i = 0; i < (test_on_gpu() ? 20 : 1); ++i) {
    run_chain(layers, &exec, false);
    test_tensor_verify(result, label);
  }
  for (int i = 0; i < LAYERS; ++i) matmul_call_destroy(&layers[i]);
}

Test(matmul_overlap, chain_through_two_buffers) {
  void *stream = test_stream_create();
  check_chain(1, 0, stream);
  check_chain(1, CONSTANT, stream);
  check_chain(20, CONSTANT, stream);
  test_stream_destroy(stream);
}

Test(matmul_overlap, two_threads) {
  matmul_call calls[2];
  matmul_call_init(&calls[0], (matmul_case){"u4 act-order", 3, 100, 512, .flags = EVERY_STEP});
  matmul_call_init(&calls[1], (matmul_case){"nf4", 20, 64, 320, ACCUMULATE, .x = NBK_F16});
  test_in_two_threads(&calls[0].call, &calls[1].call);
  for (int i = 0; i < 2; ++i) matmul_call_destroy(&calls[i]);
}
